"""Builds and runs the C++ checks of the index arithmetic that the planner and kernels share."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
FFI = HERE.parents[1] / "ffi"


@pytest.mark.parametrize(
    ("program", "sources"),
    [
        ("fast_divmod_check", []),
        ("tile_order_check", ["schedule/tile_order.cc"]),
        ("stream_order_check", []),
        ("convolution_check", ["problem/convolution.cc"]),
        ("grouped_order_check", ["schedule/tile_order.cc"]),
        ("split_f32_check", []),
        (
            "threadblock_check",
            ["problem/matrix_view.cc", "problem/problem.cc"],
        ),
    ],
)
def test_the_program_finds_no_fault(tmp_path, program, sources):
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    files = [HERE / f"{program}.cc", *(FFI / source for source in sources)]
    binary = tmp_path / program
    subprocess.run([*compiler, "-std=c++20", "-O1", "-I", FFI, *files, "-o", binary], check=True)
    finished = subprocess.run([binary], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.startswith("checked ")
