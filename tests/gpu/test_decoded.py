"""Codes that a program decodes itself, on the kernels and against XLA's own product."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from support.accelerated import array, assert_same_value, assert_same_value_and_gradient
from support.decoders import (
    BF16,
    E4M3,
    assert_same_gradients_once,
    codes,
    fp8_layer,
    in_groups,
    scales,
)
from support.kernel_table import is_mixed

pytestmark = pytest.mark.gpu

K, N = 512, 256


def dense(x, *parts):
    return x @ in_groups(*parts)


def gated(x, c, s, z):
    return jax.nn.silu(dense(x, c[0], s[0], z[0])) * dense(x, c[1], s[1], z[1])


def ragged(x, *parts):
    return lax.ragged_dot(x, in_groups(*parts), jnp.array([2, len(x) - 2]))


def scanned(x, *parts):
    return lax.map(lambda own: dense(x, *own), parts)


@pytest.mark.parametrize("rows", [5, 200])
@pytest.mark.parametrize("code_type", ["int4", "uint8"])
@pytest.mark.parametrize("fn", [dense, gated, ragged, scanned])
def test_groups_with_zero_points(launched, fn, code_type, rows):
    parts = codes(2, K, N, dtype=code_type), scales(2, 4, N), codes(2, 4, N, dtype=code_type)
    assert_same_value(fn, array(rows, K), *parts)
    assert launched.names and all(map(is_mixed, launched.names))
    assert_same_value_and_gradient(fn, array(rows, K), *parts)


def test_two_fp8_operands_with_one_scale_each(launched):
    def fn(x, w, s, t):
        return (x.astype(BF16) * s) @ (w.astype(BF16) * t)

    # Of one sign, which is the worst for short sums, with scales that add no error.
    x, w = (abs(codes(*shape, dtype=E4M3)) for shape in ((256, 8 * K), (8 * K, N)))
    assert_same_value(fn, x, w, BF16(0.5), BF16(0.125))
    assert launched.names_match("sm90_wgmma_fp8_*")


def test_a_layer_whose_casts_have_custom_rules(launched):
    args = array(256, K), array(K, N, seed=1), *(jnp.full(1, 2.0**-x) for x in (5, 6, 12))
    assert_same_value(fp8_layer, *args)
    assert launched.names_match("sm90_wgmma_fp8_*")
    assert_same_gradients_once(fp8_layer, *args)
