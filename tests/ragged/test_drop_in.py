"""The signatures, result types, errors and dimension numbers of the `jax.lax` functions."""

import inspect
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from support import assert_all_exact, assert_exact, integers
from support.programs import spec

import jaxgemm

Numbers = lax.RaggedDotDimensionNumbers
BASIC = Numbers((((1,), (1,)), ((), ())), (0,), (0,))
BATCH_MODE = Numbers((((2,), (1,)), ((0,), (0,))), (0,), ())
SIZES = spec((2,), "int32")


@pytest.mark.parametrize("name", ["ragged_dot", "ragged_dot_general"])
def test_the_signature_starts_with_that_of_lax(name):
    ours, theirs = (
        [(x.name, x.kind, x.default) for x in inspect.signature(fn).parameters.values()]
        for fn in (getattr(jaxgemm, name), getattr(lax, name))
    )
    assert ours[: len(theirs)] == theirs


@pytest.mark.parametrize("preferred", [None, "float32"])
def test_the_result_type_is_that_of_lax(preferred):
    types = ["bfloat16", "float16", "float32", "int8", "float8_e4m3fn"]
    for lhs, rhs in [(spec((4, 3), x), spec((2, 3, 5), y)) for x in types for y in types]:
        ours, theirs = (
            jax.eval_shape(lambda *xs, fn=fn: fn(*xs, None, preferred), lhs, rhs, SIZES)
            for fn in (jaxgemm.ragged_dot, lax.ragged_dot)
        )
        assert ours == theirs


@pytest.mark.parametrize(
    ("rhs", "sizes", "numbers", "extra"),
    [
        ((3, 3, 5), SIZES, BASIC, {}),
        ((2, 4, 5), SIZES, BASIC, {}),
        ((2, 3, 5), spec((2,), "float32"), BASIC, {}),
        ((2, 3, 5), spec((), "int32"), BASIC, {}),
        ((2, 3, 5), spec((4, 2), "int32"), BASIC, {}),
        ((2, 3, 5), SIZES, Numbers(BASIC.dot_dimension_numbers, (0, 1), (0,)), {}),
        ((2, 3, 5), SIZES, Numbers(BASIC.dot_dimension_numbers, (0,), (1,)), {}),
        ((2, 3, 5), SIZES, Numbers(BASIC.dot_dimension_numbers, (1,), (0,)), {}),
        ((2, 3, 5), SIZES, BASIC, {"precision": "sloppy"}),
        ((2, 3, 5), SIZES, BASIC, {"preferred_element_type": "wide"}),
    ],
)
def test_errors_are_those_of_lax(rhs, sizes, numbers, extra):
    def trace(fn):
        jax.eval_shape(lambda *xs: fn(*xs, numbers, **extra), spec((4, 3)), spec(rhs), sizes)

    with pytest.raises((TypeError, ValueError)) as theirs:
        trace(lax.ragged_dot_general)
    with pytest.raises(theirs.type, match=re.escape(str(theirs.value).splitlines()[0])):
        trace(jaxgemm.ragged_dot_general)


@pytest.mark.parametrize(
    ("offset", "message"), [(1.0, "an integer, got float32"), (np.arange(2), r"got shape \(2,\)")]
)
def test_a_bad_offset_is_named(offset, message):
    with pytest.raises(TypeError, match=f"group_offset must be .*{message}"):
        jaxgemm.ragged_dot(np.ones((4, 3)), np.ones((2, 3, 5)), np.arange(4), group_offset=offset)


def test_an_error_of_lax_also_says_what_came_and_what_would_do():
    note = r"rhs is bfloat16\[2, 3, 5\], group_sizes is int32\[3\].*\[G, K, N\] and \[G\]"
    with pytest.raises(TypeError, match=note):
        jax.eval_shape(jaxgemm.ragged_dot, spec((4, 3)), spec((2, 3, 5)), spec((3,), "int32"))


def test_a_list_of_sizes_is_refused_by_name():
    with pytest.raises(TypeError, match="group_sizes must be a JAX or NumPy array"):
        jaxgemm.ragged_dot(np.ones((4, 3)), np.ones((2, 3, 5)), [2, 2])


def test_dot_dimension_numbers_are_not_ragged_ones():
    with pytest.raises(TypeError, match=r"must be a jax\.lax\.RaggedDotDimensionNumbers"):
        jaxgemm.ragged_dot_general(1, 1, np.arange(2), BASIC.dot_dimension_numbers)


def test_the_batch_mode_ignores_the_sizes_as_lax_does(path):
    lhs, rhs = integers((4, 3, 8), "float32"), integers((4, 8, 5), "float32")
    arguments = (lhs, rhs, np.array([1, 1]), BATCH_MODE)
    assert_exact(jaxgemm.ragged_dot_general(*arguments), lax.ragged_dot_general(*arguments))
    with pytest.raises(NotImplementedError, match="group_offset has no meaning"):
        jaxgemm.ragged_dot_general(*arguments, group_offset=0)


@pytest.mark.skipif(
    "reduction_order" not in inspect.signature(lax.ragged_dot).parameters, reason="needs jax 0.12.2"
)
def test_a_reduction_order_is_left_to_lax():
    with pytest.raises(Exception) as theirs:
        lax.ragged_dot(jnp.ones((4, 3)), jnp.ones((2, 3, 5)), jnp.arange(2), reduction_order="?")
    with pytest.raises(theirs.type, match=re.escape(str(theirs.value).splitlines()[0])):
        jaxgemm.ragged_dot(np.ones((4, 3)), np.ones((2, 3, 5)), np.arange(2), reduction_order="?")


LENGTHS = {"r": 7, "g": 3, "b": 2, "c": 3, "m": 2, "x": 4, "k": 4, "j": 2, "n": 5, "o": 2}


@st.composite
def ragged_einsums(draw):
    """The axes of lhs, rhs, the sizes and the result, by letter, and the dimension numbers."""

    def some(letters):
        return letters[: draw(st.integers(0, len(letters)))]

    def shuffled(letters):
        return "".join(draw(st.permutations(letters)))

    by_rows, batch = draw(st.booleans()), some("bc")
    contracted = shuffled(some("kj") + ("" if by_rows else "r"))
    lhs = shuffled(batch + contracted + some("mx") + ("r" if by_rows else ""))
    rhs = shuffled(batch + contracted + some("no") + ("g" if by_rows else ""))
    free = "".join(x for x in lhs if x not in rhs)
    result = batch + free + "".join(x for x in rhs if x not in lhs + "g")
    outer = batch + (free if by_rows else contracted).split("r")[0]
    dot = [[[side.index(x) for x in axes] for side in (lhs, rhs)] for axes in (contracted, batch)]
    numbers = Numbers(dot, [lhs.index("r")], [rhs.index("g")] if by_rows else [])
    sizes = draw(st.sampled_from([outer + "g", "g"]))
    return lhs, rhs, sizes, result if by_rows else "g" + result, numbers


@settings(max_examples=24)
@given(ragged_einsums())
def test_any_dimension_numbers_in_value_and_gradient(on_kernels, einsum):
    *axes, numbers = einsum
    lhs, rhs, sizes, cotangent = (
        np.asarray(integers([LENGTHS[x] for x in letters], "float32", seed))
        for seed, letters in enumerate(axes)
    )
    sizes = np.abs(sizes).astype(np.int32)
    ends, row = sizes.cumsum(-1)[..., None], np.arange(LENGTHS["r"])
    mask = (ends - sizes[..., None] <= row) & (row < ends)

    def masked(first, second, result):
        arrays = {0: lhs, 1: rhs, 3: cotangent}
        subscripts = f"{axes[first]},{axes[second]},{axes[2]}r->{axes[result]}"
        return np.einsum(subscripts, arrays[first], arrays[second], mask)

    def ours(lhs, rhs, sizes):
        result, backward = jax.vjp(
            lambda *xs: jaxgemm.ragged_dot_general(*xs, sizes, numbers), lhs, rhs
        )
        return result, *backward(cotangent)

    expected = masked(0, 1, 3), masked(3, 1, 0), masked(0, 3, 1)
    assert_all_exact(jax.jit(ours)(lhs, rhs, sizes), expected)
    theirs = jax.eval_shape(lambda *xs: lax.ragged_dot_general(*xs, numbers), lhs, rhs, sizes)
    assert theirs.shape == expected[0].shape
