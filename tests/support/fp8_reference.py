"""`quantize` to fp8 in NumPy, and inputs that hold its edge cases."""

import jax.numpy as jnp
import numpy as np

E4M3, E5M2 = "float8_e4m3fn", "float8_e5m2"
TARGET = "jaxgemm_quantize"


def awkward_values(shape, dtype):
    """Rows and columns of unlike sizes, with each special case in a few places."""
    rng = np.random.default_rng(shape)
    x = rng.standard_normal(shape, np.float32)
    x *= np.exp2(rng.integers(-4, 5, shape[-1])) * np.exp2(rng.integers(-4, 5, (*shape[:-1], 1)))
    info = jnp.finfo(dtype)
    for value in (np.inf, -np.inf, np.inf, -np.inf, np.nan, -0.0, float(info.max)):
        x.flat[rng.integers(x.size)] = value
    if x.ndim > 1:
        tiny = 2.0**-24 if dtype == "float16" else 2.0**-124
        x[..., 1, :] = x[..., 2, :] = x[..., 1] = x[..., 2] = 0
        x[..., 2, 3:6] = x[..., 3:6, 2] = (tiny, -3 * tiny, 2 * tiny)
        x[..., 1, -1] = x[..., -1, 1] = -np.inf  # with nothing else in its row, or in its column
    return x.astype(jnp.dtype(dtype))


def reference(x, code_type, block):
    """The codes and the scales."""
    block = (1,) * (x.ndim - len(block)) + block
    sizes = [size or length for size, length in zip(block, x.shape, strict=True)]
    top, values = np.float32(jnp.finfo(code_type).max), np.asarray(x, np.float32)
    largest = np.where(np.isinf(values), 0, abs(values))
    with np.errstate(invalid="ignore"):
        for axis, size in enumerate(sizes):
            largest = np.maximum.reduceat(largest, np.arange(0, x.shape[axis], size), axis)
    limit = float(jnp.finfo(x.dtype).max) / float(top)
    most = np.float32(limit)
    most = np.nextafter(most, np.float32(0)) if float(most) > limit else most
    scale = np.clip(largest * (1 / top), np.finfo(np.float32).smallest_normal, most)
    scale[largest == 0] = 1
    blocks = np.ix_(*(np.arange(n) // size for n, size in zip(x.shape, sizes, strict=True)))
    steps = np.nan_to_num(np.clip(values / scale[blocks], -top, top))
    return steps.astype(jnp.dtype(code_type)), scale


def assert_equals_reference(q, x, block):
    codes, scale = reference(np.asarray(x), q.code_type, block)
    np.testing.assert_array_equal(np.asarray(q.scale), scale, strict=True)
    np.testing.assert_array_equal(np.asarray(q.qvalue).view(np.uint8), codes.view(np.uint8))
