"""A program in which nothing is taken lowers to the same StableHLO as the plain one."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.ad_checkpoint import checkpoint_name
from support.meshes import AUTO, EXPLICIT, cpu_mesh
from support.programs import cuda_ops, cuda_text, spec

from jaxgemm import accelerate

pytestmark = pytest.mark.by_gain


def layer(x, w):
    gated = jax.nn.silu(x @ w) * checkpoint_name(x @ w.T, "up")
    return jax.nn.relu(x + gated @ w * 0.5 + w[0])


@jax.custom_vjp
def with_rule(x, w):
    return layer(x, w)


with_rule.defvjp(lambda x, w: (layer(x, w), (x, w)), lambda xw, dy: (dy @ xw[1].T, xw[0].T @ dy))
shared = jax.jit(layer)


def with_dead_code(x, w):
    def body(x):
        return (jnp.sin(x), layer(x, w))[1]

    return lax.stop_gradient(lax.while_loop(lambda x: x.sum() < 9, body, lax.stop_gradient(x)))


def convolved(x, w):
    return lax.conv_general_dilated(
        x[None, None], w[None, None], (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def forwarding(x, w):
    """`lax.scan` makes a constant of a carry that does not change."""
    return lax.scan(lambda c, _: ((layer(*c), c[1]), c[0]), (x, w), length=3, unroll=2)[1]


PROGRAMS = {
    "layer": layer,
    "one jit twice": lambda x, w: shared(shared(x, w), w),
    "scan": lambda x, w: lax.scan(lambda x, w: (layer(x, w), None), x, jnp.stack([w, w.T]))[0],
    "scan that forwards": forwarding,
    "dead code in a loop": lambda x, w: with_dead_code(x, lax.stop_gradient(w)) * x,
    "cond": lambda x, w: lax.cond(x[0, 0] > 0, layer, lambda x, w: x @ w, x, w),
    "checkpoint": jax.checkpoint(layer, policy=jax.checkpoint_policies.dots_saveable),
    "custom_vjp": with_rule,
    "constants": lambda x, w: layer(x, w) @ np.eye(32, dtype=jnp.bfloat16) + 1.5,
    "f32 and complex": lambda x, w: (x.astype("f") @ w.astype("complex64")).real @ w.astype("f"),
    "convolution": convolved,
}


def gradient(fn):
    return jax.grad(lambda *args: fn(*args).astype("f").sum(), (0, 1))


def mapped(fn):
    return lambda x, w: jax.vmap(fn, (0, None))(jnp.stack([x, x]), w)


def in_any_order(text):
    """Its lines, with each value named after how it is computed."""
    names, lines = {}, []
    for line in text.splitlines():
        result, rest = re.fullmatch(r"\s*(?:(%\w+)(?::\d+)? = )?(.*)", line).groups()
        lines.append(re.sub(r"%\w+", lambda found: names.get(found[0], found[0]), rest))
        names[result] = str(hash(lines[-1]))
    return sorted(lines)


def assert_untouched(ours, plain, *args, read=str):
    def text(fn):
        return read(cuda_text(lambda *args: fn(*args), *args))  # which gives both one name

    assert text(ours) == text(plain)


@pytest.mark.parametrize("name", PROGRAMS)
def test_small_programs(name):
    fn, args = PROGRAMS[name], (spec((8, 32)), spec((32, 32)))
    assert_untouched(accelerate(fn, strict=True), fn, *args)
    assert_untouched(accelerate(gradient(fn)), gradient(fn), *args)
    # JAX adds up cotangents at the end of each of its own `jit`s, which tracing has inlined.
    assert_untouched(gradient(accelerate(fn)), gradient(fn), *args, read=in_any_order)
    assert_untouched(mapped(accelerate(fn)), mapped(fn), *args)


def test_large_products_that_where_leaves():
    args = spec((8192, 2047)), spec((2047, 2047))
    assert cuda_ops(accelerate(layer), *args)["jaxgemm_gemm"]
    assert_untouched(accelerate(layer, where=lambda product: False), layer, *args)


@pytest.mark.parametrize("axis_type", [AUTO, EXPLICIT])
def test_on_a_mesh(axis_type):
    def fn(x, w):
        return layer(jax.shard_map(layer, in_specs=(P("x"), P()), out_specs=P("x"))(x, w), w)

    with jax.set_mesh(cpu_mesh([axis_type], x=2)):
        x = jax.ShapeDtypeStruct((8, 32), jnp.bfloat16, sharding=P("x"))
        assert_untouched(accelerate(fn), fn, x, spec((32, 32)))


def test_the_neighbours_of_a_product_that_is_left_stay_beside_one_that_is_taken():
    def fn(x, w, small):
        return jax.nn.gelu(x @ w), jnp.tanh(small.T @ small + small[0])

    args = spec((8192, 768)), spec((768, 3072)), spec((8, 32))
    names = [eqn.primitive.name for eqn in jax.make_jaxpr(accelerate(fn))(*args).eqns]
    plain = jax.make_jaxpr(lambda small: jnp.tanh(small.T @ small + small[0]))(args[2])
    assert names == ["jaxgemm_product", *(eqn.primitive.name for eqn in plain.eqns)]
