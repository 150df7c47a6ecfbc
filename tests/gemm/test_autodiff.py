"""Derivatives of every order, and the transformations that wrap them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from jax import lax
from jax.test_util import check_grads
from support import (
    assert_all_exact,
    assert_as_accurate_as_xla,
    assert_exact,
    f64,
    in_float64,
    integers,
    normal,
)
from support.problems import gemms

from jaxgemm import gemm, options


def ours(a, b, c, alpha, beta):
    return gemm(a, b, c, alpha=alpha, beta=beta, out_dtype="float32")


def formula(a, b, c, alpha, beta):
    return alpha * (a @ b) + beta * c


def small_arguments(seed=0, beta=-1):
    """Small enough that bf16 holds every intermediate of a few derivatives exactly."""
    matrices = (integers((8, 8), "bfloat16", 3 * seed + index, bound=1) for index in range(3))
    return *matrices, jnp.float32(2), jnp.float32(beta)


@given(problem=gemms())
def test_cotangents_of_every_argument_are_rounded_once(path, problem):
    arguments = problem.arguments()
    cotangent = integers(jax.eval_shape(problem.ours, arguments).shape, problem.out_dtype)

    def pullback(fn):
        return lambda arguments, cotangent: jax.vjp(fn, arguments)[1](cotangent)[0]

    gradients = jax.jit(pullback(problem.ours))(arguments, cotangent)
    assert all(gradients[name].dtype == arguments[name].dtype for name in arguments)
    assert_all_exact(gradients, in_float64(pullback(problem.formula), arguments, cotangent))


@settings(max_examples=12)
@given(problem=gemms(out_dtypes=["float32"]))
def test_tangents_of_every_argument(path, problem):
    def pushforward(fn):
        return lambda arguments, tangents: jax.jvp(fn, (arguments,), (tangents,))

    arguments, tangents = problem.arguments(), problem.arguments(seed=1)
    assert_all_exact(
        jax.jit(pushforward(problem.ours))(arguments, tangents),
        in_float64(pushforward(problem.formula), arguments, tangents),
    )


def reverse(fn):
    """The derivative along a direction, as a scalar function that can be differentiated again."""

    def along(arguments, direction):
        gradients = jax.grad(fn)(arguments, direction)
        return sum(
            jnp.vdot(g.astype("float32"), d.astype("float32"))
            for g, d in zip(gradients, direction, strict=True)
        )

    return along


def forward(fn):
    return lambda x, direction: jax.jvp(lambda x: fn(x, direction), (x,), (direction,))[1]


@pytest.mark.parametrize("beta", [-1, 0])
@pytest.mark.parametrize(
    "orders",
    [(reverse,), (forward,), (reverse, reverse), (reverse, forward)],
    ids=lambda orders: "-".join(order.__name__ for order in orders),
)
def test_higher_orders(on_kernels, launched, orders, beta):
    def derivative(fn):
        def scalar(arguments, _):
            return jnp.trace(fn(*arguments))

        for order in orders:
            scalar = order(scalar)
        return jax.grad(scalar)

    arguments, direction = small_arguments(beta=beta), small_arguments(seed=1)
    assert_all_exact(
        jax.jit(derivative(ours))(arguments, direction),
        in_float64(derivative(formula), arguments, direction),
    )
    assert launched.names


def test_finite_differences_agree_to_second_order(on_xla):
    with jax.enable_x64(True):
        a, b, c = normal((2, 3, 4), "float64"), normal((5, 4), "float64"), normal((5,), "float64")

        @jax.jit
        def fn(a, b, c, alpha, beta):
            return gemm(a, b, c, alpha=alpha, beta=beta, transpose_b=True)

        check_grads(fn, (a, b, c, 0.7, 0.0), order=2)


def test_hessian(on_kernels):
    a, x = integers((8, 8), "bfloat16"), integers((8,), "bfloat16")
    assert_exact(jax.jit(jax.hessian(lambda x: gemm(x, gemm(a, x))))(x), f64(a) + f64(a).T)


@pytest.mark.parametrize("linear", [(0, 2), (1, 2), (3, 4), (0, 4)])
def test_linear_transpose(path, linear):
    arguments, cotangent = small_arguments(), integers((8, 8), "float32")

    def transposed(fn):
        def apply(arguments, cotangent):
            def of_linear(*values):
                return fn(
                    *{
                        **dict(enumerate(arguments)),
                        **dict(zip(linear, values, strict=True)),
                    }.values()
                )

            return jax.linear_transpose(of_linear, *(arguments[i] for i in linear))(cotangent)

        return apply

    assert_all_exact(
        jax.jit(transposed(ours))(arguments, cotangent),
        in_float64(transposed(formula), arguments, cotangent),
    )


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_zero_beta_keeps_c_out_of_every_derivative(path, poison):
    a, b, c, alpha, beta = small_arguments(beta=0)
    poisoned = (a, b, c.at[0].set(poison), alpha, beta)
    clean = (a, b, c.at[0].set(0), alpha, beta)

    def derivatives(fn):
        def apply(arguments):
            first = jax.grad(lambda arguments: fn(*arguments).sum())
            # The tangent of c is poisoned as well, as it would be if c had been computed.
            return first(arguments), jax.jvp(fn, arguments, arguments)

        return apply

    assert_all_exact(jax.jit(derivatives(ours))(poisoned), in_float64(derivatives(formula), clean))


def test_a_constant_zero_beta_gives_c_a_zero_gradient(path):
    a = integers((8, 8), "bfloat16")
    assert_exact(jax.grad(lambda c: gemm(a, a, c, beta=0).sum())(a * jnp.nan), 0)


def test_a_beta_that_starts_at_zero_can_learn(path):
    ones = jnp.ones((8, 8), "bfloat16")
    assert jax.grad(lambda beta: gemm(ones, ones, 3 * ones, beta=beta).sum())(0.0) == 192


def test_the_gradient_of_a_broadcast_operand_is_summed_in_f32_by_one_launch(on_kernels, launched):
    x, w = normal((40, 16, 32), "bfloat16"), normal((1, 32, 24), "bfloat16")
    cotangent = normal((40, 16, 24), "bfloat16")
    gradient = jax.jit(lambda x, w, g: jax.vjp(lambda w: gemm(x, w), w)[1](g)[0])(x, w, cotangent)
    assert_as_accurate_as_xla(gradient, x, cotangent, fn=lambda x, g: (x.mT @ g).sum(0)[None])
    assert len(launched.names) == 1
    assert launched.names_match("sm90_*")


@pytest.mark.parametrize(
    ("dtype", "precision", "cotangent", "expected", "kernel"),
    [
        ("bfloat16", None, (1 + 2.0**-9, -1), 2.0**-9, "sm90_*"),
        ("bfloat16", "BF16_BF16_F32", (1 + 2.0**-9, -1), 0, "sm90_*"),
        ("bfloat16", "highest", (1 + 2.0**-9, -1), 2.0**-9, "*_simt_f32_*"),
        ("float16", None, (2.0**20, 2.0**12 - 2.0**20), 2.0**12, "*_f32_*"),  # too large for f16
    ],
)
def test_when_an_f32_cotangent_is_rounded(
    on_kernels, launched, dtype, precision, cotangent, expected, kernel
):
    @jax.jit
    def pullback(a, b, cotangent):
        _, vjp = jax.vjp(lambda a: gemm(a, b, out_dtype="float32", precision=precision), a)
        return vjp(cotangent)[0]

    a, b = jnp.ones((8, 8), dtype), jnp.ones((8, 2), dtype)
    with options(kernel="*"):
        assert_exact(pullback(a, b, jnp.tile(jnp.array(cotangent), (8, 1))), expected)
    assert len(launched.names) == 1
    assert launched.names_match(kernel)


@pytest.mark.parametrize("remat", [False, True])
def test_gradient_through_a_scan_over_stacked_weights(path, remat):
    x, weights = integers((8, 8), "float16", bound=1), integers((3, 8, 8), "float16", bound=1)

    def gradient(layer):
        def loss(x, weights, gates):
            def step(x, parameters):
                return layer(x, *parameters), None

            step = jax.checkpoint(step) if remat else step
            return jnp.trace(lax.scan(step, x, (weights, gates))[0])

        return jax.grad(loss, (0, 1, 2))

    gates = jnp.array([1.0, 0.0, -1.0])
    assert_all_exact(
        jax.jit(gradient(lambda x, w, gate: gemm(x, w, x, beta=gate)))(x, weights, gates),
        in_float64(gradient(lambda x, w, gate: x @ w + gate * x), x, weights, gates),
    )


def test_the_backward_pass_saves_only_the_operands(on_xla):
    a, c = integers((64, 64), "bfloat16"), integers((64,), "bfloat16")
    _, pullback = jax.vjp(ours, a, a, c, 2.0, 3.0)
    saved = {(leaf.shape, leaf.dtype.name) for leaf in jax.tree.leaves(pullback)}
    assert saved == {((64, 64), "bfloat16"), ((64,), "bfloat16"), ((), "float32")}


def test_eager_gradients(path):
    arguments = small_arguments()

    def gradient(fn):
        return jax.grad(lambda arguments: fn(*arguments).sum())

    assert_all_exact(gradient(ours)(arguments), in_float64(gradient(formula), arguments))
