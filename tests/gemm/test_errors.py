"""Bad arguments fail while tracing, with a message that names the argument and what would do."""

import functools

import jax
import jax.numpy as jnp
import pytest
from support.programs import spec

import jaxgemm

A, B = spec((4, 8)), spec((8, 6))
INT8 = {"a": spec((4, 8), "int8"), "b": spec((8, 6), "int8")}
EXACT_GELU = functools.partial(jax.nn.gelu, approximate=False)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"b": spec((7, 6))}, ValueError, r"a has shape \(4, 8\).*K=8.*\(7, 6\).*K=7"),
        ({"transpose_a": True}, ValueError, r"transpose_a=True, so K=4.*K=8"),
        ({"b": spec((1, 6))}, ValueError, r"K=8.*K=1"),
        ({"a": spec((2, 4, 8)), "b": spec((3, 8, 6))}, ValueError, r"\(2,\) and \(3,\) must agree"),
        ({"a": spec(())}, ValueError, "a is a scalar.*use alpha"),
        ({"c": spec((6, 4))}, ValueError, r"c has shape \(6, 4\).*result's \(4, 6\)"),
        ({"c": spec((2, 4, 6))}, ValueError, r"c has shape \(2, 4, 6\)"),
        ({"beta": 0.5}, ValueError, "beta=0.5 scales c, but c is None"),
        ({"beta": spec(())}, ValueError, "but c is None"),
        ({"alpha": spec((6,))}, ValueError, r"alpha must be a scalar, got shape \(6,\).*vmap"),
        ({"c": spec((6,)), "beta": spec((1,))}, ValueError, "beta must be a scalar"),
        ({"alpha": "2"}, TypeError, "alpha must be .* got str"),
        ({"alpha": None}, TypeError, "alpha must be .* got NoneType"),
        ({"alpha": 1j}, TypeError, "alpha is 1j.*out_dtype=jnp.complex64"),
        ({**INT8, "alpha": 0.5}, TypeError, "alpha is 0.5.*int32.*out_dtype=jnp.float32"),
        ({**INT8, "c": spec((6,))}, TypeError, "c has dtype bfloat16.*int32"),
        ({"c": spec((6,), "complex64")}, TypeError, "c has dtype complex64"),
        ({"bias": spec((4,))}, ValueError, r"bias has shape \(4,\).*result's \(4, 6\)"),
        ({"bias": [0.0] * 6}, TypeError, "bias must be .* got list"),
        ({"bias": spec((6,), "bool")}, TypeError, "bias has dtype bool"),
        ({**INT8, "bias": spec((6,))}, TypeError, "bias has dtype bfloat16.*int32"),
        ({"activation": "elu"}, ValueError, "one of 'relu', .*'sigmoid', got 'elu'"),
        ({"activation": True}, TypeError, "activation must be one of .* got True"),
        ({"activation": jax.nn.gelu}, TypeError, "function gelu. Pass activation='gelu'"),
        ({"activation": jax.nn.relu}, TypeError, "Pass activation='relu'"),
        ({"activation": jax.nn.swish}, TypeError, "Pass activation='silu'"),
        ({"activation": EXACT_GELU}, TypeError, "Pass activation='gelu_exact'"),
        ({"activation": jnp.sin}, TypeError, "function sin. Apply it to the result"),
        ({**INT8, "activation": "silu"}, TypeError, "'silu' needs .* int32.*out_dtype=jnp.float32"),
        ({"activation": "relu", "out_dtype": "complex64"}, TypeError, "takes real values"),
        ({"a": [[1.0] * 8]}, TypeError, "a must be .* got list.*jnp.asarray"),
        ({"b": spec((8, 6), "bool")}, TypeError, "b has dtype bool.*astype"),
        ({"out_dtype": "int32"}, TypeError, "out_dtype=int32 cannot hold .* bfloat16"),
        ({"out_dtype": "bf16"}, TypeError, "out_dtype must be a type .* got 'bf16'"),
        ({"transpose_b": "T"}, TypeError, "transpose_b must be True or False, got 'T'"),
        ({"transpose_b": spec((), "bool")}, TypeError, "transpose_b .* static_argnames"),
        (
            {"a": spec((4, 8), "complex64"), "b": spec((8, 6), "float8_e4m3fn")},
            ValueError,
            "complex64 by float8_e4m3fn has no default result type.*out_dtype",
        ),
        ({"precision": "sloppy"}, ValueError, "Precision argument must be one of"),
        ({"out_sharding": "x"}, TypeError, "out_sharding must be .* got 'x'"),
        ({"out_sharding": jax.P(None, None, None)}, ValueError, "3 entries.*at most 2"),
        ({"a": spec((2**31, 8))}, ValueError, r"a has shape \(2147483648, 8\).*2\^31 - 1"),
    ],
)
def test_gemm_refuses(arguments, error, message):
    with pytest.raises(error, match=message):
        trace(jaxgemm.gemm, {"a": A, "b": B, **arguments})


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"w_up": spec((8, 7))}, ValueError, r"w_gate has shape \(8, 6\).*w_up .* \(8, 7\)"),
        ({"x": spec((4, 7))}, ValueError, r"x has shape \(4, 7\), so K=7.*w_gate .* K=8"),
        ({"x": spec(())}, ValueError, "x is a scalar"),
        ({"w_up": None}, TypeError, "w_up must be .* got NoneType"),
        ({"w_up": spec((8, 6), "bool")}, TypeError, "w_up has dtype bool"),
        ({"activation": None}, TypeError, "activation must be one of .* got None"),
        ({"activation": jax.nn.silu}, TypeError, "Pass activation='silu'"),
        ({"x": spec((4, 8), "complex64")}, TypeError, "takes real values"),
        ({"x": INT8["a"], "w_gate": INT8["b"], "w_up": INT8["b"]}, TypeError, "int32.*x.astype"),
    ],
)
def test_gated_gemm_refuses(arguments, error, message):
    with pytest.raises(error, match=message):
        trace(jaxgemm.gated_gemm, {"x": A, "w_gate": B, "w_up": B, **arguments})


def trace(fn, arguments):
    arrays = {name: x for name, x in arguments.items() if isinstance(x, jax.ShapeDtypeStruct)}
    jax.eval_shape(lambda arrays: fn(**{**arguments, **arrays}), arrays)


def test_the_largest_dimension_is_accepted():
    assert jax.eval_shape(jaxgemm.gemm, spec((2**31 - 1, 8)), B).shape == (2**31 - 1, 6)


def test_a_dimension_past_the_limit_is_refused_under_vmap_and_by_dot_general():
    with pytest.raises(ValueError, match=r"2\^31 - 1"):
        jax.eval_shape(jax.vmap(jaxgemm.gemm, (0, None)), spec((2**31, 8)), B)
    with pytest.raises(ValueError, match=r"2\^31 - 1"):
        long = spec((2**31,))
        jax.eval_shape(lambda x: jaxgemm.dot_general(x, x, (((0,), (0,)), ((), ()))), long)


def test_explain_wants_the_function_uncalled():
    with pytest.raises(TypeError, match="fn must be a function"):
        jaxgemm.explain(jnp.ones(3))
