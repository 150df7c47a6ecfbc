"""Quantized arrays with their values worked out by NumPy, all exact in f16 and bf16."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxgemm import QuantizedArray
from tools.fuzz.oracles.arrays import per_element

CODE_TYPES = ["int8", "uint8", "int4", "uint4", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"]


def small_codes(shape, code_type, seed=0):
    """Whole numbers that every code type holds."""
    lowest = 0 if code_type.startswith("u") else -4
    values = np.random.default_rng([seed, *shape]).integers(lowest, 5, shape)
    return values.astype(np.float32).astype(jnp.dtype(code_type))


def weights(
    shape, code_type="int4", block=(32, 1), *, scale="bfloat16", zero=None, order=False, seed=0
):
    """A QuantizedArray and its float64 values. `order` permutes the last axis but one."""
    rng = np.random.default_rng([seed, *shape, 1])
    sizes = (1,) * (len(shape) - len(block)) + block
    counts = [-(-length // size) if size else 1 for length, size in zip(shape, sizes, strict=True)]
    codes, scales = small_codes(shape, code_type, seed), 2.0 ** rng.integers(-1, 2, counts)
    zeros = rng.integers(0, 3, counts) if zero else np.zeros(counts)
    steps = codes.astype(np.float64) - per_element(zeros, shape, block)
    values, indices = steps * per_element(scales, shape, block), None
    if order:
        indices = np.argsort(rng.random(shape[:-1]))
        np.put_along_axis(values, indices[..., None], values.copy(), axis=-2)
    array = QuantizedArray(
        codes,
        scales.astype(jnp.dtype(scale)),
        zeros.astype(jnp.dtype(zero)) if zero else None,
        block=block,
        order=indices,
    )
    return jax.device_put(array), values


def ran_mixed_kernels(launched):
    """Whether something ran, and all of it on the tensor cores with an operand still narrow."""
    families = [name.split("_") for name in launched.names]
    return bool(families) and all(
        x[1] == "wgmma" and x[3] in ("packed", "narrow") for x in families
    )


def uniform_groups(depth, code, zero, scale, order=None):
    """`[depth, 64]` in groups of 128. Each of `zero` and `scale` broadcasts to `[groups, 64]`."""
    shape = (depth // 128, 64)
    return QuantizedArray(
        np.full((depth, 64), code, jnp.uint4),
        np.full(shape, scale, np.float16),
        np.full(shape, zero, np.uint8),
        block=(128, 1),
        order=order,
    )


def act_order_case():
    groups = np.arange(256) % 2
    q = uniform_groups(256, 9, 8, [[1], [4]], order=np.argsort(groups, kind="stable"))
    return (1 - groups).astype(np.float16)[None], q
