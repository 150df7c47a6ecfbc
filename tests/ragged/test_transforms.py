"""Ragged products under vmap, jvp, higher orders, remat and scan."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import assert_all_exact, assert_exact, f64, integers
from support.programs import cuda_ops, spec
from support.ragged_calls import ragged_vjp, weight_gradient

import jaxgemm
from tools.fuzz.oracles.ragged import depth_product, rows_product, value_and_gradients

SIZES = np.array([[3, 0, 4, 2], [1, 6, 1, 9]], np.int32)
OFFSETS = np.array([1, 0], np.int32)
LHS, RHS, COTANGENT = (
    np.asarray(integers((2, *shape), "float32")) for shape in [(10, 4), (3, 4, 6), (10, 6)]
)
SUBSETS = [x for x in itertools.product([0, None], repeat=4) if 0 in x]


@pytest.mark.parametrize("in_axes", SUBSETS, ids=str)
def test_vmap_over_any_subset_and_its_gradient(on_kernels, in_axes):
    arrays = (LHS, RHS, SIZES, OFFSETS)
    given = [x if axis == 0 else x[0] for x, axis in zip(arrays, in_axes, strict=True)]
    mapped = jax.vmap(lambda x, w, s, o: jaxgemm.ragged_dot(x, w, s, group_offset=o), in_axes)

    @jax.jit
    def ours(lhs, rhs, *grouping):
        result, backward = jax.vjp(lambda *xs: mapped(*xs, *grouping), lhs, rhs)
        return result, *backward(COTANGENT)

    def entry(index):
        x, w, s, o = (x[index if axis == 0 else 0] for x, axis in zip(arrays, in_axes, strict=True))
        return value_and_gradients(x, w, s, COTANGENT[index], o)

    stacks = map(np.stack, zip(entry(0), entry(1), strict=True))
    axes = (0, *in_axes[:2])
    expected = tuple(x if axis == 0 else x.sum(0) for x, axis in zip(stacks, axes, strict=True))
    assert_all_exact(ours(*given), expected)


def test_nested_vmaps_of_the_gradient_along_inner_axes(path):
    inner = jax.vmap(ragged_vjp, (1, None, 1, None, None))
    outer = jax.vmap(inner, (None, 1, None, 2, 0))
    results = outer(
        LHS.swapaxes(0, 1), RHS.swapaxes(0, 1), SIZES.T, COTANGENT.transpose(1, 2, 0), OFFSETS
    )
    for i, j in np.ndindex(2, 2):
        expected = value_and_gradients(LHS[j], RHS[i], SIZES[j], COTANGENT[i], OFFSETS[i])
        assert_all_exact(tuple(np.asarray(x)[i, j] for x in results), expected)


def test_a_nan_stays_in_its_group_when_a_batch_shares_the_weights(path):
    lhs, sizes = LHS.copy(), SIZES[:, :3]
    lhs[0, 7:] = lhs[1, 0] = np.nan  # padding, and group 0

    def total(rhs):
        return jax.vmap(jaxgemm.ragged_dot, (0, None, 0))(lhs, rhs, sizes).sum()

    expected = sum(depth_product(x, np.ones((10, 6)), s) for x, s in zip(lhs, sizes, strict=True))
    assert np.isfinite(expected[1:]).all()
    assert_exact(jax.jit(jax.grad(total))(RHS[0]), expected)


def test_jvp(on_kernels):
    sizes = SIZES[0, :3]
    _, tangent = jax.jvp(
        lambda *xs: jaxgemm.ragged_dot(*xs, sizes), (LHS[0], RHS[0]), (LHS[1], RHS[1])
    )
    assert_exact(tangent, rows_product(LHS[1], RHS[0], sizes) + rows_product(LHS[0], RHS[1], sizes))


def test_second_derivatives_match_those_of_a_dense_product(on_kernels):
    sizes = SIZES[0, :3]
    mask = np.repeat(np.eye(4, 3, dtype=np.float32), [*sizes, 3], axis=0)

    def second(product):
        def first(lhs, rhs):
            d_lhs, d_rhs = jax.grad(lambda *xs: jnp.sum(product(*xs) ** 2), (0, 1))(lhs, rhs)
            return jnp.vdot(d_lhs, LHS[1]) + jnp.vdot(d_rhs, RHS[1])

        return jax.jit(jax.grad(first, (0, 1)))(LHS[0], RHS[0])

    expected = second(lambda *xs: jnp.einsum("mk,gkn,mg->mn", *xs, mask, precision="highest"))
    assert_all_exact(second(lambda *xs: jaxgemm.ragged_dot(*xs, sizes, "highest")), expected)


def test_the_contracting_mode_transposes(on_kernels):
    sizes = SIZES[0, :3]
    transposed = jax.linear_transpose(lambda x: weight_gradient(x, COTANGENT[0], sizes), LHS[0])
    assert_exact(transposed(RHS[0])[0], rows_product(COTANGENT[0], RHS[0].swapaxes(1, 2), sizes))


def test_an_f32_cotangent_of_a_bf16_product_is_rounded_only_on_request(path):
    ones, sizes = np.ones((1, 2), jnp.bfloat16), np.array([1])
    rhs = np.array([[[1, -1], [1, -1]]], jnp.bfloat16)

    def d_lhs(precision):
        _, backward = jax.vjp(
            lambda x: jaxgemm.ragged_dot(x, rhs, sizes, precision, "float32"), ones
        )
        return backward(np.array([[1 + 2**-10, 1]], np.float32))[0]

    assert_exact(d_lhs("BF16_BF16_F32"), 0)
    assert_exact(d_lhs(None), 2**-10)
    assert_exact(d_lhs("highest"), 2**-10)


@pytest.mark.parametrize(
    ("policy", "calls"),
    [("nothing_saveable", 4), ("dots_saveable", 3), ("dots_with_no_batch_dims_saveable", 3)],
)
def test_policies_that_save_dots_save_it(native, policy, calls):
    def loss(*args):
        return jnp.sin(jaxgemm.ragged_dot(*args)).sum()

    saving = jax.checkpoint(loss, policy=getattr(jax.checkpoint_policies, policy))
    types = spec((64, 32)), spec((4, 32, 16)), spec((4,), "int32")
    assert cuda_ops(jax.value_and_grad(saving, (0, 1)), *types)["jaxgemm_grouped"] == calls


def test_scan_over_layers_with_their_own_sizes(path):
    def step(_, layer):
        return None, ragged_vjp(*layer)

    _, results = lax.scan(step, None, (LHS, RHS, SIZES, COTANGENT, OFFSETS))
    for i in range(2):
        expected = value_and_gradients(LHS[i], RHS[i], SIZES[i], COTANGENT[i], OFFSETS[i])
        assert_all_exact(tuple(f64(x)[i] for x in results), expected)


def test_an_export_with_symbolic_rows(on_xla):
    (rows,) = jax.export.symbolic_shape("rows")
    types = spec((rows, 4), "float32"), RHS[0], SIZES[0], spec((rows, 6), "float32"), OFFSETS[0]
    exported = jax.export.export(ragged_vjp, platforms=["cpu"])(*types)
    arguments = LHS[0], RHS[0], SIZES[0], COTANGENT[0], OFFSETS[0]
    assert_all_exact(exported.call(*arguments), value_and_gradients(*arguments))
