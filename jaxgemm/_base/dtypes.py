"""Which types a product accumulates in, scales in and returns."""

import math

import jax.numpy as jnp
import numpy as np

FLOAT16 = np.dtype(jnp.float16)
BFLOAT16 = np.dtype(jnp.bfloat16)
FLOAT32 = np.dtype(jnp.float32)
INT8 = np.dtype(jnp.int8)
INT32 = np.dtype(jnp.int32)
UINT32 = np.dtype(jnp.uint32)

KERNEL_INPUTS = (FLOAT16, BFLOAT16)
KERNEL_RESULTS = (FLOAT16, BFLOAT16, FLOAT32)
INT8_TYPES = (INT8, np.dtype(jnp.uint8))
FP8_TYPES = (np.dtype(jnp.float8_e4m3fn), np.dtype(jnp.float8_e5m2))
KERNEL_CODES = (*INT8_TYPES, *FP8_TYPES, *map(np.dtype, (jnp.int4, jnp.uint4, jnp.float4_e2m1fn)))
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
        if wide in KERNEL_INPUTS and (other == wide or other in KERNEL_CODES):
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
    is_known = all(dtype in (*KERNEL_RESULTS, *KERNEL_CODES) for dtype in (a, b))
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
