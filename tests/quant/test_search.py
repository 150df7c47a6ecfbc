"""`quantize(search=True)`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import f64

from jaxgemm import quantize


@pytest.mark.parametrize(
    ("dtype", "symmetric", "value_type", "most"),
    [
        (jnp.int4, True, jnp.float16, 0.85),
        (jnp.uint4, False, jnp.float32, 0.97),
        (jnp.float4_e2m1fn, True, jnp.bfloat16, 0.99),
    ],
)
def test_no_block_gets_worse_and_special_values_round_as_without_it(
    dtype, symmetric, value_type, most
):
    x = np.random.default_rng(0).normal(size=(64, 100))  # the last block is short
    x[0], x[1, 0], x[2, 0], x[3, 0] = 0, np.nan, -np.inf, -float(jnp.finfo(value_type).max)
    x = x.astype(value_type)

    @jax.jit
    def both(x):
        arrays = (
            quantize(x, dtype, block=(64,), symmetric=symmetric, search=y) for y in (False, True)
        )
        return [q.astype(jnp.float32).dequantize() for q in arrays]

    plain, searched = map(f64, both(x))
    np.testing.assert_array_equal(searched[:3, :64], plain[:3, :64])
    assert np.abs(searched[3]).max() <= float(jnp.finfo(value_type).max)
    before, after = (np.add.reduceat((y - f64(x))[3:] ** 2, [0, 64], 1) for y in (plain, searched))
    assert (after <= before * (1 + 1e-5)).all()
    assert after[1:].sum() < most * before[1:].sum()


def test_it_is_refused_for_8_bits():
    with pytest.raises(ValueError, match=r"search=True is for int4, .* but dtype is int8"):
        quantize(np.ones((2, 2), "f"), jnp.int8, block=(None,), search=True)
