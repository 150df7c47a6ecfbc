"""Indexing a `QuantizedArray` gives the values that NumPy's indexing would."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.quantized_samples import assert_same_values, sample, samples, values_of


@st.composite
def keys(draw, shape):
    def entry(length, may_be_array):
        index = st.integers(-length, length - 1)
        bound = st.none() | st.sampled_from([0, 8, 16, 32]) | index
        kinds = [index, st.builds(slice, bound, bound, st.sampled_from([None, None, 2, -1]))]
        if may_be_array:
            arrays = st.lists(index, min_size=4, max_size=4).map(np.array)
            kinds += [arrays, arrays.map(lambda x: x.reshape(2, 2))]
        return draw(st.one_of(kinds))

    array_axis = draw(st.integers(0, len(shape)))
    key = [entry(length, axis == array_axis) for axis, length in enumerate(shape)]
    if draw(st.booleans()):
        start = draw(st.integers(0, len(key)))
        key[start : start + draw(st.integers(0, 2))] = [...]
    if draw(st.booleans()):
        key.insert(draw(st.integers(0, len(key))), None)
    return tuple(key)


@settings(max_examples=200)
@given(st.data())
def test_any_index_is_exact(data):
    q = data.draw(samples())
    key = data.draw(keys(q.shape))
    expected = values_of(q)[key]
    try:
        got = q[key]
    except IndexError as error:
        assert "an order for each" in str(error) and q.order.ndim > 1
    except ValueError as error:
        assert "need an axis" in str(error) and expected.ndim == 0
    else:
        assert_same_values(got, expected)
        if got.order is None and got.ndim > 1:
            assert got._storage().packed_axis != got.ndim - 1


@pytest.mark.parametrize(
    "q",
    [
        sample((37, 32), (1, 16), zero_point=True),
        sample((37, 8), (16, 1), "float4_e2m1fn"),
        sample((37, 8), (16, 4), "float8_e4m3fn"),
        sample((37, 8), (16, 1), order_shape=(37,)),
        sample((37, 16, 2), (8, 1), order_shape=(37, 16)),
    ],
)
def test_traced_rows_are_clamped_as_in_jax(q):
    rows = np.array([[0, 9, 36], [-1, 17, 99]], np.int8)
    got = jax.jit(lambda q, rows: (q[rows], q[rows[0, 1]], q[3:20]))(q, rows)
    for selected, key in zip(got, (rows.clip(None, 36), 9, slice(3, 20)), strict=True):
        assert_same_values(selected, values_of(q)[key])


def test_numpy_leaves_take_jax_indices():
    q = sample((37, 8), (16, 1), order_shape=(37,))
    assert_same_values(q[jnp.array([5, 30])], values_of(q)[[5, 30]])


def test_layers_and_aligned_slices_keep_the_layout_and_unpack_nothing():
    q = sample((3, 128, 8), (32, 1), zero_point=True)
    for key in (1, slice(1, 3), (0, slice(32, 96)), (..., slice(3, 5)), None):
        assert jax.tree.structure(q[key]) == jax.tree.structure(q)
        assert all(map(np.shares_memory, jax.tree.leaves(q[key]), jax.tree.leaves(q)))


def test_an_unaligned_slice_refines_the_blocks():
    assert sample((512, 2), (128, 1))[64:].block == (64, 1)


def test_iteration_gives_the_layers():
    q = sample((3, 16, 2), (8, 1))
    assert_same_values(np.stack([values_of(layer) for layer in q]), values_of(q))


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (3, "Index 3 is out of bounds for axis 0, of length 3"),
        ((0, [1, -17]), "Index -17 is out of bounds for axis 1"),
        ((0, 0, 0, 0), "Got 4 indices"),
        ((..., 0, ...), r"one \.\.\."),
        (([0], [0]), "at most one array"),
        (np.ones(3, bool), "got bool.*dequantize"),
        (True, "got bool"),
        (1.5, "got float"),
        ((slice(None), slice(8)), "an order for each"),
    ],
)
def test_bad_indices(key, message):
    with pytest.raises(IndexError, match=message):
        sample((3, 16, 2), (8, 1), order_shape=(3, 16))[key]
