"""Reshaping a `QuantizedArray` is exact, or raises."""

import math

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.quantized_samples import assert_same_values, sample, samples, values_of


@st.composite
def nearby_shapes(draw, shape):
    """`shape` after a few splits and merges."""
    shape = list(shape)
    for _ in range(draw(st.integers(1, 3))):
        axis, count = draw(st.integers(0, len(shape) - 1)), draw(st.integers(1, 2))
        size = math.prod(shape[axis : axis + count])
        outer = draw(st.sampled_from([n for n in (0, 1, 2, 3, 4, 16) if n == 0 or size % n == 0]))
        shape[axis : axis + count] = [outer, size // outer] if outer else [size]
    return tuple(shape)


@settings(max_examples=200)
@given(st.data())
def test_any_reshape_is_exact_or_raises(data):
    q = data.draw(samples(lengths=(1, 2, 3, 24, 32, 64)))
    shape = data.draw(nearby_shapes(q.shape))
    try:
        got = q.reshape(shape)
    except ValueError as error:
        assert "Reshape before quantizing" in str(error)
    else:
        assert_same_values(got, values_of(q).reshape(shape))


@pytest.mark.parametrize(
    ("shape", "block", "new_shape", "new_block"),
    [
        ((256, 64), (128, 1), (256, 4, 16), (128, 1, 1)),
        ((256, 8), (128, 1), (4, 64, 8), (2, None, 1)),
        ((256, 8), (32, 1), (2, 128, 8), (32, 1)),
        ((384, 8), (128, 1), (4, 96, 8), (32, 1)),
        ((8, 256), (1, 128), (2, 4, 256), (128,)),
        ((4, 64, 8), (None, 1), (256, 8), (64, 1)),
        ((4, 6, 8), (None, None, 1), (24, 8), (None, 1)),
        ((6, 64), (1, 32), (12, 32), (32,)),
        ((7, 9), (None, None), (3, 21), (None, None)),
    ],
)
def test_heads_and_experts_split_and_merge(shape, block, new_shape, new_block):
    q = sample(shape, block, zero_point=True)
    got = jax.jit(lambda q: q.reshape(-1, *new_shape[1:]))(q)
    assert got.block == new_block
    assert_same_values(got, values_of(q).reshape(new_shape))


def test_whole_runs_are_not_unpacked():
    q = sample((4, 256, 8), (128, 1), order_shape=(4, 256))
    for got in (q.reshape(2, 2, 256, 2, 4), q.reshape(1, 4, 256, 8, 1)):
        assert all(map(np.shares_memory, jax.tree.leaves(got), jax.tree.leaves(q)))


def test_new_leading_axes_can_be_scanned():
    q = sample((4, 6, 32), (1, 16), order_shape=(4, 32))
    assert jax.tree.structure(q.reshape(1, 2, 2, 6, 32)) == jax.tree.structure(q)


@pytest.mark.parametrize(
    ("q", "shape", "error", "message"),
    [
        (sample((64, 8), (32, 1)), (8, 64), ValueError, "no longer be neighbours.*dequantize"),
        (sample((96, 8), (32, 1)), (4, 24, 8), ValueError, "rows of 24 would cut its blocks of 32"),
        (sample((2, 40, 8), (32, 1)), (80, 8), ValueError, "a short block ends each row of 40"),
        (sample((64, 8), (32, 1), order_shape=(64,)), (2, 32, 8), ValueError, "its order"),
        (sample((64, 8), (32, 1)), (64, 9), ValueError, "does not hold the 512 elements"),
        (sample((64, 8), (32, 1)), (-1, -1), ValueError, "At most one length can be -1"),
        (sample((64, 8), (32, 1)), (64.0, 8), TypeError, "sequence of ints"),
    ],
)
def test_reshapes_that_raise(q, shape, error, message):
    with pytest.raises(error, match=message):
        q.reshape(shape)
