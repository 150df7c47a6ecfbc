"""`vmap` over any subset of the operands, on any axis, is one launch."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from support import assert_all_exact, assert_exact, f64, in_float64, integers
from support.problems import dot_generals, gemms
from support.special_values import full, gemm_to_f32

import jaxgemm
from jaxgemm import gemm


def draw_mapping(data, shapes, size):
    """`in_axes` that map at least one array, and the shapes with those axes put in."""
    names = data.draw(st.sets(st.sampled_from(list(shapes)), min_size=1))
    axes = {x: data.draw(st.integers(0, len(shapes[x]))) if x in names else None for x in shapes}
    mapped = {
        name: shape if axes[name] is None else (*shape[: axes[name]], size, *shape[axes[name] :])
        for name, shape in shapes.items()
    }
    return axes, mapped


def draw_nested_vmap(data, problem):
    shapes, levels = problem.shapes, []
    for size in data.draw(st.sampled_from([[8], [3], [2, 3]])):
        axes, shapes = draw_mapping(data, shapes, size)
        levels.append(axes)

    def mapped(fn):
        for axes in levels:
            fn = jax.vmap(fn, (axes,))
        return fn

    return mapped, problem.arguments(shapes=shapes)


@settings(max_examples=30)
@given(problem=gemms(), data=st.data())
def test_any_mapping_of_gemm(path, launched, problem, data):
    mapped, arguments = draw_nested_vmap(data, problem)
    launched.clear()
    result = jax.jit(mapped(problem.ours))(arguments)
    assert len(launched.names) == (1 if path == "kernels" else 0)
    assert_exact(result, in_float64(mapped(problem.formula), arguments))


@given(problem=gemms(out_dtypes=[None]), data=st.data())
def test_gradient_of_any_mapping(on_kernels, problem, data):
    mapped, arguments = draw_nested_vmap(data, problem)
    shape = jax.eval_shape(mapped(problem.ours), arguments).shape
    cotangent = integers(shape, problem.out_dtype, bound=1)

    def pullback(fn):
        return lambda arguments, cotangent: jax.vjp(mapped(fn), arguments)[1](cotangent)

    assert_all_exact(
        jax.jit(pullback(problem.ours))(arguments, cotangent),
        in_float64(pullback(problem.formula), arguments, cotangent),
    )


@given(problem=dot_generals(), data=st.data())
def test_any_mapping_of_dot_general(on_kernels, problem, data):
    a_shape, b_shape, numbers = problem
    axes, shapes = draw_mapping(data, {"a": a_shape, "b": b_shape}, size=2)
    a, b = integers(shapes["a"], "float16"), integers(shapes["b"], "float16", seed=1)

    def mapped(dot):
        return jax.vmap(lambda a, b: dot(a, b, numbers), (axes["a"], axes["b"]), out_axes=-1)

    result = jax.jit(mapped(jaxgemm.dot_general))(a, b)
    assert_exact(result, in_float64(mapped(lax.dot_general), a, b))


@pytest.mark.parametrize("weight_first", [True, False])
def test_a_mapped_vector_against_shared_weights_runs_on_the_tensor_cores(
    on_kernels, launched, weight_first
):
    w, x = integers((64, 64), "bfloat16"), integers((128, 64), "bfloat16")
    result = jax.vmap(lambda x: gemm(w, x) if weight_first else gemm(x, w))(x)
    assert_exact(result, f64(x) @ (f64(w).T if weight_first else f64(w)))
    assert len(launched.names) == 1
    assert launched.names_match("sm90_*")


@pytest.mark.parametrize("a_axis", [0, None])
def test_a_mapped_beta_keeps_out_nan_only_where_it_is_zero(path, a_axis):
    ones = jnp.ones((8, 8), "bfloat16")
    a = ones if a_axis is None else jnp.stack([ones] * 2)
    mapped = jax.vmap(lambda a, beta: gemm(a, ones, ones * jnp.nan, beta=beta), (a_axis, 0))
    assert_exact(mapped(a, jnp.array([0.0, 1.0]))[:, 0, 0], [8, np.nan])


def test_a_product_that_no_mapped_value_reaches(path):
    ones = jnp.ones((8, 8), "bfloat16")
    mapped = jax.vmap(lambda x: x * gemm(ones, ones, ones, beta=2)[0, 0], axis_name="i")
    assert_exact(mapped(jnp.arange(3.0)), [0, 10, 20])


def test_per_example_gradients(on_kernels, launched):
    w, x = integers((16, 8), "bfloat16"), integers((4, 8, 16), "bfloat16")

    def per_example(matmul):
        return jax.vmap(jax.grad(lambda w, x: matmul(x, w).sum()), (None, 0))

    assert_exact(jax.jit(per_example(gemm))(w, x), in_float64(per_example(jnp.matmul), w, x))
    assert len(launched.names) == 1


@pytest.mark.usefixtures("path")
@pytest.mark.parametrize("mapped", list(itertools.product([0, None], repeat=4))[:-1], ids=str)
def test_vmap_over_each_subset_of_operands(mapped):
    fills = np.array([1, 2, 3])
    shapes = [(8, 64), (64, 8), (), (8,)]
    operands = [
        full(shape) if axis is None else np.stack([full(shape, fill) for fill in fills])
        for shape, axis in zip(shapes, mapped, strict=True)
    ]
    fn = jax.vmap(lambda a, b, alpha, bias: gemm_to_f32(a, b, alpha=alpha, bias=bias), mapped)
    result = jax.jit(fn)(*operands)
    a, b, alpha, bias = (1 if axis is None else fills for axis in mapped)
    assert_exact(result, np.broadcast_to((64 * a * b * alpha + bias)[:, None, None], (3, 8, 8)))
