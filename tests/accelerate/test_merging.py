"""Equal products are computed once, and those that only look equal are not."""

import re

import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from support.accelerated import (
    array,
    assert_same_value_and_gradient,
    fused,
    int4,
    loss_of,
    products,
)
from support.programs import cuda_ops, cuda_text, spec

from jaxgemm import accelerate, explain, gemm
from tools.fuzz.oracles.bound import assert_as_accurate_as_plain

X, W = array(16, 32), array(32, 32, seed=1)


def count(fn, *args):
    return len(products(accelerate(fn), *args))


def lowered(fn, *args):
    """The products in the calls that a GPU would be given."""
    return cuda_text(accelerate(fn), *args).count("a_axes")


def after_xla(fn, *args):
    """The products that are left once XLA has merged what it can."""
    text = jax.jit(fn).lower(*args).compile().as_text()
    return len(re.findall(r'custom_call_target="jaxgemm_gemm"| dot\(', text))


def derivatives(net):
    def of_point(p, *weights):
        u = lambda p: net(p, *weights)  # noqa: E731
        return u(p), jax.jacfwd(u)(p), jax.hessian(u)(p)

    return jax.vmap(of_point, (0, None, None))


def network(activation, around=lambda fn: fn):
    layer = around(lambda x, w: activation(x @ w))
    return around(lambda p, w0, w1: layer(layer(p, w0), w1))


POINTS = spec((16, 3)), spec((3, 32)), spec((32, 8))


@pytest.mark.parametrize(
    "net",
    [network(jnp.tanh), network(jax.nn.softplus, jax.jit)],
    ids=["tanh", "softplus in jits"],
)
def test_a_value_and_its_derivatives_share_as_under_xla(net, for_h100):
    fn = derivatives(net)
    assert lowered(fn, *POINTS) == after_xla(fn, *POINTS) < cuda_ops(fn, *POINTS)["dot_general"]


def layer(x, w):
    return jnp.tanh((2 * x) @ w.T + 1)


def long_chain(x):
    for _ in range(60):
        x = jnp.sin(x)
    return x


ONCE = {
    "in place": lambda x, w: layer(x, w) * layer(x, w),
    "with other epilogues": lambda x, w: jax.nn.silu(x @ w) + 2 * (x @ w),
    "in a jit and outside": lambda x, w: jax.jit(layer)(x, w) * layer(x, w),
    "in two jits": lambda x, w: jax.jit(layer)(x, w) * jax.jit(lambda *a: -layer(*a))(x, w),
    "after a long jit": lambda x, w: (jax.jit(long_chain)(x) @ w) * (long_chain(x) @ w),
    "in either order": lambda x, w: ((x + x[0]) @ w) * ((x[0] + x) @ w),
    "of equal constants": lambda x, w: sum((x * np.ones(32, x.dtype)) @ w for _ in range(2)),
    "of a NaN": lambda x, w: sum(jnp.where(x > 9, jnp.nan, x) @ w for _ in range(2)),
    "under one name": lambda x, w: sum(checkpoint_name(x, "x") @ w for _ in range(2)),
}


@pytest.mark.parametrize("fn", ONCE.values(), ids=ONCE)
def test_equal_products_run_once(fn):
    assert count(fn, X, W) == 1


def test_values_and_gradients(on_kernels):
    def fn(x, w):
        return jax.jit(layer)(x, w) * layer(x, w), jax.nn.relu(x @ w), jax.nn.relu(x @ w)

    assert count(fn, X, W) == 2
    assert_same_value_and_gradient(fn, X, W)


def test_what_they_share_is_folded_and_stays_packed():
    fn = lambda x, w: jnp.tanh(x @ w) * jax.jit(lambda: jnp.tanh(x @ w))()  # noqa: E731
    assert fused(fn, X, int4(32, 32)) == ["tanh"]
    assert not explain(accelerate(fn), X, int4(32, 32), device="H100").dequantizations


def test_a_direct_call_that_saves_serves_one_that_does_not():
    def fn(x, w):
        u = lambda x: gemm(x, w, activation="silu")  # noqa: E731
        return u(x), jax.jvp(u, (x,), (-x,))

    assert fused(fn, X, W) == ["silu saved", ""]


def with_slope(slope):
    fn = jax.custom_jvp(lambda x: x)
    fn.defjvp(lambda primals, tangents: (fn(*primals), slope * tangents[0]))
    return fn


@jax.custom_vjp
def clipped(x):
    return x


clipped.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -0.125, 0.125),))


def noise(x):
    return x + lax.rng_uniform(*jnp.array([0, 1], x.dtype), x.shape)


def printed(x):
    return jax.experimental.io_callback(lambda x: x, spec(x.shape), x)


APART = {
    "signs of zero": (lambda x: x * 0.0, lambda x: x * -0.0),
    "fills": tuple(
        lambda x, v=v: x.at[np.arange(9, 25)].get(mode="fill", fill_value=v) for v in (0.0, -0.0)
    ),
    "barriers": (lax.optimization_barrier,) * 2,
    "random numbers": (noise,) * 2,
    "effects": (printed,) * 2,
    "names": (lambda x: checkpoint_name(x, "one"), lambda x: checkpoint_name(x, "other")),
    "checkpoints": (jax.checkpoint(jnp.sin),) * 2,
}


@pytest.mark.parametrize(("one", "other"), APART.values(), ids=APART)
def test_products_of_these_stay_apart(one, other):
    assert count(lambda x, w: (one(x) @ w, other(x) @ w), X, W) == 2


def test_a_checkpoint_still_recomputes():
    loss = lambda x, w: jax.checkpoint(lambda x: jnp.sin(x @ w))(x).sum()  # noqa: E731
    assert count(jax.value_and_grad(loss), X, W) == 3


TWINS = {
    "a stopped gradient": (lambda x: x, lax.stop_gradient),
    "other slopes": (with_slope(1), with_slope(3)),
    "a rule that is not linear": (clipped, clipped),
}


@pytest.mark.parametrize(("one", "other"), TWINS.values(), ids=TWINS)
def test_equal_values_keep_their_own_derivatives_and_xla_merges_them(one, other, on_kernels):
    def fn(x, w):
        return -(one(x) @ w) + 4 * (other(x) @ w)

    assert fused(fn, X, W) == ["", ""]
    assert after_xla(accelerate(fn), X, W) == 1
    assert_as_accurate_as_plain(*(jax.grad(loss_of(x)) for x in (accelerate(fn), fn)), X, W)


@pytest.mark.by_gain
def test_such_twins_are_left_together(for_h100):
    args = spec((16, 4095)), spec((4095, 8191))
    assert explain(accelerate(jnp.matmul), *args)[0].kernel != "xla"
    fn = lambda x, w: (x @ w, x @ lax.stop_gradient(w))  # noqa: E731
    assert cuda_text(accelerate(fn), *args) == cuda_text(fn, *args)


def test_siblings_hold_no_product_twice(for_h100):
    x, w = spec((16, 1024)), spec((1024, 1024))

    def calls(first):
        fn = lambda x, w, v: (first(x) @ w, x @ w, x @ v)  # noqa: E731
        return cuda_ops(accelerate(fn), x, w, w)["jaxgemm_gemm"], lowered(fn, x, w, w)

    assert calls(lambda x: x) == (1, 2)
    assert calls(lax.stop_gradient) == (3, 3)  # the two are alone, so XLA can merge them


def test_xla_merges_what_a_derivative_outside_repeats(on_kernels):
    net = accelerate(network(jax.nn.relu))

    def fn(x, w):
        return net(x, w, w), jax.jvp(lambda x: net(x, w, w), (x,), (-x,))

    assert len(products(fn, X, W)) == 6
    assert after_xla(fn, X, W) == 4


def test_each_result_can_be_donated():
    results = accelerate(lambda x, w: (x @ w, x @ w))(X, W)
    assert len({x.unsafe_buffer_pointer() for x in results}) == 2


def test_what_is_donated_is_not_read_again():
    spend = jax.jit(jnp.add, donate_argnums=(0, 1))
    fn = lambda x, w: (spend(x @ w, x @ w), x @ w)  # noqa: E731
    with pytest.warns(UserWarning, match="donated buffers were not usable"):
        total, single = accelerate(fn)(X, W)
    np.testing.assert_array_equal(total, 2 * single)


@pytest.mark.by_gain
def test_merged_products_that_are_left_are_untouched(for_h100):
    """In its own `jit` it would gain by its epilogue."""
    gate = jax.jit(lambda x, w, v: jax.nn.silu(x @ w) * (x @ v))

    def fn(x, w, v):
        return gate(x, w, v), x @ w + 1, x @ v + 1

    args = spec((8192, 1024)), *[spec((1024, 4096))] * 2
    assert "jaxgemm_gemm" in cuda_ops(accelerate(gate), *args)
    left = accelerate(fn, where=lambda product: None if product.inside else False)
    assert cuda_text(left, *args) == cuda_text(fn, *args)
