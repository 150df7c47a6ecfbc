"""Two rules for kernels that overlap. Breaking one gives a race that a run seldom shows."""

import re
from pathlib import Path

FFI = Path(__file__).parents[2] / "ffi"


def files_with(pattern):
    def code(path):
        return re.sub(r"//.*", "", path.read_text())

    sources = (path for path in FFI.rglob("*") if path.suffix in (".cu", ".cuh", ".h"))
    return {path.name for path in sources if re.search(pattern, code(path))}


def test_no_load_escapes_the_wait_for_the_previous_kernel():
    assert files_with(r"ld\.global") and not files_with(r"__ldg|\.nc\b|__restrict")


def test_only_a_kernel_with_another_behind_it_in_its_call_signals():
    assert files_with(r"launch_dependents") == {"control.cuh"}
    passes_before_a_product = {"padding.cu", "repacking.cu", "short_splitting.cu", "group_table.cu"}
    assert files_with(r"ptx::let_next_kernel_start") == {
        *passes_before_a_product,
        "roles.cuh",
    }
