import jax
import numpy as np
import pytest

import jaxgemm
from jaxgemm._profiler.problems import grouped
from jaxgemm._profiler.problems.gemm import GemmProblem
from jaxgemm._profiler.problems.grouped import GroupedProblem
from jaxgemm._profiler.running.workload import Workload

QUICK = "profile --profiling-iterations=1 --warmup-iterations=0 --output=report.csv"
GROUPED = f"{QUICK} --operation=GroupedGemm --n=24 --k=32"


def test_each_product_is_verified_and_counts_only_the_groups_work(cli, read_csv, handlers):
    outcome = cli(f"{GROUPED} --m=50 --group_sizes=3,0,40,3 --product=forward,dgrad,wgrad")
    assert outcome.status == 0, outcome.out
    rows = read_csv()
    x, dy, weights = 2 * 32, 2 * 24, 2 * 32 * 24
    assert {row["product"]: int(row["Bytes"]) for row in rows} == {
        "forward": 46 * x + 3 * weights + 50 * dy,
        "dgrad": 46 * dy + 3 * weights + 50 * x,
        "wgrad": 46 * (x + dy) + 4 * weights,
    }
    for row in rows:
        assert (row["OperationKind"], row["group_sizes"]) == ("grouped_gemm", "3,0,40,3")
        assert (row["Disposition"], row["Flops"]) == ("Passed", str(2 * 46 * 24 * 32))
        assert "_grouped" in row["Operation"]
        assert row["XlaRuntime"]


@pytest.mark.parametrize(
    "flags",
    ["--B=s4 --scale_block=32 --product=dgrad", "--B=e4m3:column --scale_block=128/128x128"],
)
def test_quantized_experts_are_verified(cli, read_csv, handlers, flags):
    outcome = cli(f"{GROUPED} --m=9 --k=256 --n=128 --groups=3 {flags}")
    (row,) = read_csv()
    assert row["Disposition"] == "Passed", outcome.out
    assert "_grouped" in row["Operation"]
    assert row["XlaRuntime"]


@pytest.mark.parametrize("product", ["forward", "wgrad"])
def test_a_row_in_the_wrong_group_or_in_none_is_caught(product):
    problem = GroupedProblem(GemmProblem(50, 8, 16), 4, product, (3, 0, 40, 3))
    arrays = Workload(problem, set_count=1, seed=0)
    a, b, _ = arrays.inputs[-1]

    def errors(*sizes):
        result = jax.jit(problem.with_xla)(a, b, np.int32(sizes))
        return arrays.describe_errors(result, strict=True)

    assert not errors(3, 0, 40, 3)
    for sizes in [(4, 0, 39, 3), (3, 1, 39, 3), (3, 0, 40, 4), (3, 0, 40, 2)]:
        assert errors(*sizes), sizes


def test_a_kernel_gets_the_product_that_it_is_built_for(cli, read_csv, native, handlers):
    bf16 = [x for x in native.grouped_kernels() if x.dtype == "bfloat16" and not x.narrow]
    rows, depth = (next(x.name for x in bf16 if x.ragged == axis) for axis in ("rows", "depth"))
    line = f"{GROUPED} --m=40 --kernels={rows},{depth} --compare-xla=false --overwrite"

    def outcomes(flags):
        assert cli(f"{line} {flags}").status == 0
        return {(row["Operation"], row["product"], row["Disposition"]) for row in read_csv()}

    assert outcomes("") == {(rows, "forward", "Passed"), (depth, "wgrad", "Passed")}
    assert outcomes("--product=dgrad") == {
        (rows, "dgrad", "Passed"),
        (depth, "dgrad", "Not supported"),
    }


def test_explain_names_the_kernel_of_ragged_dot(cli, native):
    shapes = GroupedProblem(GemmProblem(4096, 1024, 512), 16).input_shapes
    (entry,) = jaxgemm.explain(jaxgemm.ragged_dot, *shapes, device="H100")
    outcome = cli("explain --operation=groupedgemm --groups=16 --m=4096 --k=512 --device=H100")
    assert "16 x 4096x1024x512" in outcome.out
    assert f"kernel: {entry.kernel}\n" in outcome.out
    assert "_grouped" in entry.kernel


def test_distributions_share_out_every_row():
    assert grouped.draw_sizes("equal", 11, 4, 0) == (3, 3, 3, 2)
    skewed = grouped.draw_sizes("skewed", 4096, 16, 0)
    assert (max(skewed), skewed.count(0)) == (2048, 4)
    assert grouped.draw_sizes("multinomial", 99, 9, 0) != grouped.draw_sizes(
        "multinomial", 99, 9, 1
    )
    for name in grouped.DISTRIBUTIONS:
        for rows, groups in [(1, 1), (7, 1), (1, 2), (5, 4), (3, 1024)]:
            sizes = grouped.draw_sizes(name, rows, groups, 0)
            assert (sum(sizes), len(sizes)) == (rows, groups)


def test_a_gemm_report_takes_grouped_rows_too(cli, read_csv):
    cli(f"{QUICK} --m=8 --C=s32")
    cli(f"{GROUPED} --C=s32 --groups=3 --append")
    rows = [(row["OperationKind"], row["alpha"], row["groups"]) for row in read_csv()]
    assert rows == [("gemm", "1", ""), ("grouped_gemm", "", "3")]


@pytest.mark.parametrize(
    ("flags", "parts"),
    [
        ("--groups=65537", ["--groups", "65536"]),
        ("--group_sizes=zipf", ["--group_sizes", "'zipf'", "skewed"]),
        ("--group_sizes=5,-1", ["--group_sizes", "5,0,3"]),
        ("--group_sizes=0,0", ["--group_sizes", "from 1"]),
        ("--group_sizes=5,3 --groups=3", ["--groups=3", "lists 2"]),
        ("--group_sizes=5,3 --m=7", ["--m=7", "add up to 8"]),
        ("--product=backward", ["--product", "'backward'", "dgrad"]),
        ("--alpha=2", ["--alpha", "--operation=Gemm"]),
        ("--operation=Gemm --groups=2", ["--groups", "--operation=GroupedGemm"]),
        ("--operation=Gemm --kernels=grouped", ["'grouped'", "--operation=GroupedGemm"]),
        ("--groups=60000 --n=100000 --k=100000", ["60000 x 1024x100000x100000", "GiB"]),
    ],
)
def test_bad_flags_get_one_line(cli, native, flags, parts):
    outcome = cli(f"{GROUPED} {flags}")
    assert outcome.is_one_line_error(*parts), outcome.err
