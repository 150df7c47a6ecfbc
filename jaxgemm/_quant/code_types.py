"""The types that codes, scales and the values they stand for may have."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgemm._base.dtypes import BFLOAT16, FLOAT16, FLOAT32
from jaxgemm._quant.packing import PACKED_TYPES

INT8, UINT8, E4M3, E5M2, E8M0 = map(
    np.dtype, (jnp.int8, jnp.uint8, jnp.float8_e4m3fn, jnp.float8_e5m2, jnp.float8_e8m0fnu)
)
CODE_TYPES = (INT8, UINT8, E4M3, E5M2, *PACKED_TYPES)
SCALE_TYPES = (FLOAT16, BFLOAT16, FLOAT32, E8M0)
VALUE_TYPES = (FLOAT16, BFLOAT16, FLOAT32, np.dtype(np.float64))


def one_of(name: str, dtype: Any, allowed: tuple[np.dtype, ...], advice: str = "") -> np.dtype:
    """`dtype` as JAX would hold it, or an error that lists the `allowed` ones."""
    try:
        known = None if dtype is None else jax.dtypes.canonicalize_dtype(jnp.dtype(dtype))
    except TypeError:
        known = None
    if known is not None and known in allowed:
        return known
    choices = ", ".join(map(str, allowed[:-1])) + f" or {allowed[-1]}"
    got = repr(dtype) if known is None else jnp.dtype(dtype)
    raise TypeError(f"{name} must be {choices}, got {got}. {advice}".rstrip())


def default_value_type(scale_type: np.dtype) -> np.dtype:
    return BFLOAT16 if scale_type == E8M0 else np.dtype(scale_type)


def byte_type(integer_type: np.dtype) -> np.dtype:
    """The 8-bit integer type of the same signedness."""
    return INT8 if jnp.issubdtype(integer_type, jnp.signedinteger) else UINT8
