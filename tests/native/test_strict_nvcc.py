"""The build's compiler wrapper turns ptxas's performance notices into failures."""

import subprocess
import sys
from pathlib import Path

import pytest

WRAPPER = Path(__file__).parents[2] / "cmake" / "strict_nvcc.py"
SERIALIZED = "ptxas info    : (C7510) Potential Performance Loss: wgmma is serialized"


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
@pytest.mark.parametrize(
    ("output", "status", "expected"),
    [(SERIALIZED, 0, 1), ("ptxas info    : Used 168 registers", 0, 0), ("error: no such", 3, 3)],
)
def test_only_a_performance_notice_changes_the_status(stream, output, status, expected):
    compiler = f"import sys; print({output!r}, file=sys.{stream}); sys.exit({status})"
    command = [sys.executable, WRAPPER, sys.executable, "-c", compiler]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == expected
    assert output in finished.stdout
