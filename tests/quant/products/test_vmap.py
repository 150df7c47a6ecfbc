"""Products with a quantized operand under `vmap` and `scan`."""

import jax
import numpy as np
import pytest
from jax import lax
from support import assert_all_exact, assert_exact, f64, in_float64, integers
from support.exact_weights import ran_mixed_kernels, small_codes, weights

import jaxgemm
from jaxgemm import QuantizedArray, gemm
from tools.fuzz.oracles.arrays import per_element

pytestmark = pytest.mark.usefixtures("path")


def first(tree):
    return jax.tree.map(lambda leaf: np.asarray(leaf)[0], tree)


@pytest.mark.parametrize("order", [False, True])
@pytest.mark.parametrize("mapped", ["x", "q", "xq", "qc", "c"])
def test_any_subset_of_operands_is_one_launch(path, launched, mapped, order):
    q, w = weights((3, 72, 24), zero="int8", order=order)
    x, c = integers((3, 4, 72), "float16"), integers((3, 1, 24), "float32")
    given = [y if name in mapped else first(y) for name, y in zip("xqc", (x, q, c), strict=True)]
    in_axes = tuple(0 if name in mapped else None for name in "xqc")
    result = jax.jit(jax.vmap(gemm, in_axes))(*given)
    assert_exact(result, f64(given[0]) @ (w if "q" in mapped else w[0]) + f64(given[2]))
    assert len(launched.names) == ran_mixed_kernels(launched) == (path == "kernels")


@pytest.mark.parametrize(
    "in_axes", [(0, None, None), (None, 0, None), (None, None, 2), (1, 2, 0), (2, 1, 1)], ids=str
)
@pytest.mark.parametrize("block", [(32, 1), (None, 1)], ids=str)
def test_leaves_mapped_on_their_own_axes(in_axes, block):
    x, counts = integers((4, 64), "bfloat16"), (3, 2 if block[0] else 1, 8)
    stacks = small_codes((3, 64, 8), "int8"), 2 ** f64(integers(counts, "i4", bound=1))
    stacks += (f64(integers(counts, "i4", 1)),)
    stacks = [s[:1] if axis is None else s for s, axis in zip(stacks, in_axes, strict=True)]
    leaves = [
        stack[0] if axis is None else np.moveaxis(stack, 0, axis)
        for stack, axis in zip(stacks, in_axes, strict=True)
    ]
    layer = jax.vmap(lambda *leaves: gemm(x, QuantizedArray(*leaves, block=block)), in_axes)
    scale, zero = (per_element(s, (len(s), 64, 8), block) for s in stacks[1:])
    assert_exact(jax.jit(layer)(*leaves), f64(x) @ ((stacks[0] - zero) * scale))


def test_a_mapped_free_act_order_with_its_gradient():
    (q, w), x = weights((3, 64, 8), order=True), integers((4, 8), "float16")
    c, cotangent = integers((64,), "float32"), integers((3, 4, 64), "float16")

    @jax.jit
    def value_and_pullback(x, c):
        value, pullback = jax.vjp(
            jax.vmap(lambda x, c, q: gemm(x, q.T, c), (None, None, 0)), x, c, q
        )
        return value, *pullback(cotangent)[:2]

    cotangents = (f64(cotangent) @ w).sum(0), f64(cotangent).sum((0, 1))
    assert_all_exact(value_and_pullback(x, c), (f64(x) @ w.mT + f64(c), *cotangents))


def test_batch_invariance_maps_the_epilogue_without_copying_codes(path, launched):
    (q, w), x = weights((64, 8)), integers((128, 64), "float16")
    alphas = np.array([1, 2], "f4")
    with jaxgemm.options(batch_invariant=True):
        layer = jax.jit(jax.vmap(lambda alpha, q: gemm(x, q, alpha=alpha), (0, None)))
        assert_exact(layer(alphas, q), alphas[:, None, None] * (f64(x) @ w))
        assert "u8[2," not in str(layer.trace(alphas, q).jaxpr)
    assert ran_mixed_kernels(launched) == (path == "kernels")


@pytest.mark.parametrize("order", [False, True])
def test_a_scan_over_stacked_layers_and_its_gradient(path, launched, order):
    (q, w), x = weights((2, 40, 40), order=order), integers((3, 40), "float16", bound=1)

    def model(product, x, layers):
        step = jax.checkpoint(lambda total, layer: (total + product(x, layer), None))
        return lax.scan(step, x, layers)[0]

    def value_and_gradient(product, x, layers):
        value, pullback = jax.vjp(lambda x: model(product, x, layers), x)
        return value, pullback(x)

    expected = in_float64(lambda *args: value_and_gradient(jax.numpy.matmul, *args), x, w)
    assert_all_exact(jax.jit(lambda *args: value_and_gradient(gemm, *args))(x, q), expected)
    assert ran_mixed_kernels(launched) == (path == "kernels")
