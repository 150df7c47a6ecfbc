"""Hypothesis strategies for products. Sizes that are multiples of 8 are aligned."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st

import jaxgemm
from tools.fuzz.oracles.arrays import integers

INT32_MAX = 2**31 - 1
HALF_TYPES = ["bfloat16", "float16"]
RESULT_TYPES = [*HALF_TYPES, "float32"]
SIZES = st.sampled_from([8, 16, 24, 40, 8, 16, 1, 3, 13])


@dataclasses.dataclass
class Gemm:
    """A call of `gemm` on whole numbers, so that f32 computes it exactly."""

    shapes: dict  # of the arguments that are arrays
    constants: dict
    transpose_a: bool
    transpose_b: bool
    dtype: str
    c_dtype: str
    out_dtype: str
    activation: str | None

    def arguments(self, seed=0, shapes=None):
        dtypes = {"a": self.dtype, "b": self.dtype, "c": self.c_dtype, "bias": self.c_dtype}
        return {
            name: integers(shape, dtypes.get(name, "float32"), seed=8 * seed + index)
            for index, (name, shape) in enumerate((shapes or self.shapes).items())
        }

    def ours(self, arguments):
        return jaxgemm.gemm(
            **arguments,
            **self.constants,
            activation=self.activation,
            transpose_a=self.transpose_a,
            transpose_b=self.transpose_b,
            out_dtype=self.out_dtype,
        )

    def formula(self, arguments):
        given = {"alpha": 1, "beta": 1, "c": 0, "bias": 0, **self.constants, **arguments}
        a, b = given["a"], given["b"]
        a = a.mT if self.transpose_a and a.ndim > 1 else a
        b = b.mT if self.transpose_b and b.ndim > 1 else b
        total = given["alpha"] * jnp.matmul(a, b) + given["beta"] * given["c"] + given["bias"]
        return jax.nn.relu(total) if self.activation else total


def _broadcastable(draw, shape):
    kept = shape[draw(st.integers(0, len(shape))) :]
    return tuple(draw(st.sampled_from([size, size, 1])) for size in kept)


@st.composite
def gemms(draw, out_dtypes=RESULT_TYPES):
    m, n, k = draw(SIZES), draw(SIZES), draw(SIZES)
    batch = tuple(draw(st.lists(st.integers(2, 3), max_size=2)))
    transpose_a, transpose_b = draw(st.booleans()), draw(st.booleans())
    vectors = draw(st.sampled_from(["", "", "", "", "a", "b", "ab"]))
    a = (*_broadcastable(draw, batch), *((k, m) if transpose_a else (m, k)))
    b = (*_broadcastable(draw, batch), *((n, k) if transpose_b else (k, n)))
    shapes = {"a": (k,) if "a" in vectors else a, "b": (k,) if "b" in vectors else b}
    result = jnp.broadcast_shapes(shapes["a"][:-2], shapes["b"][:-2])
    result += (() if "a" in vectors else (m,)) + (() if "b" in vectors else (n,))

    constants = {}
    if draw(st.booleans()):
        shapes["c"] = _broadcastable(draw, result)
    for name in ["alpha", "beta"] if "c" in shapes else ["alpha"]:
        value = draw(st.sampled_from(["traced", None, 0.5, -2]))
        if value == "traced":
            shapes[name] = ()
        elif value is not None:
            constants[name] = value
    if draw(st.booleans()):
        shapes["bias"] = _broadcastable(draw, result)
    activation = draw(st.sampled_from([None, "relu"]))  # the others are not exact
    dtype = draw(st.sampled_from(HALF_TYPES))
    c_dtype = draw(st.sampled_from(RESULT_TYPES))
    out_dtype = draw(st.sampled_from(out_dtypes)) or dtype
    return Gemm(shapes, constants, transpose_a, transpose_b, dtype, c_dtype, out_dtype, activation)


@st.composite
def dot_generals(draw):
    """Two shapes and dimension numbers: up to two axes of each kind, in any order."""
    size = st.sampled_from([8, 8, 2, 3, 1])
    batch, contracted, a_free, b_free = (
        [(kind, index) for index in range(draw(st.integers(0, 2)))] for kind in "bkmn"
    )
    sizes = {axis: draw(size) for axis in batch + contracted + a_free + b_free}
    sizes |= {axis: min(sizes[axis], 3) for axis in batch}
    a = draw(st.permutations(batch + contracted + a_free))
    b = draw(st.permutations(batch + contracted + b_free))
    dimension_numbers = tuple(
        tuple(tuple(operand.index(axis) for axis in axes) for operand in (a, b))
        for axes in (contracted, batch)
    )
    return tuple(sizes[x] for x in a), tuple(sizes[x] for x in b), dimension_numbers


@st.composite
def any_sizes(draw, groups, rows):
    """Even or lopsided, with empty groups, and sometimes too few rows, too many or nonsense."""
    cuts = sorted(draw(st.lists(st.integers(0, rows), min_size=groups, max_size=groups)))
    if draw(st.booleans()):
        cuts[-1] = rows
    sizes = np.diff([0, *cuts]).astype(np.int32)
    odd = st.sampled_from([0, 0, 1, -1, -INT32_MAX - 1, rows, INT32_MAX])
    for group in draw(st.lists(st.integers(0, groups - 1), max_size=2)):
        sizes[group] = draw(odd)
    return sizes
