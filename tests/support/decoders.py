"""Quantization as other libraries and hand-written models spell it."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxgemm import accelerate
from support.accelerated import array, gradient_of, run
from tools.fuzz.oracles.bound import assert_result_as_accurate_as_plain

BF16, F32 = jnp.bfloat16, jnp.float32
E4M3, E5M2 = jnp.float8_e4m3fn, jnp.float8_e5m2


def codes(*shape, dtype="int8", seed=0):
    if not jnp.issubdtype(dtype, jnp.integer):
        return jnp.asarray(np.asarray(4 * array(*shape, seed=seed, dtype="float32")).astype(dtype))
    limits = jnp.iinfo(dtype)
    drawn = np.random.default_rng(seed).integers(limits.min, limits.max + 1, shape)
    return jnp.asarray(drawn.astype(jnp.dtype(dtype)))


def scales(*shape, dtype="bfloat16", seed=0):
    drawn = np.random.default_rng(seed).uniform(1 / 256, 1 / 32, shape)
    return jnp.asarray(np.asarray(drawn).astype(jnp.dtype(dtype)))


def by_groups(op, values, table):
    """`op` of each group of rows and its row of the table, as qwix applies a scale or a zero."""
    *stack, groups, columns = table.shape
    split = values.reshape(*stack, groups, -1, columns)
    return op(split, table.reshape(*stack, groups, 1, columns)).reshape(values.shape)


def in_groups(stored, scale, zero=None):
    values = stored.astype(scale.dtype)
    if zero is not None:
        values = by_groups(jnp.subtract, values, zero.astype(scale.dtype))
    return by_groups(jnp.multiply, values, scale)


def _rounded(x, scale, dtype):
    largest = float(jnp.finfo(dtype).max)
    stored = jnp.clip(x / scale.astype(x.dtype), -largest, largest).astype(dtype)
    return stored.astype(x.dtype) * jnp.broadcast_to(scale.astype(x.dtype), x.shape)


def _next_scale(x):
    return jnp.abs(x).max().astype(F32).reshape(1) / 256


@jax.custom_vjp
def fp8_input(x, scale):
    """Its gradient passes straight through, and its scale's is the scale for the next step."""
    return _rounded(x, scale, E4M3)


fp8_input.defvjp(lambda x, s: (_rounded(x, s, E4M3), _next_scale(x)), lambda s, g: (g, s))


@jax.custom_vjp
def fp8_gradient(y, scale):
    return y


fp8_gradient.defvjp(lambda y, s: (y, s), lambda s, g: (_rounded(g, s, E5M2), _next_scale(g)))


@jax.custom_jvp
def _matmul(x, w):
    return x @ w


@_matmul.defjvp
def _matmul_jvp(primals, tangents):
    (x, w), (dx, dw), exact = primals, tangents, functools.partial(jnp.matmul, precision="highest")
    return x @ w, exact(dx, w) + exact(x, dw)


def fp8_layer(x, w, x_scale, w_scale, gradient_scale):
    """It has the calls of Flax's `Fp8DotGeneralOp`."""
    return fp8_gradient(_matmul(fp8_input(x, x_scale), fp8_input(w, w_scale)), gradient_scale)


def assert_same_gradients_once(fn, *args):
    """With `grad` on either side. To pool the error of a lone scale's would take 1000 draws."""
    plain = gradient_of(fn, args)
    ours = run(lambda *x: [gradient_of(accelerate(fn), args)(*x), accelerate(plain)(*x)], *args)
    assert_result_as_accurate_as_plain(ours, lambda *x: [plain(*x)] * 2, *args)
