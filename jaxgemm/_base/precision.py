"""What JAX's `precision` values ask of the kernels."""

from typing import Any

import numpy as np
from jax import lax

from jaxgemm._base.dtypes import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FP8_TYPES,
    kernel_type,
    tensor_core_type,
)

# As the planner and the handler take them.
FULL, TF32, F16_SUMS, FAST = "full", "tf32", "f16", "fast"

_Preset = lax.DotAlgorithmPreset
_ALGORITHMS: dict[np.dtype, list[tuple[Any, str]]] = {
    FLOAT16: [
        (_Preset.F16_F16_F32, FULL),
        (lax.DotAlgorithm(FLOAT16, FLOAT16, FLOAT32), FULL),
        (_Preset.F16_F16_F16, F16_SUMS),
        (lax.DotAlgorithm(FLOAT16, FLOAT16, FLOAT16), F16_SUMS),
    ],
    BFLOAT16: [
        (_Preset.BF16_BF16_F32, FULL),
        (lax.DotAlgorithm(BFLOAT16, BFLOAT16, FLOAT32), FULL),
    ],
    FLOAT32: [
        (_Preset.TF32_TF32_F32, TF32),
        (_Preset.F32_F32_F32, FULL),
        (lax.DotAlgorithm(FLOAT32, FLOAT32, FLOAT32), FULL),
        (_Preset.TF32_TF32_F32_X3, FULL),
        (_Preset.BF16_BF16_F32_X3, FULL),
        (_Preset.BF16_BF16_F32_X6, FULL),
        (_Preset.BF16_BF16_F32_X9, FULL),
    ],
    FP8_TYPES[0]: [
        (_Preset.ANY_F8_ANY_F8_F32, FULL),
        (_Preset.ANY_F8_ANY_F8_F32_FAST_ACCUM, FAST),
    ],
}


def _is_default(precision: Any) -> bool:
    return precision in (None, _Preset.DEFAULT, (lax.Precision.DEFAULT,) * 2)


def is_algorithm(precision: Any) -> bool:
    return isinstance(precision, lax.DotAlgorithm | _Preset) and not _is_default(precision)


def _of_algorithm(precision: Any, dtype: np.dtype) -> str | None:
    return next((ours for known, ours in _ALGORITHMS.get(dtype, ()) if known == precision), None)


def input_type(precision: Any, a: np.dtype, b: np.dtype) -> np.dtype | None:
    """`kernel_type`, or the 16-bit type to which an algorithm rounds what would be f32."""
    dtype = kernel_type(a, b)
    if dtype != FLOAT32:
        return dtype
    return next((x for x in (FLOAT16, BFLOAT16) if _of_algorithm(precision, x) == FULL), dtype)


def kernel_precision(precision: Any, a: np.dtype, b: np.dtype) -> str | None:
    """How the kernels follow `precision` for these operands, or None if they cannot."""
    dtype = input_type(precision, a, b)
    if dtype is None:
        return None
    if _is_default(precision):
        return TF32 if dtype == FLOAT32 else FULL
    if is_algorithm(precision):
        ours = _of_algorithm(precision, dtype)
        return None if ours == F16_SUMS and a != b else ours
    # Narrower values multiply exactly, which meets every level.
    return TF32 if dtype == FLOAT32 and lax.Precision.HIGHEST not in precision else FULL


def is_full_f32(precision: Any, a: np.dtype, b: np.dtype) -> bool:
    return input_type(precision, a, b) == FLOAT32 and kernel_precision(precision, a, b) == FULL


def algorithms_for(a: np.dtype, b: np.dtype) -> list[str]:
    """The names of the presets that the kernels follow for these operands."""
    return [preset.name for preset in _Preset if kernel_precision(preset, a, b)]


def is_for_fp8(precision: Any) -> bool:
    return _of_algorithm(precision, FP8_TYPES[0]) is not None


def once_widened(precision: Any) -> Any:
    """For a product in which an fp8 operand has given way to a wide one."""
    return None if is_for_fp8(precision) else precision


def rounded_by_lax(precision: Any, a: np.dtype, b: np.dtype, result: np.dtype) -> str | None:
    """Which of an f16 and a bf16 operand `lax.dot_general` rounds to the other's, the result's."""
    if {a, b} != {FLOAT16, BFLOAT16} or result not in (a, b) or is_algorithm(precision):
        return None
    return "b" if result == a else "a"


def cotangent_type(a: np.dtype, b: np.dtype, cotangent: np.dtype, precision: Any) -> np.dtype:
    """The type in which a cotangent enters the backward products of `a . b`.

    Only an algorithm that names the operands' 16-bit type rounds it to that.
    """
    wide = tensor_core_type(a, b)
    if wide is None or cotangent not in (FLOAT16, BFLOAT16, FLOAT32):
        return cotangent
    return wide if _of_algorithm(precision, wide) else cotangent
