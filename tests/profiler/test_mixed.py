"""`jaxgemm profile` with a narrow operand."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgemm
from jaxgemm._cli import profile
from jaxgemm._profiler import kernels
from jaxgemm._profiler.problems.arrays import TYPES, Scaling, Tensor
from jaxgemm._profiler.problems.gemm import GemmProblem
from jaxgemm._profiler.running.workload import Workload

QUICK = "profile --profiling-iterations=1 --warmup-iterations=0 --output=report.csv"
SMALL = f"{QUICK} --m=40 --n=48 --k=200"


@pytest.fixture
def cases(cli, monkeypatch):
    """The cases that the flags expand to. None is run."""

    def expand(flags):
        found = []
        monkeypatch.setattr(profile, "profile_case", lambda case, *_: found.append(case) or [])
        monkeypatch.setattr(profile.RowTable, "add", lambda *_: None)
        cli(f"profile {flags}")
        return found

    return expand


def problem_of(codes, block, *, k=200, scales="bf16", result="bf16", **switches):
    scaling = Scaling(block, TYPES[scales], **switches)
    return GemmProblem(12, 20, k, b=Tensor(TYPES[codes]), c=Tensor(TYPES[result]), scaling=scaling)


@pytest.mark.parametrize(
    "flags",
    [
        "--A=float4_e2m1fn:column --B=f16",
        "--A=bf16 --B=u4:column --C=f16:column",
        "--A=u4:column --zero_points --act_order --scale_block=64 --C=*:column --beta=2",
        "--A=f16 --B=s4:column --scale_block=32 --scale_type=f32 --batch_count=2",
        "--A=u8 --B=f16:column --scale_block=channel --C=f32 --alpha=-0.5",
        "--B=e5m2 --scale_block=tensor --scale_type=e8m0 --C=f32",
        "--B=e4m3:column --scale_block=128x32 --C=f32 --split_k_slices=2",
        "--B=s8 --scale_block=256 --C=f32",
    ],
)
def test_ours_and_xlas_are_verified_on_either_side(cli, read_csv, handlers, flags):
    assert cli(f"{SMALL} {flags}").status == 0
    (row,) = read_csv()
    assert row["Disposition"] == "Passed"
    assert row["Operation"] in {kernel.name for kernel in kernels.table() if kernel.narrow}
    assert row["XlaRuntime"]
    assert row["PlannerEstimate"]


def test_bytes_count_the_packed_codes_and_their_scales(cli, read_csv):
    cli(f"{SMALL} --k=256 --B=u4 --zero_points --compare-xla=false")
    (row,) = read_csv()
    traffic = 2 * 40 * 256 + 256 * 48 // 2 + (2 + 1) * 2 * 48 + 2 * 40 * 48
    assert int(row["Bytes"]) == traffic
    assert float(row["GB/s"]) == pytest.approx(traffic / float(row["Runtime"]) / 1e6, rel=1e-5)


@pytest.mark.parametrize(
    "problem",
    [
        problem_of("s4", (128, 1), k=201),
        problem_of("u4", (1, 32), act_order=True),
        problem_of("s8", (None, 1), scales="f32", zero_points=True),
        dataclasses.replace(problem_of("e2m1", (32, 32), scales="ue8m0"), batch_count=3),
    ],
    ids=lambda problem: problem.variant,
)
def test_bytes_are_those_of_the_leaves(problem):
    assert problem.narrow.bytes == problem.narrow.abstract.nbytes


@pytest.mark.parametrize("postscaled", [False, True])
def test_the_check_catches_each_way_to_misread_the_codes(postscaled):
    problem = problem_of("u4", (64, 1), result="f32", zero_points=True, act_order=True)
    workload = Workload(problem, set_count=1, seed=0)
    x, q = workload.inputs[-1]
    codes, order = np.asarray(q.qvalue).astype(np.float64), np.asarray(q.order)
    scale, zero = (np.asarray(leaf, np.float64) for leaf in (q.scale, q.zero_point))

    def errors(codes=codes, scale=scale, zero=zero, order=order, rounds=not postscaled):
        group, dtype = np.arange(problem.k) // 64, jnp.bfloat16 if rounds else np.float64
        weights = ((codes - zero[group]) * scale[group]).astype(dtype).astype(np.float64)
        result = jnp.asarray(np.asarray(x, np.float64)[:, order] @ weights, jnp.float32)
        return workload.describe_errors(result, strict=True, postscaled=postscaled)

    one_wrong_code = codes.copy()
    one_wrong_code[199, 7] += 1
    assert errors() == ""
    assert errors(codes=one_wrong_code)
    assert errors(scale=scale[[0, 1, 2, 2]])  # the short last group
    assert errors(zero=np.full_like(zero, 8))
    assert errors(order=np.argsort(order))
    assert errors(rounds=postscaled)


def test_ours_may_not_round_a_scale_for_each_channel_into_the_weights():
    workload = Workload(problem_of("s8", (None, 1), result="f32"), set_count=1, seed=0)
    rounded = jax.jit(lambda x, q: jnp.dot(x, q, preferred_element_type=jnp.float32))
    x, q = workload.inputs[-1]
    result = rounded(x, q.dequantize())
    assert workload.describe_errors(result, strict=True)
    assert workload.describe_errors(result, strict=False) == ""
    assert workload.describe_errors(jaxgemm.gemm(x, q, out_dtype=jnp.float32), strict=True) == ""


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--B=s4", ["s4 s4 "]),
        ("--act-order", ["bf16 s4 128"]),
        ("--A=int8 --scale_block=ALLx1,allxall", ["s8 bf16 channel", "s8 bf16 tensor"]),
        ("--A=f16 --scale_block=none/32", ["f16 s4 32"]),
        ("--B=f16 --scale_block=1x128", ["s4 f16 1x128"]),
        ("--A=f16 --B=f16,u4 --scale_block=32,64", ["f16 f16 ", "f16 u4 32", "f16 u4 64"]),
        ("--A=f16 --B=s4 --scale_block=none,64 --zero_points=0,1", ["f16 s4 "] + ["f16 s4 64"] * 2),
        ("--kernels=_f16_packed,_f16_narrow", ["f16 s4 128", "f16 s8 ", "f16 s8 128"]),
        ("--kernels=_f16_packed --A=u4", ["u4 f16 128"]),
    ],
)
def test_open_flags_complete_a_mixed_pair(cases, native, flags, expected):
    problems = [case.problem for case in cases(f"--m=8 {flags}")]
    found = [
        f"{x.a.element.name} {x.b.element.name} {x.arguments()['scale_block']}" for x in problems
    ]
    assert sorted(found) == expected


@pytest.mark.parametrize("sizes", ["", "--m=520 --n=784 --k=336"])
def test_a_sweep_gives_every_kernel_a_problem_that_it_can_run(cases, native, sizes):
    reached = set()
    for case in cases(f"--kernels=* {sizes}"):
        plan = kernels.plan(case.problem, "H100")
        assert {x: plan.why_not(x) for x in case.kernels if x not in plan.estimates} == {}
        reached.update(case.kernels)
    assert reached == {kernel.name for kernel in native.kernels()}


def test_a_forced_kernel_runs_or_says_why_not(cli, read_csv, native, handlers):
    packed = [k.name for k in native.kernels() if k.narrow == "packed" and k.dtype == "float16"]
    name = next(name for name in packed if not kernels.is_postscaled(name))
    cli(f"{SMALL} --kernels={name} --scale_block=*,none --compare-xla=false")
    scaled, raw = read_csv()
    assert (scaled["Operation"], scaled["Disposition"]) == (name, "Passed")
    assert raw["Disposition"] == "Not supported"
    assert "packed along K" in raw["Reason"]
