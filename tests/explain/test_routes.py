"""The route as a value: its causes, and what its rewrites promise to lowering and `explain`."""

import functools

import jax
import jax.numpy as jnp
import pytest
from support.programs import cuda_ops, spec

import jaxgemm
from jaxgemm import gated_gemm, gemm, ragged_dot
from jaxgemm._base.devices import known_device
from jaxgemm._explain.walk import first_router
from jaxgemm._route import reasons
from jaxgemm._route.reasons import Choice, Lack
from jaxgemm._route.route import route

pytestmark = pytest.mark.usefixtures("for_h100")

A, B, SIZES = spec((256, 512)), spec((512, 1024)), spec((4,), "int32")
INTERLEAVED = spec((8, 6, 16, 10, 32)), spec((32, 12, 16, 14, 8))


def f32(*shape):
    return spec(shape, "float32")


def codes(array, dtype, block):
    return jax.eval_shape(lambda x: jaxgemm.quantize(x, dtype, block=block), array)


def interleaved(a, b):
    return jaxgemm.dot_general(a, b, (((0, 2, 4), (4, 2, 0)), ((), ())))


def route_of(fn, *args, card="H100"):
    router = first_router(fn, args, known_device(card))
    return route(router.product, router.types, router.device)


@pytest.fixture
def plans(native, monkeypatch):
    """The questions that the planner has been asked."""
    asked, plan = [], native.plan
    monkeypatch.setattr(native, "plan", lambda **terms: asked.append(terms) or plan(**terms))
    return asked


@pytest.mark.parametrize(
    ("fn", "args", "card", "kind"),
    [
        (gemm, (A, B), "A100", Choice.NOT_HOPPER),
        (gemm, (f32(4096, 32), f32(32, 4096)), "H100", Choice.THIN_F32),
        (gemm, (f32(130, 257), f32(257, 131)), "H100", Choice.ODD_F32),
        (gemm, (spec((8, 8), "complex64"),) * 2, "H100", Lack.TYPES),
        (ragged_dot, (spec((0, 512)), spec((4, 512, 64)), SIZES), "H100", Choice.NO_TERMS),
    ],
)
def test_a_cause_that_shapes_and_types_decide_costs_no_plan(plans, fn, args, card, kind):
    found = route_of(fn, *args, card=card)
    assert (found.cause.kind, found.call, plans) == (kind, None, [])


def test_lowering_plans_a_product_once(plans):
    stack = spec((4, 512, 1024), "float16")
    assert cuda_ops(ragged_dot, A, stack, SIZES)["jaxgemm_grouped"] == 1
    assert len(plans) == 1


REWRITTEN = {
    "Convert": lambda: (functools.partial(gemm, out_dtype="float8_e4m3fn"), A, B),
    "Split": lambda: (gemm, f32(128, 512), spec((512, 4096))),
    "Transpose": lambda: (interleaved, *INTERLEAVED),
    "Dequantize": lambda: (gated_gemm, f32(256, 512), *[codes(f32(512, 256), "int8", (64, 1))] * 2),
    "Dequantize Transpose": lambda: (
        interleaved,
        INTERLEAVED[0],
        codes(INTERLEAVED[1], "int8", (None, 1, None, 1, None)),
    ),
    "Widen Folding": lambda: (ragged_dot, codes(A, "int8", (1, None)), spec((4, 512, 64)), SIZES),
}


@pytest.mark.parametrize("names", REWRITTEN)
def test_a_rewrite_leaves_the_product_that_it_was_planned_for(names):
    rewrites = route_of(*REWRITTEN[names]()).rewrites
    assert [type(rewrite).__name__ for rewrite in rewrites] == names.split()
    rewrite = rewrites[0]
    planned, types = rewrite.left()
    last = []

    def multiply(product, operands):
        last[:] = product, [(x.shape, x.dtype) for x in product.ordered(operands)]
        return (jnp.zeros(product.result_shape(operands), product.dtype),)

    (result,) = jax.eval_shape(lambda operands: rewrite.apply(operands, multiply), rewrite.types)
    assert last == [planned, [(x.shape, x.dtype) for x in planned.ordered(types)]]
    assert result.shape == rewrite.product.result_shape(rewrite.types)
    assert result.dtype == rewrite.product.dtype


@pytest.mark.parametrize("kinds", [Choice, Lack, reasons.Dequantizes, reasons.Note])
def test_no_two_reasons_have_one_wording(kinds):
    """An enum would make the second an alias of the first."""
    assert list(kinds.__members__) == [kind.name for kind in kinds]


@pytest.mark.parametrize(("precision", "is_left"), [(None, True), ("highest", False)])
def test_jaxs_own_small_and_odd_f32_product_is_judged_as_ours(precision, is_left):
    args = f32(130, 257), f32(257, 131)
    for multiply in (gemm, jnp.matmul):
        (entry,) = jaxgemm.explain(functools.partial(multiply, precision=precision), *args)
        assert entry.on_purpose == is_left
