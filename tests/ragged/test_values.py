"""The values of `ragged_dot` and of its two gradients, for any group sizes."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_all_exact, assert_exact, f64, integers, normal
from support.problems import INT32_MAX, any_sizes
from support.ragged_calls import ragged_vjp, weight_gradient

import jaxgemm
from tools.fuzz.oracles.ragged import depth_product, rows_product, value_and_gradients

WIDTH = 64


def stepped_weights(groups):
    """Every weight of group g is g + 1."""
    steps = np.arange(1, groups + 1, dtype=jnp.bfloat16)[:, None, None]
    return np.tile(steps, (1, WIDTH, WIDTH))


def assert_rows_and_groups(results, by_row, by_group):
    out, d_lhs, d_rhs = results
    for array in (out, d_lhs):
        assert_exact(array, np.broadcast_to(np.array(by_row)[:, None], array.shape))
    assert_exact(d_rhs, np.broadcast_to(np.array(by_group)[:, None, None], d_rhs.shape))


@pytest.mark.parametrize(
    ("sizes", "by_row"),
    [
        ([5, 0, 3, 0], [64] * 5 + [192] * 3),
        ([0, 0, 0, 0], [0] * 8),
        ([3, 2], [64] * 3 + [128] * 2 + [0] * 195),
    ],
)
def test_empty_groups_and_rows_past_the_last_give_zeros(path, sizes, by_row):
    ones = np.ones((len(by_row), WIDTH), jnp.bfloat16)
    results = ragged_vjp(ones, stepped_weights(len(sizes)), np.array(sizes), ones)
    assert_rows_and_groups(results, by_row, sizes)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_nan_stays_in_its_group_or_in_the_padding(path, poison):
    rows, weights = np.ones((16, WIDTH), jnp.bfloat16), stepped_weights(3)
    weights[1] = rows[3:8] = rows[12:] = poison
    results = ragged_vjp(rows, weights, np.array([3, 5, 4]), rows)
    assert_rows_and_groups(results, [64] * 3 + [poison] * 5 + [192] * 4 + [0] * 4, [3, poison, 4])


@pytest.mark.parametrize(("rows", "k", "n", "groups"), [(70, 16, 24, 5), (9, 7, 3, 12)])
@settings(max_examples=40)
@given(data=st.data())
def test_any_sizes_match_the_oracle(path, rows, k, n, groups, data):
    lhs, cotangent = integers((rows, k), "bfloat16"), integers((rows, n), "bfloat16")
    rhs, sizes = integers((groups, k, n), "bfloat16"), data.draw(any_sizes(groups, rows))
    expected = value_and_gradients(lhs, rhs, sizes, cotangent)
    assert_all_exact(ragged_vjp(lhs, rhs, sizes, cotangent), expected)


@settings(max_examples=40)
@given(any_sizes(7, 33), st.integers(-4, 8) | st.sampled_from([INT32_MAX, -INT32_MAX - 1]))
def test_any_offset_matches_the_oracle(path, sizes, offset):
    lhs, cotangent = integers((33, 8), "float16"), integers((33, 16), "float16")
    rhs = integers((3, 8, 16), "float16")
    expected = value_and_gradients(lhs, rhs, sizes, cotangent, offset)
    assert_all_exact(ragged_vjp(lhs, rhs, sizes, cotangent, offset), expected)


def test_all_three_products_reach_the_handler(on_kernels, launched):
    lhs = integers((12, 8), "bfloat16")
    ragged_vjp(lhs, integers((2, 8, 8), "bfloat16"), np.array([5, 7]), lhs)
    assert len(launched.names) == 3
    assert launched.names_match("sm90_*_grouped_*")


@pytest.mark.parametrize("offset", [1, np.array([1], np.uint8), 2**40, np.int64(-(2**40))])
def test_an_offset_may_be_static_or_an_array_of_one(on_xla, offset):
    lhs, rhs, sizes = integers((6, 4), "float32"), integers((2, 4, 3), "float32"), np.ones(4, int)
    expected = rows_product(lhs, rhs, sizes, np.ravel(offset)[0])
    assert_exact(jaxgemm.ragged_dot(lhs, rhs, sizes, group_offset=offset), expected)


def test_sizes_of_any_integer_type_saturate(on_xla):
    lhs, rhs = integers((300, 4), "float32"), integers((3, 4, 3), "float32")

    def check(sizes):
        assert_exact(jaxgemm.ragged_dot(lhs, rhs, sizes), rows_product(lhs, rhs, sizes))

    check(np.array([2, -(2**32) + 5, 2**32 + 1], np.int64))
    check(jnp.array([2, 2**32 - 1, 1], jnp.uint32))
    check(jnp.array([100, 100, 90], jnp.int8))  # whose sum would wrap
    with jax.enable_x64(True):
        check(jnp.array([-(2**32) + 5, 2**32 + 1, 7], jnp.int64))


@pytest.mark.parametrize(
    ("rows", "k", "n", "groups"), [(0, 4, 4, 2), (4, 0, 4, 2), (4, 4, 0, 2), (4, 4, 4, 0)]
)
def test_empty_shapes_give_zeros_without_a_call(on_kernels, launched, rows, k, n, groups):
    lhs, cotangent = np.ones((rows, k), jnp.bfloat16), np.ones((rows, n), jnp.bfloat16)
    rhs, sizes = np.ones((groups, k, n), jnp.bfloat16), np.full(groups, 2)
    expected = (np.zeros((rows, n)), np.zeros((rows, k)), np.zeros((groups, k, n)))
    assert_all_exact(ragged_vjp(lhs, rhs, sizes, cotangent), expected)
    assert not launched.names


@pytest.mark.parametrize(
    ("lhs_type", "rhs_type", "result_type"),
    [
        ("float32", "float32", None),
        ("float32", "bfloat16", None),
        ("int8", "int8", "int32"),
        ("int8", "int8", None),
        ("uint8", "int8", "int32"),
        ("int32", "int32", None),
        ("bfloat16", "int8", None),
        ("int8", "float16", None),
        ("float8_e4m3fn", "float8_e5m2", "float32"),
    ],
)
def test_other_types_in_both_modes(path, lhs_type, rhs_type, result_type):
    lhs, sizes = (
        np.abs(f64(integers((20, 16), "int8"))).astype(jnp.dtype(lhs_type)),
        np.array([9, 8]),
    )
    rhs, other = integers((2, 16, 16), rhs_type), integers((20, 16), rhs_type, seed=1)
    result = jaxgemm.ragged_dot(lhs, rhs, sizes, preferred_element_type=result_type)
    assert_exact(result, rows_product(lhs, rhs, sizes))
    gradient = weight_gradient(lhs, other, sizes, preferred_element_type=result_type)
    assert_exact(gradient, depth_product(lhs, other, sizes))


def test_f64_and_complex_run_on_xla(on_kernels, launched):
    real, weights, sizes = f64(normal((9, 5), "float32")), np.ones((2, 5, 3)), np.array([4, 4])
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        for unit in (1 + 2**-40, 1j):
            result = jaxgemm.ragged_dot(real * unit, weights * unit, sizes)
            expected = rows_product(real, weights, sizes) * unit**2
            np.testing.assert_allclose(result, expected, rtol=1e-14)
    assert not launched.names


def test_a_weight_gradient_is_summed_in_f32_and_rounded_once(path):
    ones, sizes = np.ones((2056, 8), jnp.bfloat16), np.array([2049, *[1] * 7])
    gradient = functools.partial(weight_gradient, ones, ones, sizes)
    assert_exact(gradient(preferred_element_type="float32")[0], 2049)
    assert_exact(gradient()[0], 2049)


def test_an_offset_shifts_the_groups_of_the_contracting_mode(path):
    lhs, sizes = integers((10, 8), "bfloat16"), np.array([2, 5, 3])
    expected = depth_product(lhs, lhs, sizes, offset=1)
    assert_exact(weight_gradient(lhs, lhs, sizes, group_offset=1), expected)
