"""Runs each schedule, instance, remedy, reduction and fusion, for compute-sanitizer.

    FLAGS="--error-exitcode 1 --report-api-errors no"
    compute-sanitizer --tool memcheck $FLAGS python tests/gpu/sanitize.py
    compute-sanitizer --tool racecheck $FLAGS python tests/gpu/sanitize.py

Arguments choose among dense, mixed, fused, fitted, portable, modes, grouped and conv, or all run.
Every buffer is an allocation of its own exact size, so that a step past its end is reported.
"""

import itertools
import os
import sys
from pathlib import Path

os.environ["XLA_PYTHON_CLIENT_ALLOCATOR"] = "platform"
sys.path.append(str(Path(__file__).parents[1]))

import jax
import numpy as np
from support import presplit
from support.conv_problem import Conv, ConvValues
from support.einsum import Einsum
from support.fused_problem import Fused
from support.fused_values import FusedValues
from support.grouped_values import FORMS, MAIN, GroupedValues
from support.groups import INSTANCES, Group
from support.guard_bands import launch_at
from support.kernel_table import (
    both_reductions,
    distinct_ways,
    is_portable,
    kind,
    plans_of,
    representatives,
)
from support.mixed_problem import MixedProblem
from support.mixed_values import draw
from support.modes import BLOCK_SCALES, FP8, INT8, MODES, OUTER_SCALES, SPLIT_F32, TF32

from jaxgemm._base.devices import HOPPER, first_gpu
from jaxgemm._base.extension import native
from jaxgemm._base.options import ignoring_time
from tools.fuzz.oracles.conv import Case

SPLITS = [1, 3, 10]
BF16 = Group("sm90_wgmma_bf16_*", "bfloat16", "full")
# Type, layout, (M, K, N), batch, type of c, type of the result, splits.
CASES = [
    ("bfloat16", "kn", (136, 584, 72), 1, "bfloat16", "bfloat16", SPLITS),
    ("float16", "mk", (67, 579, 37), 2, "float16", "float32", SPLITS),
    ("bfloat16", "kk", (3, 67, 131), 1, "float32", "bfloat16", [1]),
    # More tiles than SMs, so that a block takes a second one.
    ("float16", "mn", (8, 8, 8), 140, "float16", "float16", [1]),
]
# With their splits. Slices of a mixed kernel are multiples of 256.
MIXED_CASES = [
    (MixedProblem(40, 640, 144, "uint4", block=(128, 1), zero="uint8", c_dtype="float32"), [1, 3]),
    (MixedProblem(9, 2347, 48, "int4", "float16", block=(128, 1), side="a"), [10]),
    (MixedProblem(35, 331, 37, "int8", "float16", block=(128, 1), zero="int8", batch=2), [1, 2]),
    (MixedProblem(5, 67, 131, "int4", codes_axes="nk", x_axes="km"), [1]),
    (MixedProblem(8, 96, 144, "float4_e2m1fn", block=(32, 1), scale="float8_e8m0fnu"), [1]),
    # The workspace's rows are rounded up to 4, and so reach past the last scale.
    (MixedProblem(9, 2560, 37, "int8", block=(None, 1), scale="float32"), [10]),
    # Streamed.
    (MixedProblem(4, 2304, 128 * 134, "int8"), [0]),
    # The backward product.
    (MixedProblem(9, 72, 136, "int4", block=(1, 128), codes_axes="nk"), [1]),
    # More tiles than SMs.
    (MixedProblem(8, 32, 16, "int4", "float16", block=(None, 1), batch=140), [1]),
]
INT4 = MixedProblem(9, 640, 144, "uint4", block=(128, 1), zero="uint8", out_dtype="bfloat16")
ODD_INT8 = MixedProblem(35, 331, 37, "int8", "float16", block=(None, 1), batch=2)
ODD_DENSE = Einsum.matrices(67, 195, 37, "kk", 2, dtype="float16", out_dtype="float32")
FUSED_CASES = [
    (Fused(Einsum.matrices(136, 584, 72), "gelu", "n", "bfloat16", saves=True), SPLITS),
    (Fused(ODD_DENSE, "relu", "bm", saves=True), [1]),
    (Fused(ODD_DENSE, "tanh", "m", d_scale="n"), [1]),
    (Fused(INT4, "sigmoid", d_scale="mn"), [1]),
    (Fused(INT4, "silu", "n", saves=True), [1, 3]),
    (Fused(ODD_INT8.but(side="a"), "gelu_exact", "n", "float16"), [1]),
    (Fused(Einsum.matrices(136, 200, 72), "silu", gated=True, saves=True), [1, 3]),
    (Fused(ODD_DENSE, "relu", gated=True, saves=True), [1, 3]),
    (Fused(INT4, "silu", gated=True, saves=True), [1, 3]),
    (Fused(ODD_INT8, "relu", gated=True), [1]),
    # More tiles than SMs.
    (Fused(Einsum.matrices(8, 8, 8, batch=140), "relu", "bn", saves=True), [1]),
    (Fused(Einsum.matrices(8, 8, 8, batch=140), "relu", gated=True), [1]),
]
PORTABLE_MIXED_CASES = [
    (Fused(INT4, "silu", gated=True, saves=True), True),
    (Fused(MixedProblem(9, 1801, 37, "int4", "float16", block=(128, 1), side="a")), False),
    (Fused(ODD_INT8.but(codes_axes="nk"), "relu", "n"), False),
]


def launch(problem, inputs, workspace_bytes=0, saved=(), **request):
    """The kernel's name and its results. This way compiles nothing, which the tool makes slow."""
    results = ("d", *saved)
    poison = -1 if problem.out_dtype == "int32" else np.nan
    on_host = {
        **inputs,
        **{role: np.full(problem.shape("d"), poison, problem.out_dtype) for role in results},
        "workspace": np.full(max(1, workspace_bytes), 0xFF, np.uint8),
    }
    buffers = jax.block_until_ready(jax.device_put(on_host))
    addresses = {role: buffer.unsafe_buffer_pointer() for role, buffer in buffers.items()}
    name = launch_at(problem, addresses, workspace_bytes, **request)
    return name, *(np.asarray(buffers[role]) for role in results)


def dense_outcomes():
    rng = np.random.default_rng(0)
    for index, (dtype, layout, sizes, batch, c_dtype, out_dtype, splits) in enumerate(CASES):
        problem = Einsum.matrices(
            *sizes, layout, batch, dtype=dtype, c_dtype=c_dtype, out_dtype=out_dtype
        )
        exact = {x: rng.integers(-3, 4, problem.shape(x)).astype(np.float32) for x in "abc"}
        inputs = {role: values.astype(problem.dtype_of(role)) for role, values in exact.items()}
        expected = (np.einsum(problem.spec, exact["a"], exact["b"]) + exact["c"]).astype(out_dtype)
        names = representatives(dtype, layout)[:: -1 if index % 2 else 1]
        ways = distinct_ways(problem, names, splits)
        ways["reference",] = {"kernel": native().REFERENCE_KERNEL}
        for way, request in ways.items():
            name, result = launch(problem, inputs, **request)
            is_right = name == request["kernel"] and np.array_equal(result, expected)
            yield is_right, sizes, name, way[-1]


def mixed_outcomes():
    for problem, splits in MIXED_CASES:
        values = draw(problem)
        ways = {("reference",): {"kernel": native().REFERENCE_KERNEL}}
        # A kind's smallest tile and its largest can be different instances.
        for name in problem.kernels(multicast=len(splits) == 1):
            ways |= {(name, *way): x for way, x in distinct_ways(problem, [name], splits).items()}
        for way, request in ways.items():
            name, result = launch(problem, values.buffers(), **request)
            is_right = name == request["kernel"] and np.array_equal(result, values.expected(name))
            yield is_right, (problem.m, problem.k, problem.n), name, way[-1]


def fused_outcomes():
    for problem, splits in FUSED_CASES:
        values = FusedValues(problem)
        for way, request in distinct_ways(problem, problem.kernels(), splits).items():
            yield *fused_outcome(values, request), way[-1]


def fused_outcome(values, request):
    problem = values.problem
    name, *results = launch(problem, values.buffers, saved=problem.saved, **request)
    is_right = name == request["kernel"].partition("@")[0]
    try:
        values.assert_right(results, name)
    except AssertionError as error:
        is_right = False
        print(error)
    return is_right, "gated" if problem.gated else "fused", problem.shape("d"), name


def fitted_outcomes():
    """Swapped tiles of a block that takes several, and streamed slices."""
    for mode in (BF16, TF32):
        values = FusedValues(Fused(mode.matrices(24, 8, 8, "kn", 140, out_dtype=mode.out_dtype)))
        for name in {x.name for x in mode.able(values.problem) if "swapped" in kind(x.name)}:
            yield fused_outcome(values, {"kernel": name})
    values = FusedValues(Fused(Einsum.matrices(8, 896, 8, batch=70)))
    requests = {
        kind(x["kernel"]): x
        for x in plans_of(values.problem)
        if "streamed" in values.problem.plan(**x).reason
    }
    assert len(requests) > 1
    for request in requests.values():
        needed = values.problem.plan(**request).workspace_bytes
        yield *fused_outcome(values, request | {"workspace_bytes": needed}), "streamed"


def portable_problems():
    """Each with the names of its kernels, and whether to split K."""
    for instance in INSTANCES:
        aligned = instance.matrices(80, 656, 48, c_dtype=instance.out_dtype)
        odd = instance.matrices(35, 195, 37, "mk", batch=2)
        yield Fused(aligned), [instance.pick(aligned)], False
        yield Fused(odd, "relu", gated=not instance.is_integer), [instance.pick(odd)], True
    for problem, is_split in PORTABLE_MIXED_CASES:
        yield problem, problem.but(product=problem.product.but(portable=True)).kernels(), is_split


def portable_outcomes():
    for problem, names, is_split in portable_problems():
        values = FusedValues(problem)
        for name in names:
            unsplit = {"none": {"kernel": name, "split_k": 1}}
            for way, request in (
                both_reductions(problem, name, 2) if is_split else unsplit
            ).items():
                yield *fused_outcome(values, request), way


def mode_problems():
    """Each with its mode, and the splits to try."""
    for mode in MODES:
        k = 9 * mode.step + 16
        yield mode, Fused(mode.matrices(144, k, 48, "kk", c_dtype=mode.out_dtype)), SPLITS
        yield mode, Fused(mode.matrices(80, 144, 48, "mn"), "relu", "n", mode.sum_dtype), [1]
        yield mode, Fused(mode.matrices(35, 131, 37, "mk", batch=2)), [1]
    yield TF32, Fused(TF32.matrices(80, 72, 136), "silu", gated=True, saves=True), [1, 3]
    rows = OUTER_SCALES["row and column"] | {"scale_dtype": "float16", "out_dtype": "bfloat16"}
    yield INT8, Fused(INT8.matrices(67, 272, 37, "kk", **rows)), [1, 3]
    for name in ("1x128, 128x128", "1x128 twice"):
        yield FP8, Fused(FP8.matrices(67, 272, 139, "kk", **BLOCK_SCALES[name])), [1, 3]
    # More tiles than SMs.
    yield FP8, Fused(FP8.matrices(8, 144, 8, "kk", 140, **BLOCK_SCALES["1x128 twice"])), [1]


def mode_outcomes():
    for mode, problem, splits in mode_problems():
        values, names = FusedValues(problem), mode.of_each_kind(problem)
        # A kernel that pads a K-major, aligned operand is its twin that does not.
        if problem.product.spec.startswith("bmk,bnk") and mode != SPLIT_F32:
            names = [x.name for x in mode.kernels if "padded" not in kind(x.name)]
        for way, request in distinct_ways(problem, names, splits).items():
            yield *fused_outcome(values, request), way[-1]
    # Fewer than 32 nonzeros leave a row's tiles to the exact kernel.
    problem = SPLIT_F32.matrices(136, 64, 72)
    a, b = np.eye(136, 64, dtype=np.float32)[None], SPLIT_F32.inexact((1, 64, 72))
    plan = problem.plan(kernel=SPLIT_F32.glob)
    name, result = launch(problem, {"a": a, "b": b}, plan.workspace_bytes, kernel=plan.kernel)
    yield name == plan.kernel and np.array_equal(result, a @ b), "one-hot", name
    for spec, shapes, role in presplit.FORMS.values():
        a, b = presplit.whole_numbers(shapes)
        result, name = presplit.multiplied(spec, a, b, role)
        yield "_split_" in name and np.array_equal(result, np.einsum(spec, a, b)), "presplit", name


def grouped_problems():
    for name in MAIN:
        yield FORMS[name].split([70, 0, 1, 131], past=3, k=256, n=80)
    for name in ("bf16-kk", "f16-mn", "fp8_blocks-kk", "int4_f16-kn"):
        # The last group ends where the buffers do, and one that is computed does not exist.
        yield FORMS[name].split([3, -9, 2**31 - 1], length=67, k=131, n=37, offset=[1])
    for name, scale in [("bf16-kn", "m"), ("int4_bf16-kn", "n"), ("f16-kk", "mn")]:
        epilogue = {"d_scale": scale, "bias": "n"}
        yield FORMS[name].split([70, 0, 1], past=3, k=256, n=37, epilogue=epilogue)
    yield FORMS["bf16-mn"].split([8200, 3], k=8, n=8)  # in slices
    for name in ("bf16-kn", "bf16-mn"):
        # More tiles than SMs.
        yield FORMS[name].split([1, 0, 2] * 70, [0, 1, 0] * 70, k=8, n=8)


def grouped_outcomes():
    for problem in grouped_problems():
        values, names = GroupedValues(problem), problem.of_each_kind()
        # The portable kernels share their handling of groups, so one stands for all.
        for kernel in [x for x in names if not is_portable(x)] + [*filter(is_portable, names)][:1]:
            needed = problem.plan(kernel=kernel).workspace_bytes
            name, result = launch(problem, values.buffers, needed, kernel=kernel)
            fault = values.fault(name, result)
            yield name == kernel and not fault, problem.ragged, problem.shape("d"), fault or name


def conv_problems():
    padded = {"padding": ((1, 1), (2, 0))}
    yield Conv(Case((3, 9, 11, 72), features=72, **padded))
    yield Conv(Case((3, 19, 21, 8), features=24, strides=(2, 2), layout="HWOI"), "float16")
    # Phases of unequal length, some of which have no tap.
    phased = Case((3, 9, 10, 24), (3, 1), 40, lhs_dilation=(2, 2), layout="HWOI", **padded)
    yield Conv(phased, flips=True, out_dtype="float32")
    # Only the gathering kernel takes these.
    for channels, features, layout in [(3, 5, "HWIO"), (6, 4, "HWOI"), (1, 131, "HWOI")]:
        yield Conv(Case((2, 5, 7, channels), (3, 2), features, layout=layout, **padded))
    yield Conv(Case((2, 5, 7, 4), (2, 3), 7, lhs_dilation=(3, 2)), "float16", flips=True)
    # More tiles than SMs.
    yield Conv(Case((1, 2, 2, 8), (2, 2), padding=((1, 0),) * 2, lhs_dilation=(12, 12)))


def conv_outcomes():
    for problem in conv_problems():
        values = ConvValues(problem)
        for kernel in problem.of_each_kind():
            name, result = launch(problem, values.buffers, kernel=kernel)
            fault = values.fault(name, result)
            yield name == kernel and not fault, "conv", problem.shape("d"), fault or name


PARTS = {
    "dense": dense_outcomes,
    "mixed": mixed_outcomes,
    "fused": fused_outcomes,
    "fitted": fitted_outcomes,
    "portable": portable_outcomes,
    "modes": mode_outcomes,
    "grouped": grouped_outcomes,
    "conv": conv_outcomes,
}


def main(parts):
    if unknown := set(parts) - set(PARTS):
        sys.exit(f"{', '.join(unknown)} is not a part. Use {', '.join(PARTS)}.")
    gpu = first_gpu()
    if gpu is None or gpu.compute_capability != HOPPER:
        sys.exit("This needs a Hopper GPU, and JAX sees none.")
    outcomes = []
    for is_right, *launched in itertools.chain(*(PARTS[part]() for part in parts or PARTS)):
        outcomes.append(is_right)
        print("ok   " if is_right else "WRONG", *launched, flush=True)
    print(f"{sum(outcomes)} passed, {outcomes.count(False)} failed")
    return int(not all(outcomes))


if __name__ == "__main__":
    with ignoring_time():
        sys.exit(main(sys.argv[1:]))
