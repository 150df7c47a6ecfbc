"""Custom derivative rules that close over traced values, with `grad` outside `accelerate`."""

import gc
import types
import weakref

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from support.accelerated import array, fused, int4, loss_of, products

from jaxgemm import accelerate
from tools.fuzz.oracles.bound import assert_as_accurate_as_plain, assert_within_bound

X, W = array(8, 32), array(32, 32, seed=1)


def in_vjp(mask, *places):
    """`2 * x`, masked in these of its three functions."""

    def masked(place, x):
        return jnp.where(mask, x, 0) if place in places else x

    def primal(x):
        return 2 * jnp.where(mask, x, 0)

    fn = jax.custom_vjp(primal if "primal" in places else lambda x: 2 * x)
    fn.defvjp(lambda x: (fn(x), masked("fwd", x)), lambda x, g: (masked("bwd", g * x),))
    return fn


def in_jvp(mask):
    fn = jax.custom_jvp(jnp.sin)
    fn.defjvp(lambda xs, dxs: (fn(*xs), jnp.where(mask, fn(*xs), 1) * dxs[0]))
    return fn


def in_gradient(mask):
    return jax.custom_gradient(lambda x: (2 * x, lambda g: jnp.where(mask, g * x, 0)))


RULES = {
    "fwd": lambda mask: in_vjp(mask, "fwd"),
    "bwd": lambda mask: in_vjp(mask, "bwd"),
    "all": lambda mask: in_vjp(mask, "primal", "fwd", "bwd"),
    "jvp": in_jvp,
    "gradient": in_gradient,
}
AROUND = {
    "scan": lambda fn: lambda x: lax.scan(lambda x, _: (fn(x), None), x, length=2)[0],
    "jit": jax.jit,
    "remat": jax.checkpoint,
    "cond": lambda fn: lambda x: lax.cond(x[0, 0] < 9, fn, jnp.cos, x),
    "vmap": lambda fn: lambda x: jax.vmap(fn)(x[None])[0],
    "accelerate": accelerate,
}


def layer(rule, around=lambda fn: fn):
    def fn(x, w, mask):
        own = rule(mask > 0)
        return around(lambda x: own(x @ w / 4))(x)

    return fn


def assert_same_gradient(fn, *args, accelerated=None):
    ours = jax.grad(loss_of(accelerated or accelerate(fn)))
    assert_as_accurate_as_plain(ours, jax.grad(loss_of(fn)), *args)


def assert_same_second_order(fn, *args):
    first = jax.grad(loss_of(fn))
    assert_same_gradient(first, *args, accelerated=jax.grad(loss_of(accelerate(fn))))


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_any_function_of_a_rule(rule):
    assert_same_gradient(layer(rule), X, W, X)
    assert products(jax.grad(loss_of(accelerate(layer(rule)))), X, W, X)


@pytest.mark.parametrize("around", AROUND.values(), ids=AROUND)
def test_inside_other_primitives(around):
    def both(mask):
        return lambda x: RULES["all"](mask)(in_jvp(mask)(x))

    # Without `jit`, under which JAX itself refuses most of these.
    fn = layer(both, around)
    ours, plain = (jax.grad(loss_of(each))(X, W, X) for each in (accelerate(fn), fn))
    with jax.enable_x64(True):
        truth = jax.grad(loss_of(fn))(*(jnp.asarray(x, "float64") for x in (X, W, X)))
    assert_within_bound(ours, plain, truth)


@pytest.mark.parametrize(("rule", "around"), [("jvp", "scan"), ("fwd", "scan"), ("all", "remat")])
def test_inside_other_primitives_under_jit(rule, around):
    if around == "scan" and jax.__version_info__ >= (0, 12):
        pytest.skip("this JAX refuses the plain function")
    assert_same_gradient(layer(RULES[rule], AROUND[around]), X, W, X)


@pytest.mark.parametrize("rule", ["all", "jvp"])
def test_the_second_order(rule):
    assert_same_second_order(layer(RULES[rule]), X, W, X)


@pytest.mark.parametrize("rule", ["fwd", "jvp", "gradient"])
def test_a_mapped_value(rule):
    def fn(x, w):
        return jax.vmap(lambda row: RULES[rule](row > 0)(row @ w))(x)

    assert_same_gradient(fn, X, W)


def test_variables_that_a_loop_rebinds():
    def fn(x, w):
        for factor in (1, -2):
            mask = factor * x > 0
            first = jax.custom_jvp(jnp.sin)
            first.defjvps(lambda dx, _, x: jnp.where(mask, first(x), factor) * dx)  # noqa: B023
            second = jax.custom_gradient(lambda x: (x, lambda g: g + g * mask))  # noqa: B023
            x = second(first(x)) @ w
        return x

    assert_same_gradient(fn, X, W)
    assert_same_second_order(fn, X, W)


@pytest.mark.parametrize(
    "call",
    [
        lambda fn, x: jax.jit(lambda x: fn(x))(x),
        lambda fn, x: jax.checkpoint(fn)(x),
        lambda fn, x: lax.map(fn, x),
        lambda fn, x: lax.cond(x[0] > 0, fn, jnp.sin, x),
    ],
    ids=["jit", "checkpoint", "scan", "cond"],
)
def test_a_loops_variable_in_a_rule_within_a_call(call):
    def fn(x):
        for factor in (2, 3, 5):
            scaled = jax.custom_jvp(lambda x: x * factor)  # noqa: B023
            scaled.defjvps(lambda dx, *_: dx * factor)  # noqa: B023
            x = call(scaled, x)
        return x.sum()

    assert jax.grad(accelerate(fn))(jnp.ones(1)) == 30


def test_a_custom_vmap():
    def fn(x, w):
        doubled = 2 * w
        product = jax.custom_batching.custom_vmap(lambda x: x @ w)
        product.def_vmap(lambda size, mapped, x: (x @ doubled, True))
        return product(x)

    assert_as_accurate_as_plain(*(jax.vmap(each, (0, None)) for each in (accelerate(fn), fn)), X, W)


def test_a_linear_call():
    def fn(x, w):
        linear_call = jax.custom_derivatives.linear_call
        return linear_call(lambda _, x: x @ w, lambda _, g: 2 * g @ w.T, (), x)

    assert_same_gradient(fn, X, W)


def test_under_strict():
    fn = layer(RULES["all"])
    assert_same_gradient(fn, X, W, X, accelerated=accelerate(fn, strict=True))


def test_a_value_that_would_be_folded_away():
    def fn(x, w, y):
        hidden = y @ w
        return in_jvp_of(hidden)(x) + jax.nn.relu(hidden / 2)

    def in_jvp_of(slope):
        held = types.SimpleNamespace(slopes=[slope])
        fn = jax.custom_jvp(jnp.sin)
        fn.defjvps(lambda dx, *_: dx * held.slopes[0])
        return fn

    assert_same_gradient(fn, X, W, X)


def test_quantized_weights_stay_packed():
    def fn(x, w):
        product = jax.custom_vjp(lambda x: x @ w)
        product.defvjp(lambda x: (x @ w, None), lambda _, g: (2 * g @ w.T,))
        return product(x)

    args = X, int4(32, 32)
    gradient = jax.grad(loss_of(accelerate(fn)))
    assert ["i4" in entry.product for entry in products(gradient, *args)] == [True, True]
    assert_same_gradient(fn, *args)


def test_a_closure_may_hold_what_is_no_array():
    def fn(x, w):
        held = [jax.new_ref(x), weakref.proxy(set())]
        ruled = jax.custom_jvp(jnp.sin)
        ruled.defjvps(lambda dx, *_: len(held) * dx)
        return ruled(held[0][...] @ w)

    assert_same_gradient(fn, X, W)


def test_the_rest_still_folds():
    def fn(x, w):
        return in_jvp(x > 0)(jax.nn.relu(x @ w + x[0]))

    assert fused(fn, X, W) == ["bias relu"]


def test_no_value_outlives_the_call():
    block = jax.jit(jnp.matmul)
    mask = X > 0
    alive = weakref.ref(mask)
    accelerate(lambda x, mask: in_jvp(mask)(block(x, W)))(X, mask)
    del mask
    gc.collect()
    assert alive() is None
