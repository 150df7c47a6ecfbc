"""The numbers of `conv_general_dilated` and `conv_dgrad`, and what `conv_dgrad` refuses."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import assert_all_exact, assert_exact, f64, in_float64, integers
from support.programs import spec

import jaxgemm
from tools.fuzz.oracles.conv import Case, random_case


def along(axis, values):
    """One channel of one image, in a line along that spatial axis."""
    return jnp.array(np.expand_dims(values, (0, 3 - axis, 3)), jnp.bfloat16)


@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize(
    ("dilation", "padding", "expected"),
    [
        (3, (0, 0), [1, 0, 10, 2, 100, 20, 4, 200, 40, 0, 400]),
        (1, (0, 1), [1, 2, 14, 20, 140, 200]),
        (1, "SAME", [1, 2, 14, 20, 140, 200]),
        (1, (1, 0), [2, 14, 20, 140, 200, 400]),
        (1, "SAME_LOWER", [2, 14, 20, 140, 200, 400]),
    ],
)
def test_dilation_with_stride_and_the_padding_convention(path, axis, dilation, padding, expected):
    def pair(own, other):
        return (own, other) if axis == 1 else (other, own)

    dx = jaxgemm.conv_dgrad(
        along(axis, [1, 10, 100]),
        along(axis, [1, 2, 4]).reshape(*pair(3, 1), 1, 1),
        along(axis, expected).shape,
        strides=pair(2, 1),
        padding=padding if isinstance(padding, str) else pair(padding, (0, 0)),
        dilation=pair(dilation, 1),
    )
    assert_exact(dx, along(axis, expected))


@pytest.mark.parametrize("seed", range(10))
def test_any_window_and_its_gradients(path, launched, seed):
    case = random_case(seed)
    operands = case.operands(("bfloat16", "float16")[seed % 2])
    results = jax.jit(functools.partial(case.vjp, jaxgemm.conv_general_dilated))(*operands)
    assert_all_exact(results, case.value_and_gradients(*operands))
    assert len(launched.names) == (2 if path == "kernels" else 0)


@pytest.mark.parametrize("seed", range(3))
def test_the_oracle_agrees_with_jax(seed):
    case = random_case(seed)
    operands = case.operands()
    by_jax = in_float64(functools.partial(case.vjp, lax.conv_general_dilated), *operands)
    assert_all_exact(case.value_and_gradients(*operands), by_jax)


@pytest.mark.parametrize("seed", range(100, 106))
def test_conv_dgrad_is_jaxs_transpose(path, seed):
    case = random_case(seed, for_dgrad=True)
    x, w, dy = case.operands()
    _, expected, _ = in_float64(functools.partial(case.vjp, lax.conv_general_dilated), x, w, dy)
    dx = jaxgemm.conv_dgrad(dy, w, **case.dgrad_arguments)
    assert dx.dtype == dy.dtype
    assert_exact(dx, expected)


def test_f16_is_summed_in_f32(path):
    x = np.ones((1, 1, 3, 1024), np.float16)
    x[0, 0, 0, 0] = 2048  # from here on, f16 cannot add 1
    case = Case(x.shape, (1, 3), 1)
    y = case.call(jaxgemm.conv_general_dilated, x, np.ones(case.filter_shape, np.float16))
    assert_exact(y, f64(x).sum())


@pytest.mark.parametrize(
    "case",
    [
        Case((0, 4, 4, 2)),
        Case((1, 4, 4, 0)),
        Case((1, 4, 4, 2), features=0),
        Case((1, 2, 4, 2)),
        Case((1, 0, 4, 2), padding=((2, 2), (0, 0))),
    ],
)
def test_empty_shapes_give_zeros(path, case):
    x, w, dy = case.operands()
    results = jax.jit(functools.partial(case.vjp, jaxgemm.conv_general_dilated))(x, w, dy)
    dx = jaxgemm.conv_dgrad(dy, w, **case.dgrad_arguments)
    assert_all_exact((*results, dx), tuple(np.zeros(each.shape) for each in (dy, x, w, x)))


def test_a_quantized_filter_is_dequantized_and_listed(path):
    case = Case((1, 4, 4, 2))
    x, codes = case.operands()[0], integers(case.filter_shape, "int8")
    w = jaxgemm.QuantizedArray(codes, jnp.full((1, 1, 1, 8), 0.5), block=(None, None, None, 1))
    convolve = functools.partial(case.call, jaxgemm.conv_general_dilated)
    assert_exact(convolve(x, w), case.forward(x, codes) / 2)
    assert len(jaxgemm.explain(convolve, x, w).dequantizations) == 1


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"strides": (2, 2)}, ValueError, r"dy has shape .* expected shape is \(2, 4, 3, 16\)"),
        ({"padding": "VALID"}, ValueError, r"expected shape is \(2, 6, 4, 16\)"),
        ({"w": spec((3, 3, 16, 4))}, ValueError, r"w has shape .* is \(3, 3, 4, 16\)"),
        ({"dy": spec((8, 6, 16))}, ValueError, "dy must have four axes"),
        ({"w": spec((3, 3, 4, 16), "float16")}, TypeError, "dy and w must have one type"),
        ({"w": spec((3, 3, 4, 16), "bool")}, TypeError, "w must hold numbers"),
        ({"w": [1.0]}, TypeError, "w must be a JAX or NumPy array"),
        ({"input_shape": (8, 6)}, TypeError, "input_shape must be four integers"),
        ({"input_shape": (2, -1, 6, 4)}, ValueError, "input_shape must have no negative"),
        ({"strides": 2}, TypeError, "strides must be two integers"),
        ({"strides": (1, 0)}, ValueError, "strides must be at least 1"),
        ({"dilation": (1.5, 1)}, TypeError, "dilation must be two integers"),
        ({"padding": "FULL"}, ValueError, "padding must be 'SAME'"),
        ({"padding": (1, 1)}, TypeError, "padding must be 'SAME'"),
        ({"padding": ((-5, -4), (0, 0))}, ValueError, "padding=.* removes 9"),
    ],
)
def test_conv_dgrad_names_a_bad_argument(change, error, message):
    given = {"dy": spec((2, 8, 6, 16)), "w": spec((3, 3, 4, 16)), "input_shape": (2, 8, 6, 4)}
    arguments = {
        name: np.zeros(x.shape, x.dtype) if isinstance(x, jax.ShapeDtypeStruct) else x
        for name, x in (given | change).items()
    }
    with pytest.raises(error, match=message):
        jaxgemm.conv_dgrad(**arguments)


def test_an_array_in_place_of_its_shape_is_described_briefly():
    x, w = np.ones((2, 8, 8, 4), np.float32), np.ones((3, 3, 4, 4), np.float32)
    with pytest.raises(TypeError, match=r"x.shape, got an array of shape \(2, 8, 8, 4\)\.$"):
        jaxgemm.conv_dgrad(x, w, x)
    with pytest.raises(TypeError, match=r"input_shape must be .*static_argnames"):
        jax.jit(jaxgemm.conv_dgrad)(x, w, x.shape)
