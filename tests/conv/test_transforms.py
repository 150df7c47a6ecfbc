"""Convolutions under JAX's transformations."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import assert_all_exact, assert_exact, f64, in_float64, integers
from support.programs import cuda_ops

import jaxgemm
from tools.fuzz.oracles.conv import Case

CASE = Case((2, 4, 3, 2), (3, 2), 2, strides=(2, 1), padding=((1, 0), (1, 1)), rhs_dilation=(1, 2))
ours = functools.partial(CASE.call, jaxgemm.conv_general_dilated)
theirs = functools.partial(CASE.call, lax.conv_general_dilated)


def small(shape, seed=0):
    return integers(shape, "float16", seed, bound=1)


def assert_same_as_jax(program, *operands):
    """`program` takes a convolution. Every value on its way must be exact in f16."""
    expected = in_float64(functools.partial(program, theirs), *operands)
    assert_all_exact(jax.jit(functools.partial(program, ours))(*operands), expected)


def test_jvp_and_second_order(path):
    def program(convolve, x, w):
        def norm(x, w):
            dx, dw = jax.grad(lambda *xs: (convolve(*xs) ** 2).sum() / 2, (0, 1))(x, w)
            return (dx * x[::-1]).sum() + (dw * w[::-1]).sum()

        return jax.grad(norm, (0, 1))(x, w), jax.jvp(convolve, (x, w), (x[::-1], w[::-1]))

    assert_same_as_jax(program, small(CASE.input_shape), small(CASE.filter_shape))


def test_conv_dgrad_is_differentiable(path):
    x, w, dy = CASE.operands()
    _, backward = jax.vjp(functools.partial(jaxgemm.conv_dgrad, **CASE.dgrad_arguments), dy, w)
    assert_all_exact(backward(x), (CASE.forward(x, w), CASE.filter_gradient(x, dy)))


@pytest.mark.parametrize("axes", [(2, None), (None, 4), (0, 1)])
def test_vmap_of_the_value_and_gradients(path, launched, axes):
    def program(convolve, x, w):
        def one(x, w):
            y, backward = jax.vjp(convolve, x, w)
            return y, backward(y)

        return jax.vmap(one, axes)(x, w)

    shapes = (CASE.input_shape, CASE.filter_shape)
    x, w = (
        small(shape if axis is None else (*shape[:axis], 3, *shape[axis:]))
        for shape, axis in zip(shapes, axes, strict=True)
    )
    assert_same_as_jax(program, x, w)
    is_on_kernels = axes[1] is None and path == "kernels"
    assert len(launched.names) == (2 if is_on_kernels else 0)
    entry = jaxgemm.explain(jax.vmap(ours, axes), x, w, device="H100")[0]
    assert ("vmap maps its filter" in entry.reason) == (axes[1] is not None)


def test_scan_over_checkpointed_layers(path):
    def program(convolve, x, filters):
        def total(x, filters):
            layer = jax.checkpoint(lambda x, w: (x, jax.nn.relu(convolve(x, w)).sum()))
            return lax.scan(layer, x, filters)[1].sum()

        return jax.value_and_grad(total, (0, 1))(x, filters)

    assert_same_as_jax(program, small(CASE.input_shape), small((3, *CASE.filter_shape)))


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("policy", ["dots_saveable", "dots_with_no_batch_dims_saveable"])
def test_a_checkpoint_policy_saves_what_it_would_of_jaxs(for_h100, policy, groups):
    def count(convolve):
        def layer(x, w):
            return jnp.sin(convolve(x, w, batch_group_count=groups)).sum()

        saving = jax.checkpoint(layer, policy=getattr(jax.checkpoint_policies, policy))
        ops = cuda_ops(jax.value_and_grad(saving, (0, 1)), *CASE.operands()[:2])
        return ops["jaxgemm_conv"] + ops["convolution"]

    assert count(ours) == count(theirs)


@pytest.mark.parametrize(
    ("dtype", "precision", "is_rounded"),
    [("bfloat16", "BF16_BF16_F32", True), ("bfloat16", None, False), ("float16", None, False)],
)
def test_an_f32_cotangent_is_rounded_only_on_request(path, dtype, precision, is_rounded):
    case = Case((1, 1, 1, 1), (1, 1), 2)
    settings = {"preferred_element_type": jnp.float32, "precision": precision}
    x, w = jnp.ones(case.input_shape, dtype), jnp.array([[[[1, -1]]]], dtype)
    dy = np.float32([[[[1 + 2**-12, 1]]]])
    _, dx, dw = case.vjp(jaxgemm.conv_general_dilated, x, w, dy, **settings)
    assert dx.dtype == dw.dtype == x.dtype
    assert_exact(dx, 0 if is_rounded else 2**-12)
    assert_exact(dw, f64(dy))
