"""Equinox models on the GPU's path: their plain selves' values and gradients."""

import jax
import jax.numpy as jnp
import pytest
from support.accelerated import array, dense, int4, loss_of
from support.models.layers import assert_matches, folded_on_kernels, randomized

from jaxgemm import accelerate
from tools.fuzz.oracles.bound import assert_result_as_accurate_as_plain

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
    weights, rest = split(make_mlp)

    def gradient(weights, x, wrapped=lambda model: model):
        loss = loss_of(lambda model, x: jax.vmap(wrapped(model))(x))
        return eqx.filter_jit(eqx.filter_value_and_grad(loss))(eqx.combine(weights, rest), x)[1]

    assert_result_as_accurate_as_plain(gradient(weights, X[0], accelerate), gradient, weights, X[0])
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
    plain = dense(model)
    assert_result_as_accurate_as_plain(ours(model, x), lambda x: apply(plain, x), x)


class Stateful(eqx.Module):
    linear: eqx.nn.SpectralNorm
    norm: eqx.nn.BatchNorm

    def __init__(self):
        key = jax.random.key(0)
        linear = eqx.nn.Linear(32, 32, use_bias=False, dtype=jnp.float16, key=key)
        self.linear = eqx.nn.SpectralNorm(linear, "weight", key=key)
        self.norm = eqx.nn.BatchNorm(32, "batch", mode="batch", dtype=jnp.float16)

    def __call__(self, x, state):
        return self.norm(*self.linear(x, state))


def over_a_batch(fn):
    return eqx.filter_vmap(fn, in_axes=(0, None), out_axes=(0, None), axis_name="batch")


@pytest.fixture(scope="module")
def stateful():
    return eqx.nn.make_with_state(Stateful)()


@pytest.mark.parametrize("inference", [False, True])
def test_state_is_returned_and_the_callers_stays_usable(stateful, inference):
    model, state = stateful
    model = eqx.nn.inference_mode(model, inference)

    def step(model, state, wrapped=lambda model: model):
        y, state = over_a_batch(wrapped(model))(X[0], state)
        return loss_of(lambda: y)(), state

    gradient = eqx.filter_grad(step, has_aux=True)
    outside = eqx.filter_jit(gradient)(model, state, accelerate)
    inside = eqx.filter_jit(accelerate(gradient))(model, state)
    assert_result_as_accurate_as_plain(
        [outside, inside], lambda state: [gradient(model, state)] * 2, state
    )


def test_a_state_in_a_dict_is_replaced(stateful):
    def fn(model, held):
        y, held["state"] = model.linear(X[0, 0], held["state"])
        return y

    model, state = stateful
    held = {"state": state}
    got = accelerate(fn)(model, held), held["state"]
    assert held["state"] is not state
    assert_result_as_accurate_as_plain(got, lambda x, state: model.linear(x, state), X[0, 0], state)
