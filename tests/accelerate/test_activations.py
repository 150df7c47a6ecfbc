"""Activations and gates are recognised by what they compute, and near misses are left alone."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn
from support import assert_all_exact
from support.accelerated import (
    array,
    assert_same_value,
    assert_same_value_and_gradient,
    fused,
    gradient_of,
    int4,
    loss_of,
    products,
    run_folded,
)
from support.special_values import ONES, full, matmul_to_f32

from jaxgemm import accelerate

X, W, UP, BIAS = array(2, 6, 32), array(32, 32), array(32, 32, seed=1), array(32)
ROOT = math.sqrt(2 / math.pi)


def tanh_gelu(x, root=ROOT, cubic=0.044715, half=0.5):
    return half * x * (1 + jnp.tanh(root * (x + cubic * x**3)))


def in_f32(activation):
    return lambda x: activation(x.astype("float32")).astype(x.dtype)


def with_slope(activation, slope):
    function = jax.custom_jvp(activation)
    function.defjvps(lambda tangent, result, x: slope(tangent, x))
    return function


def with_halved_gradient(activation):
    function = jax.custom_vjp(activation)
    function.defvjp(lambda x: (activation(x), None), lambda _, cotangent: (cotangent / 2,))
    return function


SIGMOID_IN_F32 = in_f32(nn.sigmoid)
KNOWN = {
    "relu": ("relu", nn.relu),
    "gelu": ("gelu", nn.gelu),
    "gelu_exact": ("gelu_exact", lambda x: nn.gelu(x, approximate=False)),
    "swish": ("silu", nn.swish),
    "times_sigmoid": ("silu", lambda x: nn.sigmoid(x) * x),
    "quotient": ("silu", lambda x: x / (1 + jnp.exp(-x))),
    "tanh_gelu": ("gelu", tanh_gelu),
    "traced_root": ("gelu", lambda x: tanh_gelu(x, jnp.sqrt(2 / jnp.pi))),
    "numpy_root": ("gelu", lambda x: tanh_gelu(x, np.sqrt(2 / np.pi)).astype(x.dtype)),
    "power": ("gelu", lambda x: x / 2 * (jnp.tanh(ROOT * (x + 0.044715 * x**3.0)) + 1)),
    "factored": (
        "gelu",
        lambda x: x * 0.5 * (1 + jnp.tanh(0.79788456 * x * (1 + 0.044715 * x * x))),
    ),
    "erf": ("gelu_exact", lambda x: x * (lax.erf(x / math.sqrt(2)) + 1) / 2),
    "gelu_in_f32": ("gelu", in_f32(nn.gelu)),
    "relu_in_f32": ("relu", in_f32(nn.relu)),
    "tanh": ("tanh", jnp.tanh),
    "odd_tanh": ("tanh", lambda x: -jnp.tanh(-x)),
    "tanh_by_sigmoid": ("tanh", lambda x: 2 * nn.sigmoid(2 * x) - 1),
    "tanh_by_exp": ("tanh", lambda x: (jnp.exp(x) - jnp.exp(-x)) / (jnp.exp(x) + jnp.exp(-x))),
    "tanh_by_one_exp": ("tanh", lambda x: 1 - 2 / (jnp.exp(2 * x) + 1)),
    "sigmoid": ("sigmoid", nn.sigmoid),
    "logistic": ("sigmoid", lax.logistic),
    "sigmoid_in_f32": ("sigmoid", SIGMOID_IN_F32),
    "sigmoid_by_exp": ("sigmoid", lambda x: 1 / (1 + jnp.exp(-x))),
    "sigmoid_by_reciprocal": ("sigmoid", lambda x: jnp.reciprocal(1 + jnp.exp(-x))),
    "sigmoid_by_share": ("sigmoid", lambda x: jnp.exp(x) / (1 + jnp.exp(x))),
    "sigmoid_by_tanh": ("sigmoid", lambda x: 0.5 * (1 + jnp.tanh(x / 2))),
}
NEAR_MISSES = {
    "quick_gelu": lambda x: x * nn.sigmoid(1.702 * x),
    "leaky_relu": nn.leaky_relu,
    "relu6": nn.relu6,
    "maximum": lambda x: jnp.maximum(x, 0),
    "hard_tanh": nn.hard_tanh,
    "softplus": nn.softplus,
    "other_quotient": lambda x: 1 / (2 + jnp.exp(x)),
    "unequal_exps": lambda x: jnp.exp(x) / (1 + jnp.exp(2 * x)),
    "negated": lambda x: x * nn.sigmoid(-x),
    "cubic": lambda x: tanh_gelu(x, cubic=0.045),
    "root": lambda x: tanh_gelu(x, root=0.8),
    "half": lambda x: tanh_gelu(x, half=0.51),
    "erf": lambda x: x * (lax.erf(x * 0.72) + 1) / 2,
    "another_array": lambda x: x * nn.sigmoid(x[::-1]),
    "straight_through": with_slope(lambda x: jnp.maximum(x, 0), lambda tangent, x: tangent),
    "closed_relu": with_slope(nn.relu, lambda t, x: lax.select(x >= 0, t, jnp.zeros_like(t))),
    "custom_silu": with_slope(nn.silu, lambda tangent, x: tangent * nn.sigmoid(x)),
    "custom_vjp": with_halved_gradient(nn.silu),
}


@pytest.mark.parametrize(("name", "activation"), KNOWN.values(), ids=KNOWN)
def test_an_activation_is_folded_on_either_side_of_grad(name, activation):
    def fn(x, w, bias):
        return activation(x @ w + bias) @ w

    args = X, W, BIAS
    assert fused(fn, *args) == [f"bias {name}", ""]
    first, *others = fused(gradient_of(fn, args), *args)
    reads_result = activation in (nn.relu, jnp.tanh, nn.sigmoid, lax.logistic, SIGMOID_IN_F32)
    assert (first, len(others)) == (f"bias {name}" + " saved" * (not reads_result), 4)


@pytest.mark.parametrize(
    "form", ["relu", "gelu_exact", "quotient", "factored", "gelu_in_f32", "tanh", "sigmoid_by_exp"]
)
def test_a_folded_activation_has_the_same_value_and_gradient(form):
    assert_same_value_and_gradient(lambda x, w, bias: KNOWN[form][1](x @ w + bias), X, W, BIAS)


@pytest.mark.parametrize("activation", NEAR_MISSES.values(), ids=NEAR_MISSES)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_near_miss_is_not_folded(activation, dtype):
    args = [each.astype(dtype) for each in (X, W, BIAS)]
    assert fused(lambda x, w, bias: activation(x @ w + bias), *args) == ["bias"]


@pytest.mark.parametrize(
    "rest", [lax.stop_gradient, lambda y: y.astype("float8_e4m3fn").astype(y.dtype)]
)
def test_only_the_sigmoid_of_a_near_silu_is_folded(rest):
    def fn(x, w):
        z = x @ w
        return z * rest(nn.sigmoid(z))

    assert fused(fn, X, W) == ["sigmoid saved"]
    assert_same_value_and_gradient(fn, X, W)


@pytest.mark.parametrize(
    ("activation", "slope"),
    [(nn.relu, 0), (NEAR_MISSES["maximum"], 0.5), (NEAR_MISSES["closed_relu"], 1)],
)
def test_the_slope_at_zero_is_the_plain_functions(activation, slope):
    def fn(bias):
        return activation(jnp.zeros_like(X[0, :1]) @ W + bias).sum()

    gradients = jax.grad(accelerate(fn)), accelerate(jax.grad(fn))
    assert_all_exact([each(jnp.zeros_like(BIAS)) for each in gradients], [slope, slope])


def test_a_rule_that_refuses_is_not_asked_of_a_function_that_is_not_differentiated():
    def refuse(tangent, x):
        raise NotImplementedError

    relu = with_slope(lambda x: jnp.maximum(x, 0), refuse)
    assert fused(lambda x, w: relu(x @ w), X, W) == [""]


def test_a_pre_activation_that_is_also_used_is_saved():
    def fn(x, w):
        z = x @ w
        return jnp.sin(z), nn.gelu(z).mT, z

    assert fused(fn, X, W) == ["gelu saved"]
    assert_same_value_and_gradient(fn, X, W)


@pytest.mark.parametrize(
    ("read", "expected"),
    [
        (lambda z: z > 0, "relu"),
        (lambda z: z >= 0, "relu saved"),
        (lambda z: z > -1, "relu saved"),
        (lambda z: lax.gt(jnp.zeros_like(z), z), "relu saved"),
        (lambda z: jnp.where(z > 0, 1, z), "relu saved"),
    ],
)
def test_a_relus_result_tells_where_its_argument_is_positive(read, expected):
    def fn(x, w):
        z = x @ w
        return nn.relu(z).mT, read(z).astype(z.dtype)

    assert fused(fn, X, W) == [expected]
    assert_same_value(fn, jnp.sign(X), jnp.sign(W))


def test_a_relu_that_is_rounded_further_does_not():
    def fn(x, w):
        z = jnp.dot(x, w, preferred_element_type="float32")
        return nn.relu(z).astype("float16"), (z > 0).astype(z.dtype)

    assert fused(fn, X, W) == ["relu saved"]
    assert_same_value(fn, jnp.sign(X) * 2**-40, jnp.sign(W))


def test_what_is_saved_keeps_its_precision():
    def fn(x, w):
        z = jnp.dot(x, w, preferred_element_type="float32")
        return nn.silu(z).astype(x.dtype), z

    assert fused(fn, X, W) == ["silu saved"]
    assert_same_value(fn, X, W)


def up_first(x, w, up):
    second = x @ up
    return second * nn.gelu(x @ w)


def cast_twice(x, w, up):
    x, w, up = (each.astype("float32") for each in (x, w, up))
    bf16 = jnp.bfloat16
    return nn.silu(x.astype(bf16) @ w.astype(bf16)) * (x.astype(bf16) @ up.astype(bf16))


def gated_in_f32(x, w, up):
    return (nn.silu((x @ w).astype("float32")) * (x @ up).astype("float32")).astype(x.dtype)


@pytest.mark.parametrize(
    ("fn", "name"),
    [
        (lambda x, w, up: nn.silu(x @ w) * (x @ up), "silu"),
        (lambda x, w, up: nn.relu(x @ w.T) * (x @ up.T), "relu"),
        (lambda x, w, up: jax.vmap(lambda row: nn.silu(w @ row) * (up @ row))(x[0]), "silu"),
        (lambda x, w, up: nn.sigmoid(x @ w) * (x @ up), "sigmoid"),
        (up_first, "gelu"),
        (cast_twice, "silu"),
        (gated_in_f32, "silu"),
    ],
)
def test_gated_products(fn, name):
    args = X, W, UP
    assert fused(fn, *args) == [f"{name} gate"]
    first, *others = fused(jax.value_and_grad(loss_of(fn), (0, 1, 2)), *args)
    assert (first, len(others)) == (f"{name} gate saved", 4)
    assert_same_value_and_gradient(fn, *args)


def test_the_two_terms_of_a_gated_layers_input_gradient_are_summed_in_a_kernel():
    gradient = jax.value_and_grad(lambda x: (nn.silu(x @ W) * (x @ UP)).sum())
    assert fused(gradient, X) == ["silu gate saved", "", "c"]


@pytest.mark.parametrize("curve", [lax.tanh, lax.logistic])
def test_a_curve_with_an_accuracy_of_its_own_stays_outside(curve):
    assert fused(lambda x, w: curve(x @ w, accuracy=lax.AccuracyMode.HIGHEST), X, W) == [""]


def weight_from_the_gate(x, w, up):
    gate = x @ w
    return nn.silu(gate) * (x @ (up + gate[0, 0]))


@pytest.mark.parametrize(
    ("fn", "expected"),
    [
        (lambda x, w, up: nn.silu(x @ w) * (x[::-1] @ up), ["silu", ""]),
        (lambda x, w, up: nn.silu(x @ w + BIAS) * (x @ up), ["bias silu", ""]),
        (lambda x, w, up: nn.silu(x @ w) * (x @ up * 2), ["silu", "alpha"]),
        (lambda x, w, up: nn.silu(x @ w) * (x @ up.T), ["silu", ""]),
        (lambda x, w, up: nn.silu(up @ w) * (up @ w.T).T, ["silu", ""]),
        (lambda x, w, up: nn.silu(w @ up) * (w.T @ w), ["silu", ""]),
        (weight_from_the_gate, ["silu saved", ""]),
    ],
)
def test_products_that_cannot_share_a_kernel(fn, expected):
    assert fused(fn, X, W, UP) == expected
    assert_same_value(fn, X, W, UP)


def test_weights_that_are_stored_differently_make_two_products():
    def fn(x, w, up):
        return nn.silu(x @ w) * (x @ up)

    assert fused(fn, X, int4(32, 32), int4(32, 32, seed=1)) == ["silu gate"]
    assert len(products(accelerate(fn), X, int4(32, 32), UP)) == 2
    assert_same_value_and_gradient(fn, X, int4(32, 32), UP)


def test_a_whole_block_runs_through_the_handler(on_kernels, launched):
    def block(x, w, up, bias):
        x = x + nn.gelu(x @ w + bias) @ up.T
        return x + (nn.silu(x @ w) * (x @ up)) @ w

    jax.block_until_ready(jax.jit(accelerate(block, strict=True))(X, W, UP, BIAS))
    assert len(launched.names) == 4
    assert_same_value_and_gradient(block, X / 2, W / 2, UP / 2, BIAS)


@pytest.mark.usefixtures("path")
@pytest.mark.parametrize(("approximate", "name"), [(True, "gelu"), (False, "gelu_exact")])
def test_gelu_far_from_zero_is_not_nan(approximate, name):
    x = np.resize([12, -12, 96, -96, 2.0**70, -(2.0**70)], 64)
    b = full((64, 64), x * (np.arange(64) == 0)[:, None])

    def fn(bias):
        return jax.nn.gelu(matmul_to_f32(ONES[:1], b) + bias, approximate)[0]

    zero = np.zeros(64, np.float32)  # its gradient as a bias is each element's slope
    value, slopes = (
        run_folded(f"bias {name}", fn, zero),
        jax.grad(lambda x: accelerate(fn)(x).sum()),
    )
    np.testing.assert_allclose(value, np.maximum(x, 0), rtol=0, atol=1e-6)
    np.testing.assert_allclose(slopes(zero), x > 0, rtol=0, atol=1e-6)
