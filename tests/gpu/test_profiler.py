import csv
import fnmatch

import pytest

from jaxgemm._cli import main
from jaxgemm._profiler.problems.gemm import GemmProblem
from jaxgemm._profiler.running.contenders import XLA_PROGRAM, jaxgemm_program
from jaxgemm._profiler.running.workload import Workload
from jaxgemm._timer import trace
from jaxgemm._timer.compilation import compiling

pytestmark = pytest.mark.gpu


def profile(tmp_path, flags):
    path = tmp_path / "report.csv"
    quick = ["--profiling-iterations=1", "--warmup-iterations=0", "--compare-xla=false"]
    status = main(["profile", f"--output={path}", *quick, *flags.split()])
    with open(path, newline="") as file:
        return status, list(csv.DictReader(file))


def test_a_sweep_verifies_and_times_every_kernel(tmp_path, native):
    # N and K are multiples of 16, so that rows of bytes are aligned too.
    status, rows = profile(tmp_path, "--kernels=* --m=520 --n=784 --k=336")
    assert [row for row in rows if row["Disposition"] != "Passed"] == []
    widest = {kernel.name for kernel in native.kernels() if kernel.load_bytes in [(0, 0), (16, 16)]}
    assert {row["Operation"] for row in rows} == widest
    assert all(row["Runtime"] for row in rows)
    assert status == 0


@pytest.mark.parametrize(
    "types",
    [
        # XLA would take a smaller f32 result of 16-bit operands.
        "--A=f16:column --B=s8:row --C=f32:column --beta=2 --m=2048 --n=2048",
        "--A=s4 --B=bf16",
        "--A=f16 --B=u4:column --zero_points --act_order",
        "--A=s8:column --scale_block=channel --C=f32",
        "--B=s4 --scale_block=32 --scale_type=f16 --C=f32",
        "--B=e2m1 --scale_block=32",
        "--B=e4m3:column --scale_block=128x128 --C=f32",
        "--bias --activation=gelu_exact --C=f32 --m=2048 --n=2048",
        "--gated",
        "--gated --B=s4 --scale_block=128",
    ],
)
def test_the_bounds_hold_for_other_types_and_epilogues(tmp_path, types):
    _, (row,) = profile(tmp_path, f"--m=256 --n=256 --k=4096 {types}")
    assert row["Operation"] != "xla"
    assert row["Disposition"] == "Passed", row["Reason"]


@pytest.mark.parametrize(
    ("flags", "glob"),
    [
        ("--A=tf32:column --C=f32:column --beta=2", "sm90_wgmma_tf32_*"),
        ("--A=f32 --kernels=1x1_cooperative_split", "sm90_wgmma_f32_*"),
        ("--A=u8 --B=s8:column --alpha=4097 --beta=-3 --bias --activation=relu", "sm90_*_int8_*"),
        ("--A=s8 --scale_block=channel/channel --C=f32", "sm90_wgmma_int8_*"),
        ("--A=e5m2 --B=e4m3:column --scale_block=128/128x128 --C=f32", "sm90_wgmma_fp8_*"),
        ("--accum=fast --C=f32 --split_k_slices=1", "sm90_wgmma_fp8_*_fastacc_*"),
        ("--A=tf32:column --kernels=sm80_mma_tf32", "sm80_mma_tf32_*"),
        ("--A=f32 --gated", "sm75_simt_f32_*"),
        ("--A=s8:nk32 --B=s8:tk32 --kernels=sm80_mma_int8", "sm80_mma_int8_*_align16"),
        ("--accum=f16 --split_k_slices=1", "sm80_mma_f16_*_f16acc_*"),
        ("--gated --kernels=sm80_mma_bf16_[0-9]", "sm80_mma_bf16_*"),
    ],
)
def test_the_bounds_hold_in_each_precision(tmp_path, flags, glob):
    _, rows = profile(tmp_path, f"--m=256 --n=256 --k=4096 {flags}")
    assert rows
    for row in rows:
        assert row["Disposition"] == "Passed", row["Reason"]
        assert fnmatch.fnmatchcase(row["Operation"], glob)


def kernels_of_a_call(monkeypatch, program, problem):
    """Start, end and name of each kernel in a call that holds 8 input sets."""

    def events(profile, call_count):
        plane = profile.find_plane_with_name("/device:GPU:0")
        lines = [line for line in plane.lines if line.name.startswith("Stream #")]
        return sorted((e.start_ns, e.end_ns, e.name) for line in lines for e in line.events)

    with compiling() as compile:
        build = program.prepare(problem, 8, compile)
    contender = build(Workload(problem, set_count=8, seed=0))

    def call():
        contender.launch()
        contender.wait()

    call()
    call()
    monkeypatch.setattr(trace, "spans_between_separators", events)
    (*_, opening), *kernels, (*_, closing) = trace.device_seconds([call])
    assert opening == closing
    assert all(name != closing for *_, name in kernels)
    return kernels


def test_a_timed_call_launches_one_kernel_a_set_and_nothing_else(monkeypatch):
    program = jaxgemm_program(split_k=1)
    names = [x for *_, x in kernels_of_a_call(monkeypatch, program, GemmProblem(520, 776, 328))]
    assert names == [names[0]] * 8


@pytest.mark.parametrize("size", [(5, 7, 1), (1, 24, 40)], ids=str)
def test_xla_neither_merges_the_sets_nor_runs_them_side_by_side(monkeypatch, size):
    kernels = kernels_of_a_call(monkeypatch, XLA_PROGRAM, GemmProblem(*size))
    assert len(kernels) >= 8
    # A dependent launch may start early, but not all of them together.
    overlapping = sum(start < kernels[0][1] for start, _, _ in kernels)
    assert overlapping < len(kernels) // 2, kernels
