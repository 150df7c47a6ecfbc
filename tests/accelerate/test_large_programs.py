"""Long and deep programs: the work grows with their size, and Python's stack suffices."""

import sys

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.extend.core import Primitive
from support.accelerated import array, assert_same_value, int4, loss_of, products

from jaxgemm import accelerate

X, W = array(32, 32), array(32, 32, seed=1) / 4


def repeated(step, value, times):
    for _ in range(times):
        value = step(value)
    return value


def with_a_product(around):
    return lambda inner: around(lambda x, w: inner(x @ w, w))


def with_vjp(fn):
    ruled = jax.custom_vjp(fn)
    ruled.defvjp(lambda x, w: (fn(x, w), w), lambda w, g: (g @ w, None))
    return ruled


def with_jvp(fn):
    ruled = jax.custom_jvp(fn)
    ruled.defjvps(lambda dx, _, x, w: dx @ w, None)
    return ruled


def views_before_each_product(size):
    return lambda x, w: repeated(lambda pair: (pair[0] @ pair[1], pair[1].T), (x, w), size)


def views_before_each_convolution(size):
    def step(pair):
        layout = "NHWC", "HWIO", "NHWC"
        return lax.conv_general_dilated(*pair, (1, 1), "SAME", dimension_numbers=layout), pair[1].mT

    return lambda x, w: repeated(step, (x[None, None], w[None, None]), size)


def gated_after_views(size):
    def fn(x, w):
        one, other = (repeated(jnp.transpose, x, size) for _ in range(2))
        return jax.nn.silu(one @ w) * (other @ -w)

    return fn


SHAPES = {
    "views before each product": views_before_each_product,
    "views before each convolution": views_before_each_convolution,
    "views after a product": lambda size: lambda x, w: repeated(jnp.transpose, x @ w, size),
    "nested rules": lambda size: repeated(with_a_product(with_vjp), jnp.matmul, size // 2),
    "nested jits": lambda size: repeated(with_a_product(jax.jit), jnp.matmul, size // 2),
}


def python_calls(fn, *args):
    count = 0

    def counted(frame, event, _):
        nonlocal count
        count += event == "call"

    before = sys.getprofile()
    sys.setprofile(counted)
    try:
        jax.make_jaxpr(fn)(*args)
    finally:
        sys.setprofile(before)
    return count


@pytest.mark.parametrize("program", SHAPES.values(), ids=SHAPES)
def test_tracing_is_linear(program):
    args = X, int4(32, 32)
    _, *counts = (python_calls(accelerate(program(size)), *args) for size in (4, 32, 64, 96))
    assert counts[2] - counts[1] < 1.1 * (counts[1] - counts[0])


@pytest.mark.parametrize("w", [lambda: int4(32, 32), lambda: W], ids=["quantized", "dense"])
def test_a_scans_body_is_bound_only_once_more(w):
    """Also if it gets other operands: a QuantizedArray's leaves, or a whole stack."""
    binds = []

    class Counted(Primitive):
        def bind(self, *args):
            binds.append(args)
            return super().bind(*args)

    counted = Counted("counted")
    counted.def_abstract_eval(lambda aval: aval)

    def fn(x, stack, w):
        return lax.scan(lambda x, layer: (counted.bind(x @ layer @ w), None), x, stack)[0]

    jax.make_jaxpr(accelerate(fn))(X, array(3, 32, 32), w())
    assert len(binds) == 2


def test_a_chain_longer_than_the_stack():
    assert len(products(accelerate(gated_after_views(sys.getrecursionlimit())), X, W)) == 2


def test_what_is_not_folded_of_a_chain_still_runs():
    assert_same_value(lambda x, w: repeated(jnp.transpose, gated_after_views(21)(x, w), 21), X, W)


NESTINGS = {  # with nearly as many levels as JAX can trace on Python 3.11
    "jit": (jax.jit, 90),
    "remat": (jax.checkpoint, 90),
    "cond": (lambda fn: lambda x, w: lax.cond(x[0, 0] > 0, fn, jnp.add, x, w), 90),
    "scan": (lambda fn: lambda x, w: lax.scan(lambda x, _: (fn(x, w), ()), x, length=2)[0], 40),
    "custom_jvp": (with_jvp, 70),
    "custom_vjp": (with_vjp, 70),
}


@pytest.mark.parametrize(("around", "depth"), NESTINGS.values(), ids=NESTINGS)
def test_deep_nesting(around, depth):
    def nested():
        return repeated(lambda inner: around(lambda x, w: inner(x, w)), jnp.matmul, depth)

    limit = sys.getrecursionlimit()
    jax.make_jaxpr(nested())(X, W)
    assert len(products(accelerate(nested()), X, W)) == 1
    assert sys.getrecursionlimit() == limit


def test_the_gradient_of_deep_nesting():
    fn = repeated(lambda inner: jax.jit(lambda x, w: inner(x, w)), jnp.matmul, 60)
    grad = jax.value_and_grad
    for gradient in (grad(loss_of(accelerate(fn))), accelerate(grad(loss_of(fn)))):
        assert len(products(gradient, X, W)) == 2


def test_an_endless_recursion_still_ends():
    fn = accelerate(lambda x: fn(x))
    limit = sys.getrecursionlimit()
    with pytest.raises(RecursionError):
        fn(X)
    assert sys.getrecursionlimit() == limit
