"""`gemm`'s bias and activations. test_values.py draws every shape of bias, with ReLU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_all_exact, assert_exact, f64, in_float64, integers, normal
from support.exact_weights import ran_mixed_kernels, weights
from support.fused import ACTIVATIONS, assert_all_close, plain_layer, saving, with_pullback
from support.kernel_table import TENSOR_CORES
from support.special_values import ONES, full, gemm_to_f32

import jaxgemm
from jaxgemm import gemm

each_activation = pytest.mark.parametrize("activation", ACTIVATIONS)


def layer(activation, **keywords):
    return lambda x, w, bias: gemm(x, w, bias=bias, activation=activation, **keywords)


def of_values(activation):
    """The activation of an f32 vector, as the epilogue of a product that is zero."""

    def fn(z):
        x, w = jnp.zeros((1, 8), "bfloat16"), jnp.zeros((8, len(z)), "bfloat16")
        return layer(activation, out_dtype="float32")(x, w, z)[0]

    return fn


def slope(fn):
    return jax.grad(lambda z: fn(z).sum())


@each_activation
def test_values_and_two_derivatives_in_f32(path, activation):
    def three(fn):
        return lambda z: (fn(z), slope(fn)(z), slope(slope(fn))(z))

    z = np.linspace(-12, 12, 385, dtype=np.float32)
    results = jax.jit(three(of_values(activation)))(z)
    value, *derivatives = in_float64(three(ACTIVATIONS[activation]), z)
    np.testing.assert_allclose(results[0], value, rtol=2e-6, atol=1e-8)
    np.testing.assert_allclose(results[1:], derivatives, rtol=0, atol=2e-5)


@each_activation
def test_slopes_far_from_zero_and_nan(path, activation):
    z = np.float32([1024, 2**70, np.inf, -1024, -(2**70), -np.inf])
    fn = of_values(activation)
    first, second, nan = jax.jit(lambda z: (slope(fn)(z), slope(slope(fn))(z), fn(z * np.nan)))(z)
    is_bounded = activation in ("tanh", "sigmoid")
    assert_all_exact((first, second, nan), ((z > 0) & (not is_bounded), 0, np.nan))


def test_relu_is_flat_at_zero_even_for_an_infinite_cotangent(path):
    _, pullback = jax.vjp(of_values("relu"), np.float32([-1, 0, 1]))
    assert_exact(pullback(np.full(3, np.inf, np.float32))[0], [0, 0, np.inf])


def test_the_activation_sees_the_sum_before_it_is_rounded(path):
    x, w = np.full((8, 257), 256, np.float16), np.ones((257, 8), np.float16)
    assert_exact(layer("gelu")(x, w, np.float32(-65792 + 17)), 17)  # past f16's range till then


@each_activation
def test_a_layer_and_its_gradients_are_three_launches(path, launched, activation):
    shapes = [(2, 12, 24), (24, 40), (40,)]
    arguments = [normal(shape, "float16") / 2 for shape in shapes]
    cotangent = normal((2, 12, 40), "float16")
    results = jax.jit(with_pullback(layer(activation)))(arguments, cotangent)
    assert len(launched.names) == (3 if path == "kernels" else 0)
    assert launched.names_match(TENSOR_CORES) == (path == "kernels")
    expected = in_float64(with_pullback(plain_layer(activation)), arguments, cotangent)
    assert_all_close(results[0], expected[0], roundings=1.01)
    assert_all_close(results[1], expected[1])


def test_the_gradient_of_a_bias_is_summed_in_f32(path):
    x, w = np.ones((257, 8), jnp.bfloat16), np.ones((8, 8), jnp.bfloat16)
    assert_exact(slope(lambda bias: layer("gelu")(x, w, bias))(np.float32([4] * 8)), 257)


def test_integers_take_a_bias_and_relu(on_xla):
    x, w, bias = integers((5, 9), "int8"), integers((9, 7), "int8"), integers((7,), "int8")
    result = layer("relu")(x, w, bias)
    assert result.dtype == "int32"
    assert_exact(result, np.maximum(f64(x) @ f64(w) + f64(bias), 0))
    as_floats = layer("silu", out_dtype="float32")(x, w, bias)
    assert_all_close(as_floats, in_float64(plain_layer("silu"), x, w, bias))


@pytest.mark.parametrize("block", [(32, 1), (None, 1), (16, 1)], ids=str)
def test_quantized_weights_stay_packed_in_both_passes(path, launched, block):
    q, values = weights((64, 48), block=block, zero="int8")
    x, bias = integers((8, 64), "bfloat16"), integers((48,), "float32")
    cotangent = integers((8, 48), "bfloat16")
    results = jax.jit(with_pullback(lambda x, b: layer("relu")(x, q, b)))((x, bias), cotangent)
    if block != (16, 1):
        assert ran_mixed_kernels(launched) == (path == "kernels")
    plain = with_pullback(lambda x, bias: plain_layer("relu")(x, values, bias))
    assert_all_exact(results, in_float64(plain, (x, bias), cotangent))


def test_act_order_along_n_permutes_the_bias_and_what_is_saved(path):
    q, values = weights((64, 32), order=True)
    x, bias = integers((8, 32), "bfloat16"), integers((64,), "float32", bound=50)
    z = f64(x) @ values.T + f64(bias)
    results = jax.jit(lambda x, q, bias: saving(x, q.T, bias=bias, activation="relu"))(x, q, bias)
    assert_all_exact(results, (np.maximum(z, 0), z))


def test_a_number_is_a_bias_and_leaves_the_type_alone(path):
    x = np.ones((8, 8), np.float16)
    result = gemm(x, x, bias=0.5)
    assert result.dtype == "float16"
    assert_exact(result, 8.5)


@pytest.mark.usefixtures("path")
@pytest.mark.parametrize("split_k", [2, 5, 16])
def test_a_split_applies_the_epilogue_once(split_k):
    with jaxgemm.options(split_k=split_k):
        a, b, c = full((70, 1001)), full((1001, 67)), full((67,), 3)
        result = gemm_to_f32(a, b, c, alpha=0.5, beta=2, bias=full((67,), -496), activation="relu")
    assert_exact(result, 10.5)


@pytest.mark.usefixtures("path")
def test_alpha_scales_the_product_alone():
    c, bias = full((64, 64), 3), full((64,), 8)
    assert_exact(gemm_to_f32(ONES, ONES, c, alpha=0.5, beta=2, bias=bias), 46)
    assert_exact(jax.jit(lambda x: 0.25 * gemm_to_f32(x, x, bias=bias))(ONES), 18)


@pytest.mark.usefixtures("path")
@pytest.mark.parametrize("activation", ["gelu", "gelu_exact"])
def test_gelu_far_from_zero_is_not_nan(activation):
    x = np.resize([12, -12, 96, -96, 2.0**70, -(2.0**70)], (64, 1))
    a = full((64, 64), x * (np.arange(64) == 0))
    zero = np.zeros((64, 64), np.float32)  # its gradient as a bias is each element's slope
    value, pullback = jax.vjp(
        lambda bias: gemm_to_f32(a, ONES, bias=bias, activation=activation), zero
    )
    np.testing.assert_allclose(value, zero + np.maximum(x, 0), rtol=0, atol=1e-6)
    np.testing.assert_allclose(pullback(zero + 1)[0], zero + (x > 0), rtol=0, atol=1e-6)
