"""Flax Linen and NNX models on the GPU's path: their plain selves' values and gradients."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.accelerated import array
from support.models.layers import assert_matches, folded_on_kernels, randomized, with_gradient
from support.models.stateful import assert_like_plain, state_of

import jaxgemm
from jaxgemm import accelerate
from tools.fuzz.oracles.bound import assert_as_accurate_as_plain

linen = pytest.importorskip("flax.linen")
pytestmark = pytest.mark.usefixtures("on_kernels")

HALF = {"dtype": jnp.float16}  # the weights stay in f32, as in mixed-precision training
X = array(2, 8, 32, dtype="float16")
# A softmax ignores its keys' bias, whose gradient is then only rounding error.
ATTENTION = {"num_heads": 4, "use_bias": False, **HALF}
ATTENDS = ["", "", "", "alpha", "", "c"]


class LinenLayers(linen.Module):
    @linen.compact
    def __call__(self, x):
        x += linen.MultiHeadAttention(**ATTENTION)(x)
        y = linen.gelu(linen.DenseGeneral((4, 16), **HALF)(x))
        x += linen.Einsum((4, 16, 32), "bthd,hdf->btf", **HALF)(y)
        return linen.Embed(40, 32, **HALF).attend(x)


class LinenBlock(linen.Module):
    @linen.compact
    def __call__(self, x, _):
        gate, up = (linen.Dense(48, use_bias=False, **HALF)(x) for _ in range(2))
        return x + linen.Dense(32, **HALF)(linen.silu(gate) * up), None


def linen_weights(model, *args):
    return randomized(jax.eval_shape(model.init, jax.random.key(0), *args))


def test_linen_layers():
    model = LinenLayers()
    folded = [*ATTENDS, "bias gelu", "c bias", ""]
    assert_matches(model.apply, linen_weights(model, X), X, folded)


def test_linen_scan_and_remat():
    stacked = {"variable_axes": {"params": 0}, "split_rngs": {"params": True}, "length": 2}
    model = linen.scan(linen.remat(LinenBlock), **stacked)()
    weights = linen_weights(model, X, None)
    assert_matches(lambda w, x: model.apply(w, x, None)[0], weights, X, ["silu gate", "c bias"])


def functional(nnx, make):
    """`apply(weights, x)`, and the weights."""
    graph, weights = nnx.split(nnx.eval_shape(lambda: make(nnx.Rngs(0))))
    return lambda weights, x: nnx.merge(graph, weights)(x), randomized(weights)


def test_nnx_layers(nnx):
    # NNX calls `jax.nn.dot_product_attention`, whose f16 form the plain model cannot run on a CPU.
    half = {"dtype": jnp.bfloat16}

    class Layers(nnx.Module):
        def __init__(self, rngs):
            self.attend = nnx.MultiHeadAttention(in_features=32, **ATTENTION | half, rngs=rngs)
            self.first = nnx.LinearGeneral(32, (4, 16), **half, rngs=rngs)
            self.second = nnx.Einsum("bthd,hdf->btf", (4, 16, 32), (32,), **half, rngs=rngs)
            self.embed = nnx.Embed(40, 32, **half, rngs=rngs)

        def __call__(self, x):
            x += self.attend(x, decode=False)
            return self.embed.attend(x + self.second(nnx.gelu(self.first(x))))

    folded = [*ATTENDS, "bias gelu", "c bias", ""]
    assert_matches(*functional(nnx, Layers), X.astype(jnp.bfloat16), folded)


def test_nnx_scan_and_remat(nnx):
    class Stack(nnx.Module):
        def __init__(self, rngs):
            @nnx.split_rngs(splits=2)
            @nnx.vmap
            def layers(rngs):
                return nnx.Linear(32, 32, **HALF, rngs=rngs)

            self.layers = layers(rngs)

        def __call__(self, x):
            @nnx.scan(in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)
            @nnx.remat
            def through(x, layer):
                return nnx.silu(layer(x))

            return through(x, self.layers)

    assert_matches(*functional(nnx, Stack), X, ["bias silu"])


def assert_the_hook_works(make, products):
    """`make(**keywords)` gives `apply` and the weights."""
    (ours, weights), (plain, _) = make(dot_general=jaxgemm.dot_general), make()
    assert folded_on_kernels(ours, weights, X) == [""] * products
    assert len(folded_on_kernels(with_gradient(ours), weights, X)) >= 3 * products
    assert_as_accurate_as_plain(with_gradient(ours), with_gradient(plain), weights, X)
    assert folded_on_kernels(accelerate(ours), weights, X) == ["bias"] * products


def test_dot_general_in_linen_layers():
    def make(**hook):
        first = linen.DenseGeneral((4, 8), **HALF, **hook)
        second = linen.DenseGeneral(16, axis=(-2, -1), **HALF, **hook)
        model = linen.Sequential([first, second, linen.Dense(8, **HALF, **hook)])
        return model.apply, linen_weights(model, X)

    assert_the_hook_works(make, products=3)


def test_dot_general_in_nnx_layers(nnx):
    def layers(rngs, **hook):
        first = nnx.Linear(32, 16, **HALF, **hook, rngs=rngs)
        return nnx.Sequential(first, nnx.LinearGeneral(16, (4, 8), **HALF, **hook, rngs=rngs))

    assert_the_hook_works(lambda **x: functional(nnx, functools.partial(layers, **x)), products=2)


def test_an_nnx_training_loop_with_dropout_matches_step_for_step(nnx, launched):
    optax = pytest.importorskip("optax")
    adam = optax.adam(0.01, eps=0.01)  # a tiny eps would turn rounding errors into whole steps

    def step(model, optimizer, x):
        def loss(model):
            *layers, dropout = model.layers
            y = dropout(nnx.sigmoid(nnx.Sequential(*layers)(x).astype("float32")))
            return jnp.square(y - 2).mean(), y

        grads, y = nnx.grad(loss, has_aux=True)(model)
        optimizer.update(model, grads)
        return y, y == 0

    def make_model():
        rngs = nnx.Rngs(0, dropout=1)
        first, second = (nnx.Linear(32, 32, **HALF, rngs=rngs) for _ in range(2))
        inner, last = (nnx.Dropout(0.25, rngs=rngs) for _ in range(2))
        return nnx.Sequential(first, nnx.gelu, inner, second, last)

    def history(step, model, batches):
        optimizer = nnx.Optimizer(model, adam, wrt=nnx.Param)
        steps = [(*step(model, optimizer, x), state_of(nnx, model, optimizer)) for x in batches]
        return jax.tree.map(lambda *each: jnp.stack(each), *steps)

    batches = [array(64, 32, seed=seed, dtype="float16") for seed in range(5)]
    ours = jax.block_until_ready(history(nnx.jit(accelerate(step)), make_model(), batches))
    assert len(launched.names) == 5 * 5
    assert_like_plain(nnx, ours, functools.partial(history, nnx.jit(step)), make_model(), batches)
    assert len({dropped.tobytes() for dropped in np.asarray(ours[1])}) == 5
