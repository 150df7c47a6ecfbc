"""Seeded `QuantizedArray`s with NumPy leaves, and their values worked out without the library."""

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st

from jaxgemm import QuantizedArray

INTEGER_CODES = ["int8", "uint8", "int4", "uint4"]
FLOAT_CODES = ["float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"]
CODES = INTEGER_CODES + FLOAT_CODES


def every_code(code_type):
    bits = 4 if code_type in ("int4", "uint4", "float4_e2m1fn") else 8
    return np.arange(2**bits, dtype=np.uint8).view(jnp.dtype(code_type))


def full_block(block, rank):
    return (1,) * (rank - len(block)) + tuple(block)


def sample(shape, block, code_type="int4", *, zero_point=False, order_shape=None, seed=0):
    rng = np.random.default_rng([seed, *shape])
    codes = every_code(code_type)
    codes = codes[np.isfinite(codes.astype(np.float32))]
    sizes = zip(shape, full_block(block, len(shape)), strict=True)
    counts = [1 if size is None else -(-length // size) for length, size in sizes]
    return QuantizedArray(
        np.asarray(codes[rng.integers(len(codes), size=shape)]),
        np.asarray(rng.integers(1, 256, counts) / 64, np.float32),
        np.asarray(rng.integers(-8, 8, counts), np.int8) if zero_point else None,
        block=block,
        order=None if order_shape is None else rng.random(order_shape).argsort(),
    )


def values_of(q):
    """In f32. It reads the public views, and the storage only for the axes of an order."""
    storage = q._storage()
    q = jax.tree.map(np.asarray, q)
    sizes = zip(q.shape, full_block(q.block, q.ndim), strict=True)
    blocks = np.ix_(*(np.arange(length) // (size or length) for length, size in sizes))
    zero_point = 0 if q.zero_point is None else q.zero_point.astype(np.float32)[blocks]
    values = (q.qvalue.astype(np.float32) - zero_point) * q.scale.astype(np.float32)[blocks]
    if q.order is None:
        return values
    stored = values.transpose(np.argsort(storage.axes))
    result = np.empty_like(stored)
    for index in np.ndindex(q.order.shape[:-1]):
        between = (slice(None),) * (storage.order_axis - len(index))
        result[index][(*between, q.order[index])] = stored[index]
    return result.transpose(storage.axes)


def assert_same_values(got, expected):
    got = values_of(got) if isinstance(got, QuantizedArray) else np.asarray(got, np.float32)
    np.testing.assert_array_equal(got, np.asarray(expected, np.float32), strict=True)


@st.composite
def samples(draw, lengths=(1, 2, 3, 16, 24, 32, 37), orders=True):
    """Any rank, block and stored axis order, with short runs and blocks."""
    shape = tuple(draw(st.lists(st.sampled_from(lengths), min_size=1, max_size=3)))
    block = tuple(draw(st.sampled_from([1, 1, None, 2, 8, 16, 32])) for _ in shape)
    code_type, zero_point = draw(st.sampled_from(CODES)), draw(st.booleans())
    order_shape = None
    groups = [axis for axis, size in enumerate(block) if size not in (1, None)]
    if orders and len(groups) == 1 and draw(st.booleans()):
        order_shape = (*shape[: draw(st.integers(0, groups[0]))], shape[groups[0]])
    q = sample(shape, block, code_type, zero_point=zero_point, order_shape=order_shape)
    return q.transpose(draw(st.permutations(range(len(shape)))))
