import pytest

from jaxgemm._profiler import plot
from jaxgemm._profiler.problems.gemm import GemmProblem
from jaxgemm._profiler.running.measure import Disposition
from jaxgemm._profiler.sweep import Row


def rows_for(sizes):
    return [
        Row(GemmProblem(*size), name, Disposition.PASSED, "", name == "first", time, 1e-5, 2e-5)
        for size in sizes
        for name, time in [("first", 1e-5), ("second", 3e-5)]
    ]


@pytest.mark.parametrize(
    ("sizes", "labels"),
    [
        ([(8, 8, k) for k in (8, 64, 512)], ["k", "second", "XLA"]),
        ([(8, 8, 8), (16, 16, 8)], ["m=16 n=16 second", "XLA"]),
        ([(m, n, 8) for m in range(1, 9) for n in range(1, 9)], ["GFLOP in the problem"]),
    ],
    ids=["lines", "bars", "dots"],
)
def test_the_picture_suits_the_sweep(tmp_path, sizes, labels):
    plot.draw(rows_for(sizes), "A card", tmp_path / "sweep.svg")
    picture = (tmp_path / "sweep.svg").read_text()
    assert all(f"<!-- {label} -->" in picture for label in [*labels, "A card"])
