"""The fused products in plain `jax.numpy`, and a product of matrices that saves."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxgemm._base.options import current_options
from jaxgemm._ops.operands import multiply_all_operands
from jaxgemm._ops.quantized import paired
from jaxgemm._product.product import Product
from jaxgemm._product.steps.activation import Activation
from jaxgemm._product.steps.bias import Bias
from jaxgemm._product.steps.gate import Gate
from tools.fuzz.oracles.arrays import f64

ACTIVATIONS = {
    "relu": jax.nn.relu,
    "gelu": jax.nn.gelu,
    "gelu_exact": functools.partial(jax.nn.gelu, approximate=False),
    "silu": jax.nn.silu,
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
}


def plain_layer(activation):
    return lambda x, w, bias: ACTIVATIONS[activation](x @ w + bias)


def plain_gated(activation):
    return lambda x, w_gate, w_up: ACTIVATIONS[activation](x @ w_gate) * (x @ w_up)


def saving(x, w, *, activation, bias=None, up=None, out_dtype=None):
    """The result and what it saves, for `x[M, K]`, `w[K, N]` and `bias[N]` or `up[K, N]`."""
    operands = paired(x, w)
    operands |= {} if bias is None else {"bias": bias}
    operands |= {} if up is None else {"up": paired(x, up)["b"]}
    labels = {"a": (0, 2), "b": (2, 1), "bias": (1,), "up": (2, 1)}
    dtype = jnp.dtype(out_dtype or x.dtype)
    steps = [Bias(), Gate(), *([Activation(activation)] if activation else [])]
    settings = {"dtype": dtype, "precision": None, "options": current_options(), "steps": steps}
    product = Product.labelled({x: labels[x] for x in operands}, (0, 1), **settings)
    return multiply_all_operands(product.saving(), operands, None)


def with_pullback(fn):
    """`fn`'s value, and the cotangents of its arguments."""

    def apply(arguments, cotangent):
        value, pullback = jax.vjp(fn, *arguments)
        return value, pullback(cotangent)

    return apply


def assert_all_close(results, expected, roundings=3, dtype=None):
    """Each result is within that many roundings of its largest element, to its type or `dtype`."""

    def check(result, truth):
        assert result.shape == truth.shape
        step = float(jnp.finfo(dtype or result.dtype).eps) / 2 * np.abs(truth).max(initial=0)
        np.testing.assert_allclose(f64(result), truth, rtol=0, atol=roundings * step)

    jax.tree.map(check, results, expected)
