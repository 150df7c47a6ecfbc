"""Every mixed kernel and layout, with tiles that are partial, many, or share K."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.forcing import assert_each_exact, run_on_each
from support.kernel_table import mixed_kernels
from support.mixed_problem import MixedProblem
from support.mixed_values import E8M0, check_launches, draw
from support.problems import HALF_TYPES

import jaxgemm
from jaxgemm._base.devices import planning_device

pytestmark = pytest.mark.gpu

ENCODINGS = {
    "raw int8": {"code": "int8", "wide": "float16"},
    "raw int4": {"code": "int4"},
    "int4 groups": {"code": "uint4", "block": (128, 1), "zero": "uint8"},
    "int8 groups": {"code": "int8", "wide": "float16", "block": (128, 1)},
    "fp8 blocks": {"code": "float8_e4m3fn", "block": (128, 128), "scale": "float32"},
    "mxfp4": {"code": "float4_e2m1fn", "block": (32, 1), "scale": E8M0},
}
HUGE_N = 2**16 + 128


@pytest.mark.parametrize("alignment", ["align8", "align1"])
@pytest.mark.parametrize("family", ["packed", "any"])
@pytest.mark.parametrize("wide", HALF_TYPES)
def test_every_name_on_partial_tiles(wide, family, alignment):
    odd = alignment == "align1"
    code, n = ("int4", 304) if family == "packed" else ("int8", 304 + odd)
    # K is deep enough to go round the ring of stages.
    problem = MixedProblem(268 + odd, 3080 + odd, n, code, wide, (128, 1), c_dtype=wide)
    kernels = [kernel for kernel in mixed_kernels(wide) if kernel.narrow == family]
    names = [kernel.name for kernel in kernels if kernel.name.endswith(alignment)]
    assert names
    # The deepest stages of the widest tile have room only for 4-bit codes.
    too_deep = [name for name in names if not problem.plan(kernel=name).kernel]
    check_launches(draw(problem), [name for name in names if name not in too_deep], split_k=1)
    if too_deep:
        check_launches(draw(problem.but(code="int4")), too_deep, split_k=1)


@pytest.mark.parametrize("sizes", [(40, 384, 160), (37, 331, 135)], ids=["aligned", "odd"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_layout_on_either_side(encoding, sizes, portable):
    for side, x_axes, codes_axes in itertools.product("ab", ["mk", "km"], ["kn", "nk"]):
        layout = {"side": side, "x_axes": x_axes, "codes_axes": codes_axes}
        problem = MixedProblem(*sizes, **ENCODINGS[encoding], **layout, batch=2, portable=portable)
        check_launches(draw(problem))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_sizes_of_one(encoding, portable):
    for sizes in [(1, 256, 48), (9, 1, 48), (9, 256, 1), (1, 1, 1)]:
        check_launches(draw(MixedProblem(*sizes, **ENCODINGS[encoding], portable=portable)))


@pytest.mark.parametrize("sizes", [(19, 3072, 144), (67, 2931, 135)], ids=["aligned", "odd"])
@pytest.mark.parametrize("encoding", ["raw int8", "int4 groups", "fp8 blocks"])
def test_slices_meet_in_a_cluster_or_in_the_workspace(encoding, sizes):
    problem = MixedProblem(*sizes, **ENCODINGS[encoding], c_dtype="float16", side="a")
    names, reductions = sorted({*problem.kernels(), *problem.kernels(multicast=False)}), set()
    for values, split_k in itertools.product([draw(problem), draw(problem.but(side="b"))], [3, 12]):
        plans = [values.problem.plan(kernel=name, split_k=split_k) for name in names]
        plans = [plan for plan in plans if plan.kernel]
        assert {plan.split_k for plan in plans} == {split_k}
        check_launches(values, [plan.kernel for plan in plans], split_k=split_k)
        reductions |= {plan.reduction for plan in plans}
    assert reductions == {"cluster", "workspace"}


@pytest.mark.parametrize(
    ("encoding", "side"), [("int4 groups", "b"), ("int8 groups", "a"), ("raw int4", "b")]
)
def test_several_tiles_a_block_and_a_cut_last_wave(encoding, side):
    n = 128 * (planning_device(None).sm_count + 9) - 32
    problem = MixedProblem(264, 384, n, **ENCODINGS[encoding], side=side, out_dtype="bfloat16")
    check_launches(draw(problem), split_k=1)


@pytest.mark.parametrize(
    ("encoding", "m", "side"),
    [("int4 groups", 13, "b"), ("int4 groups", 5, "a"), ("raw int8", 7, "b"), ("mxfp4", 40, "b")],
)
def test_a_few_more_tiles_than_blocks_are_streamed(encoding, m, side):
    n = 128 * (planning_device(None).sm_count + 3) - 48
    problem = MixedProblem(m, 3420, n, **ENCODINGS[encoding], side=side, c_dtype="float16")
    values, chosen = draw(problem), problem.plan()
    assert chosen.reduction == "stream"
    check_launches(values, [chosen.kernel])


@pytest.mark.parametrize("encoding", ["int4 groups", "raw int4", "int8 groups"])
def test_more_matrices_than_blocks(encoding, portable):
    problem = MixedProblem(5, 256, 16, **ENCODINGS[encoding], batch=300, portable=portable)
    check_launches(draw(problem))


@pytest.mark.parametrize(("code", "k"), [("int8", 2**15), ("int4", 2**16)])
def test_codes_past_2_to_the_31_bytes(code, k):
    problem = MixedProblem(8, k, HUGE_N, code, block=(128, 1))
    scale = np.ones((k // 128, 1), np.float32)
    scale[-1] = 2

    @jax.jit
    def weights():
        rows, columns = (jax.lax.broadcasted_iota("int32", (k, HUGE_N), axis) for axis in (0, 1))
        codes = (columns % 13 - 6 + (rows >= k - 32)).astype(code)
        scales = jnp.broadcast_to(scale, problem.scale_counts).astype(problem.wide)
        return jaxgemm.QuantizedArray(codes, scales, block=problem.block)

    def product(x, q):
        return jaxgemm.gemm(x, q, out_dtype="float32")

    names = [*problem.kernels(), *problem.but(portable=True).kernels()]
    results = run_on_each(names, product, np.ones((8, k), problem.wide), weights())
    assert_each_exact(results, np.tile((k + 128) * (np.arange(HUGE_N) % 13 - 6) + 64, (8, 1)))
