"""`jaxgemm profile` on the portable kernels: their types, layouts and load widths."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest

from jaxgemm._profiler.problems.arrays import TYPES, Tensor
from jaxgemm._profiler.problems.base import Epilogue
from jaxgemm._profiler.problems.gemm import GemmProblem
from jaxgemm._profiler.running import hardware
from jaxgemm._profiler.running.workload import Workload

SMALL = (
    "profile --profiling-iterations=1 --warmup-iterations=0 --output=report.csv "
    "--m=16 --n=48 --k=96"
)
DP4A = "--kernels=dp4a --compare-xla=false"


@pytest.mark.parametrize(
    ("flags", "glob", "types"),
    [
        ("--A=f32 --gated --m=64 --n=64", "sm75_simt_f32_*", "f32:row f32:row f32:row f32"),
        (
            "--A=tf32 --B=bf16 --kernels=sm80_mma_tf32_64x64",
            "sm80_mma_tf32_*",
            "tf32:row bf16:row f32:row f32",
        ),
        (
            "--A=s8 --alpha=40961 --beta=3 --bias --activation=relu --kernels=sm80_mma_int8_64x64",
            "sm80_mma_int8_*",
            "s8:row s8:row s32:row s32",
        ),
        ("--accumulator-type=f16", "sm80_mma_f16_*_f16acc_*", "f16:row f16:row f16:row f16"),
        ("--kernels=32x8x16_f16acc", "sm75_wmma_*_f16acc_align8", "f16:row f16:row f16:row f16"),
        (
            "--A=s8:nk32 --B=s8:tk32 --kernels=sm80_mma_int8_64x64",
            "sm80_mma_int8_*_align16",
            "s8:nk32 s8:tk32 s32:row s32",
        ),
        (
            "--B=*:TK32 --C=*:column --batch_count=2 --kernels=sm80_mma_int8_64x64",
            "sm80_mma_int8_*_align16",
            "s8:nk32 s8:tk32 s32:column s32",
        ),
    ],
)
def test_each_type_reaches_its_kernel_and_is_verified(verified_row, flags, glob, types):
    row = verified_row(f"{SMALL} {flags}", glob)
    assert [row[column] for column in ("A", "B", "C", "accum")] == types.split()


def test_eight_layouts(cli, read_csv, handlers):
    assert cli(f"{SMALL} {DP4A} --A=*:t,*:n --B=*:t,*:n --C=*:t,*:n").status == 0
    rows = read_csv()
    layouts = [tuple(row[x].partition(":")[2] for x in "ABC") for row in rows]
    assert layouts == list(itertools.product(["row", "column"], repeat=3))
    assert {(row["Operation"][:9], row["Disposition"]) for row in rows} == {("sm75_dp4a", "Passed")}


def test_only_the_widest_loads_that_fit_run_unless_a_glob_asks(cli, read_csv, handlers):
    def widths(flags):
        cli(f"{SMALL} {DP4A} --overwrite --k=100 {flags}")
        return {row["Operation"].split("_", 4)[-1]: row["Disposition"] for row in read_csv()}

    assert widths("") == {"a4b16_align4": "Passed"}
    assert widths("--kernels=dp4a*a[48]b16_align") == {
        "a4b16_align4": "Passed",
        "a8b16_align8": "Not supported",
    }


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--A=bf16 --accum=f16", "bf16 by bf16 is summed in f32, not f16"),
        ("--A=s8 --accum=f32", "summed in s32, not f32"),
        ("--A=s8:nk32 --B=s8:column", "needs A=s8:nk32, B=s8:tk32"),
        ("--A=f16:nk32", "needs A=s8:nk32"),
        ("--A=s8:nk32 --k=40", "multiple of 32 for K, not 40"),
        ("--A=s8:nk32 --beta=1", "no alpha, beta"),
    ],
)
def test_what_cannot_be_asked_says_why(cli, read_csv, flags, reason):
    assert cli(f"{SMALL} {flags}").status == 1
    (row,) = read_csv()
    assert row["Disposition"] == "Not supported"
    assert reason in row["Reason"]


def test_interleaved_operands_are_laid_out_as_cutlass_has_them():
    tensors = Tensor(TYPES["s8"], "nk32"), Tensor(TYPES["s8"], "tk32"), Tensor(TYPES["s32"])
    workload = Workload(GemmProblem(5, 7, 96, *tensors), set_count=1, seed=0)
    k = np.arange(96)
    a, b = (
        np.asarray(x, np.int32).ravel()[
            k // 32 * 32 * size + np.arange(size)[:, None] * 32 + k % 32
        ]
        for x, size in zip(workload.inputs[-1], (5, 7), strict=True)
    )
    assert workload.describe_errors(jnp.asarray(a @ b.T), strict=True) == ""


def test_f16_sums_pass_only_where_they_were_asked_for():
    def errors(accum, first=0):
        f16 = Tensor(TYPES["f16"])
        workload = Workload(GemmProblem(12, 20, 4096, f16, f16, f16, accum=accum), 1, seed=0)
        a, b = (np.asarray(x, np.float64) for x in workload.inputs[-1])
        total = np.zeros((12, 20), np.float16)
        for start in range(first, 4096, 8):
            total = (total + a[:, start : start + 8] @ b[start : start + 8]).astype(np.float16)
        return workload.describe_errors(jnp.asarray(total), strict=True)

    assert errors(TYPES["f16"]) == ""
    assert errors(TYPES["f16"], first=16)
    assert errors(None)


def test_a_rounded_gate_passes_only_on_a_kernel_that_rounds_it():
    gate = Epilogue(activation="relu", gated=True)
    workload = Workload(GemmProblem(12, 20, 64, epilogue=gate), set_count=1, seed=0)
    a, b, up = (np.asarray(x, np.float64) for x in workload.inputs[-1])
    rounded = (a @ b).clip(0).astype(jnp.bfloat16).astype(np.float64)
    result = jnp.asarray(rounded * (a @ up), jnp.bfloat16)
    assert workload.describe_errors(result, strict=True, rounds_gate=True) == ""
    assert workload.describe_errors(result, strict=True)


@pytest.mark.parametrize(("name", "rate"), [("f16", 1), ("tf32", 1 / 2), ("f32", 1 / 3), ("s8", 2)])
def test_the_floor_follows_the_type(name, rate):
    square = GemmProblem(4096, 4096, 4096, Tensor(TYPES[name]), Tensor(TYPES[name]))
    floor = hardware.floor_seconds(square, "NVIDIA H200")
    assert floor == pytest.approx(square.flops / 690e12 / rate)
