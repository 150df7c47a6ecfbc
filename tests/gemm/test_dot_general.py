"""`dot_general` against the `jax.lax` function that it replaces."""

import functools
import inspect
import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from support import assert_all_exact, assert_exact, f64, in_float64, integers
from support.problems import HALF_TYPES, RESULT_TYPES, dot_generals
from support.programs import spec

import jaxgemm

MATMUL = (((1,), (0,)), ((), ()))
TYPES = ["bool", "int8", "uint8", "int32", "float8_e4m3fn", *RESULT_TYPES, "complex64"]


@settings(max_examples=40)
@given(
    problem=dot_generals(),
    dtype=st.sampled_from(HALF_TYPES),
    preferred=st.sampled_from([None, *RESULT_TYPES]),
)
def test_any_dimension_numbers(path, problem, dtype, preferred):
    a_shape, b_shape, numbers = problem
    a, b = integers(a_shape, dtype), integers(b_shape, dtype, seed=1)
    result = jaxgemm.dot_general(a, b, numbers, preferred_element_type=preferred)
    assert result.dtype == (preferred or dtype)
    assert_exact(result, in_float64(lambda a, b: lax.dot_general(a, b, numbers), a, b))


@given(problem=dot_generals(), dtype=st.sampled_from(HALF_TYPES))
def test_gradients_for_any_dimension_numbers(on_kernels, launched, problem, dtype):
    a_shape, b_shape, numbers = problem
    a, b = integers(a_shape, dtype), integers(b_shape, dtype, seed=1)
    shape = jax.eval_shape(lambda: lax.dot_general(a, b, numbers)).shape

    def pullback(dot, a, b, cotangent):
        return jax.vjp(lambda a, b: dot(a, b, numbers), a, b)[1](cotangent)

    arguments = a, b, integers(shape, dtype, seed=2)
    launched.clear()
    gradients = jax.jit(functools.partial(pullback, jaxgemm.dot_general))(*arguments)
    assert len(launched.names) == 2
    assert_all_exact(
        gradients, in_float64(functools.partial(pullback, lax.dot_general), *arguments)
    )


def test_signature_starts_with_that_of_lax():
    def parameters(fn):
        return [(p.name, p.kind, p.default) for p in inspect.signature(fn).parameters.values()]

    theirs = parameters(lax.dot_general)
    assert parameters(jaxgemm.dot_general)[: len(theirs)] == theirs


def _outcome(dot, *args, **kwargs):
    try:
        return jax.make_jaxpr(lambda a, b: dot(a, b, *args[2:], **kwargs))(*args[:2]).out_avals
    except (TypeError, ValueError, DeprecationWarning) as error:
        return type(error), str(error)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("preferred", [None, "float32", "bfloat16", "int8", "int32"])
def test_result_type_or_error_for_every_pair_of_types(preferred):
    for a_type, b_type in itertools.product(TYPES, repeat=2):
        args = spec((2, 3), a_type), spec((3, 4), b_type), MATMUL, None, preferred
        assert _outcome(jaxgemm.dot_general, *args) == _outcome(lax.dot_general, *args)


@pytest.mark.parametrize(
    ("a_type", "b_type", "preferred"),
    [
        ("float32", "float32", None),
        ("float32", "float32", "bfloat16"),
        ("bfloat16", "float16", None),
        ("bfloat16", "float32", None),
        ("int8", "int8", None),
        ("int8", "int8", "int32"),
        ("int8", "bfloat16", None),
        ("int32", "int32", "float32"),
        ("bool", "bool", None),
    ],
)
def test_types_without_a_kernel_give_the_values_of_lax(on_xla, a_type, b_type, preferred):
    a, b = integers((5, 40), a_type, bound=9), integers((40, 7), b_type, bound=9)
    ours, theirs = (
        dot(a, b, MATMUL, None, preferred) for dot in (jaxgemm.dot_general, lax.dot_general)
    )
    assert ours.dtype == theirs.dtype
    np.testing.assert_array_equal(f64(ours), f64(theirs))


@pytest.mark.parametrize(
    ("a_type", "b_type"), [("float32", "complex64"), ("int8", "bfloat16"), ("float32", "bfloat16")]
)
def test_gradients_of_unlike_types_are_those_of_lax(on_xla, a_type, b_type):
    a, b = integers((5, 8), a_type), integers((8, 7), b_type)
    b = b * (1 + 2j) if b_type == "complex64" else b

    def gradients(dot):
        loss = lambda a, b: (dot(a, b, MATMUL) * 1.5).sum().real  # noqa: E731
        return jax.grad(loss, (0, 1), allow_int=True)(a, b)

    for ours, theirs in zip(
        gradients(jaxgemm.dot_general), gradients(lax.dot_general), strict=True
    ):
        assert ours.dtype == theirs.dtype
        assert ours.dtype == jax.dtypes.float0 or (ours == theirs).all()


@pytest.mark.parametrize(
    "arguments",
    [
        ((((0,), (0,)), ((), ())),),
        ((((2,), (0,)), ((), ())),),
        ((((-1,), (0,)), ((), ())),),
        ((((1, 1), (0, 0)), ((), ())),),
        ((((1,), (0,)), ((0,), ())),),
        ((((1,), (0,)), ((1,), (0,))),),
        (MATMUL, "sloppy"),
        (MATMUL, None, "no such type"),
    ],
)
def test_bad_arguments_raise_the_error_of_lax(arguments):
    a, b = jnp.ones((2, 3), "bfloat16"), jnp.ones((3, 4), "bfloat16")
    with pytest.raises((TypeError, ValueError)) as theirs:
        lax.dot_general(a, b, *arguments)
    with pytest.raises(theirs.type, match=re.escape(str(theirs.value))):
        jaxgemm.dot_general(a, b, *arguments)


@pytest.mark.parametrize(
    "numbers", [[[[1], [0]], [[], []]], ((1, 0), ((), ())), ((np.array([1]), range(1)), ((), ()))]
)
def test_dimension_numbers_in_any_container(path, numbers):
    a, b = integers((8, 16), "bfloat16"), integers((16, 8), "bfloat16")
    result = jaxgemm.dot_general(np.asarray(a), b, numbers, ["high", "high"])
    assert_exact(result, f64(a) @ f64(b))


def test_python_scalars_stay_weakly_typed(on_xla):
    numbers = (((), ()), ((), ()))
    ours, theirs = jaxgemm.dot_general(2.0, 3.0, numbers), lax.dot_general(2.0, 3.0, numbers)
    assert (ours.item(), jax.typeof(ours)) == (6, jax.typeof(theirs))


def test_serves_as_the_product_of_einsum(on_kernels, launched):
    q, k = integers((2, 16, 4, 8), "bfloat16"), integers((2, 24, 4, 8), "bfloat16")
    result = jnp.einsum("bqhd,bkhd->bhqk", q, k, _dot_general=jaxgemm.dot_general)
    assert_exact(result, np.einsum("bqhd,bkhd->bhqk", f64(q), f64(k)))
    assert launched.names_match("sm90_*")


def test_a_result_whose_minor_axis_is_a_batch_is_transposed_afterwards(on_kernels, launched):
    a, b = integers((64, 32, 3), "bfloat16"), integers((3, 32, 48), "bfloat16")
    cotangent = integers((3, 64, 48), "bfloat16")

    def pullback(a, b, cotangent):
        numbers = (((1,), (1,)), ((2,), (0,)))
        return jax.vjp(lambda a: jaxgemm.dot_general(a, b, numbers), a)[1](cotangent)[0]

    assert "transposes the result" in jaxgemm.explain(pullback, a, b, cotangent)[-1].reason
    gradient = jax.jit(pullback)(a, b, cotangent)
    assert_exact(gradient, np.einsum("bmn,bkn->mkb", f64(cotangent), f64(b)))
    assert launched.names_match("sm90_*")


def test_a_minor_batch_axis_reaches_the_tensor_cores_by_a_transpose(on_kernels, launched):
    a, b = integers((64, 32, 3), "bfloat16"), integers((32, 48, 3), "bfloat16")
    result = jaxgemm.dot_general(a, b, (((1,), (0,)), ((2,), (2,))))
    assert_exact(result, np.einsum("mkb,knb->bmn", f64(a), f64(b)))
    assert launched.names_match("sm90_*")
