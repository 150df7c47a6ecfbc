"""Equinox models on the GPU's path: their plain selves' values and gradients."""

import jax
import jax.numpy as jnp
import pytest
from models.layers import assert_matches, folded_on_kernels, randomized
from support.accelerated import array, assert_close, dense, int4, loss_of

from jaxgemm import accelerate

eqx = pytest.importorskip("equinox")
pytestmark = pytest.mark.usefixtures("on_kernels")

X = array(2, 8, 32, dtype="float16")


def make_mlp(dtype=jnp.float16):
    return eqx.nn.MLP(32, 32, 64, 2, jax.nn.gelu, dtype=dtype, key=jax.random.key(0))


class Block(eqx.Module):
    attention: eqx.nn.MultiheadAttention
    mlp: eqx.nn.MLP

    def __init__(self):
        self.attention = eqx.nn.MultiheadAttention(4, 32, dtype=jnp.float16, key=jax.random.key(0))
        self.mlp = make_mlp()

    def __call__(self, x):
        x += self.attention(x, x, x)
        return x + jax.vmap(self.mlp)(x)


def split(make):
    """The weights, and the rest of the model."""
    shapes = eqx.filter_eval_shape(make)
    weights, rest = eqx.partition(shapes, lambda x: isinstance(x, jax.ShapeDtypeStruct))
    return randomized(weights), rest


def test_attention_and_an_mlp_under_vmap():
    weights, rest = split(Block)
    folded = ["", "", "", "alpha", "", "c", "bias gelu", "bias gelu", "c bias"]
    assert_matches(lambda w, x: jax.vmap(eqx.combine(w, rest))(x), weights, X, folded)


def test_filter_grad_and_filter_jit_outside_an_accelerated_module(launched):
    model = eqx.combine(*split(make_mlp))

    def gradient(wrapped):
        loss = loss_of(lambda model, x: jax.vmap(wrapped(model))(x))
        return eqx.filter_jit(eqx.filter_value_and_grad(loss))(model, X[0])

    assert_close(gradient(accelerate), gradient(lambda model: model))
    assert len(launched.names) == 3 + 5  # one a layer, not one a row; and the backward products


def test_quantized_linear_layers():
    model = eqx.combine(*split(lambda: make_mlp(jnp.bfloat16)))
    packed = [int4(*layer.weight.shape, block=(1, 32)) for layer in model.layers]
    model = eqx.tree_at(lambda model: [layer.weight for layer in model.layers], model, packed)
    x = array(8, 32)

    def apply(model, x):
        return jax.vmap(model)(x)

    ours = eqx.filter_jit(accelerate(apply, strict=True))
    assert folded_on_kernels(ours, model, x) == ["bias gelu", "bias gelu", "bias"]
    assert_close(ours(model, x), eqx.filter_jit(apply)(dense(model), x))
