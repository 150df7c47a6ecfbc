"""The types of operands, codes and scales, and those that a product sums in and returns."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgemm._base.errors import advised

FLOAT16, BFLOAT16, FLOAT32 = map(np.dtype, (jnp.float16, jnp.bfloat16, jnp.float32))
INT8, UINT8, INT32, UINT32 = map(np.dtype, (jnp.int8, jnp.uint8, jnp.int32, jnp.uint32))
E4M3, E5M2, E8M0 = map(np.dtype, (jnp.float8_e4m3fn, jnp.float8_e5m2, jnp.float8_e8m0fnu))
INT4, UINT4, FLOAT4 = map(np.dtype, (jnp.int4, jnp.uint4, jnp.float4_e2m1fn))

INT8_TYPES = (INT8, UINT8)
FP8_TYPES = (E4M3, E5M2)
PACKED_TYPES = (INT4, UINT4, FLOAT4)
CODE_TYPES = (*INT8_TYPES, *FP8_TYPES, *PACKED_TYPES)
SCALE_TYPES = (FLOAT16, BFLOAT16, FLOAT32, E8M0)
VALUE_TYPES = (FLOAT16, BFLOAT16, FLOAT32, np.dtype(np.float64))

KERNEL_INPUTS = (FLOAT16, BFLOAT16)
KERNEL_RESULTS = (FLOAT16, BFLOAT16, FLOAT32)
KERNEL_ZEROS = (*KERNEL_RESULTS, INT32, *INT8_TYPES)


def is_integer(dtype: np.dtype) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.integer))


def is_inexact(dtype: np.dtype) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.inexact))


def is_complex(dtype: np.dtype) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.complexfloating))


def is_narrow(dtype: np.dtype) -> bool:
    return dtype.itemsize == 1


def is_wide_float(dtype: np.dtype) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.floating)) and not is_narrow(dtype)


def tensor_core_type(a: np.dtype, b: np.dtype) -> np.dtype | None:
    """The 16-bit type in which the kernels multiply these, if they do. Codes widen to it."""
    for wide, other in ((a, b), (b, a)):
        if wide in KERNEL_INPUTS and (other == wide or other in CODE_TYPES):
            return wide
    return None


def is_8_bit_pair(a: np.dtype, b: np.dtype) -> bool:
    """Whether the tensor cores multiply these as they are: two of int8's kind, or two of fp8's."""
    return any(a in kind and b in kind for kind in (INT8_TYPES, FP8_TYPES))


def kernel_type(a: np.dtype, b: np.dtype) -> np.dtype | None:
    """As `tensor_core_type`, but also the first of an 8-bit pair's kind, and f32 for the rest."""
    if is_8_bit_pair(a, b):
        return INT8 if a in INT8_TYPES else FP8_TYPES[0]
    if wide := tensor_core_type(a, b):
        return wide
    is_known = all(dtype in (*KERNEL_RESULTS, *CODE_TYPES) for dtype in (a, b))
    return FLOAT32 if is_known and not (is_narrow(a) and is_narrow(b)) else None


def wraps_before_float(a: np.dtype, b: np.dtype, result: np.dtype, depth: int) -> bool:
    """Whether `depth` products could overflow the int32 sum behind a floating-point result."""
    if not (is_inexact(result) and accumulator_type(a, b, result) == INT32):
        return False
    largest = math.prod(max(-int(x.min), int(x.max)) for x in map(jnp.iinfo, (a, b)))
    return not isinstance(depth, int) or depth * largest > jnp.iinfo(INT32).max


def default_result_type(a: np.dtype, b: np.dtype) -> np.dtype | None:
    """`gemm`'s result type for narrow operands; None where it follows `jnp.matmul`."""
    if is_narrow(a) and is_narrow(b):
        if is_integer(a) and is_integer(b):
            return INT32
        return BFLOAT16 if is_inexact(a) and is_inexact(b) else None
    narrow, wide = sorted((a, b), key=lambda dtype: dtype.itemsize)
    return wide if is_narrow(narrow) and wide in KERNEL_RESULTS else None


def epilogue_type(a: np.dtype, b: np.dtype, result: np.dtype) -> np.dtype:
    """The type of `alpha * product + beta * c` before its one rounding."""
    if is_inexact(result):
        wide = [dtype for dtype in (a, b, result) if is_inexact(dtype) and dtype.itemsize >= 4]
        return np.result_type(FLOAT32, *wide)
    return INT32 if is_integer(result) and result.itemsize < 4 else result


def accumulator_type(a: np.dtype, b: np.dtype, result: np.dtype) -> np.dtype:
    if not (is_integer(a) and is_integer(b)):
        return epilogue_type(a, b, result) if is_inexact(result) else result
    if is_narrow(a) and is_narrow(b) and is_inexact(result):
        return INT32  # exact, where f32 would round past 2^24
    return epilogue_type(a, b, result)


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
    raise advised(TypeError, f"{name} must be {choices}, got {got}", advice)


def default_value_type(scale_type: np.dtype) -> np.dtype:
    return BFLOAT16 if scale_type == E8M0 else np.dtype(scale_type)


def byte_type(integer_type: np.dtype) -> np.dtype:
    """The 8-bit integer type of the same signedness."""
    return INT8 if jnp.issubdtype(integer_type, jnp.signedinteger) else UINT8
