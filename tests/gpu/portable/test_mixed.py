"""Mixed input on the portable kernels: tiles, slices of K and bits.

Codes, scales and epilogues are in the other mixed-input tests, under their `portable` parameter.
"""

import jax
import numpy as np
import pytest
from support.forcing import assert_same_bits, bits
from support.fused_problem import Fused
from support.fused_values import FusedValues, base_offsets
from support.guard_bands import launch_guarded
from support.kernel_table import both_reductions, is_mixed, mixed_kernels
from support.mixed_problem import MixedProblem
from support.mixed_values import check_launches, draw, draw_inexact, gemm_on_side, gemm_operands
from support.problems import HALF_TYPES

import jaxgemm

pytestmark = pytest.mark.gpu

ENCODINGS = {
    "int4 groups": {"code": "uint4", "block": (128, 1), "zero": "uint8"},
    "int4 small groups": {"code": "int4", "block": (32, 1), "scale": "float32"},
    "int8 channels": {"code": "int8", "block": (None, 1)},
    "int8 rows": {"code": "int8", "block": (None, 1), "zero": "int8", "codes_axes": "nk"},
    "fp8 blocks": {"code": "float8_e4m3fn", "block": (128, 128), "scale": "float32"},
}
each_encoding = pytest.mark.parametrize("encoding", ENCODINGS.values(), ids=list(ENCODINGS))
each_generation = pytest.mark.parametrize(
    ("glob", "wide"),
    [("sm80_mma_*", "bfloat16"), ("sm80_mma_*", "float16"), ("sm75_mma_*", "float16")],
)


@pytest.mark.parametrize("sizes", [(140, 1928, 272), (141, 1929, 267)], ids=["aligned", "odd"])
@pytest.mark.parametrize("side", "ab")
@pytest.mark.parametrize("wide", HALF_TYPES)
def test_every_name_on_partial_tiles(wide, side, sizes):
    # K is deep enough to go round the ring of stages.
    int4 = MixedProblem(*sizes, "int4", wide, (128, 1), side=side, c_dtype=wide)
    int8 = int4.but(code="int8")
    kernels = mixed_kernels(wide, portable=True)
    for problem, unable in [
        (int4, "bytes"),
        (int8, "packed"),
        (int8.but(codes_axes="nk", block=(None, 1)), "packed"),
    ]:
        names = [kernel.name for kernel in kernels if kernel.narrow != unable]
        assert names
        check_launches(draw(problem), names, split_k=1)


@pytest.mark.parametrize("wide", HALF_TYPES)
@each_encoding
def test_both_reductions_are_right_and_agree(encoding, wide):
    product = MixedProblem(19, 1408, 144, **encoding, wide=wide, c_dtype=wide, portable=True)
    for problem in (
        Fused(product.but(side="a"), "relu", "n", saves=True),
        Fused(product.but(c_dtype=None, out_dtype=wide), "relu", gated=True),
    ):
        exact, inexact = FusedValues(problem), FusedValues(problem, exact=False)
        for name in problem.kernels():
            requests = both_reductions(problem, name, 3)
            exact.check(requests.values())
            results = {way: inexact.launch(**request)[1] for way, request in requests.items()}
            assert_same_bits(results, results["serial"])


@each_generation
@each_encoding
def test_the_planners_choice_has_the_same_bits_at_any_address(encoding, glob, wide):
    problem = MixedProblem(8, 2048, 160, **encoding, wide=wide, c_dtype=wide)
    buffers = draw_inexact(problem).buffers()
    # Lowering sizes the workspace for aligned addresses, so a handler may have that or none.
    for on_hand in {0, problem.plan(kernel=glob).workspace_bytes}:
        request = {"kernel": glob, "workspace_bytes": on_hand}
        first, aligned = launch_guarded(problem, buffers, {}, **request)
        assert is_mixed(first) and np.isfinite(aligned).all()
        for offsets in base_offsets(Fused(problem)):
            name, result = launch_guarded(problem, buffers, offsets, **request)
            assert is_mixed(name)
            assert bits(result) == bits(aligned), f"{name} against {first} at {offsets}"


@each_generation
def test_a_row_does_not_depend_on_its_batch(launched, glob, wide):
    counts = [1, 7, 40, 300]
    problem = MixedProblem(max(counts), 1024, 48, **ENCODINGS["int4 groups"], wide=wide)
    x, q = gemm_operands(draw_inexact(problem))
    with jaxgemm.options(kernel=glob, batch_invariant=True):
        products = jax.jit(lambda batches, q: [gemm_on_side(problem, x, q) for x in batches])
        results = jax.device_get(products([x[-m:] for m in counts], q))
    assert launched.names_match(glob) and launched.names_match("*_narrow_*")
    for result in results:
        assert bits(result) == bits(results[-1][-len(result) :]), len(result)
