"""What JAX's `precision` values mean for 16-bit operands."""

from typing import Any

import numpy as np
from jax import lax

from jaxgemm._dtypes import BFLOAT16, FLOAT16, FLOAT32, tensor_core_type

_PRESETS = {
    FLOAT16: lax.DotAlgorithmPreset.F16_F16_F32,
    BFLOAT16: lax.DotAlgorithmPreset.BF16_BF16_F32,
}


def _is_default(precision: Any) -> bool:
    defaults = (None, lax.DotAlgorithmPreset.DEFAULT, (lax.Precision.DEFAULT,) * 2)
    return precision in defaults


def _names_our_algorithm(precision: Any, dtype: np.dtype) -> bool:
    return dtype in _PRESETS and precision in (
        _PRESETS[dtype],
        lax.DotAlgorithm(dtype, dtype, FLOAT32),
    )


def kernels_honour(precision: Any, dtype: np.dtype) -> bool:
    """16-bit values multiply exactly into f32, which meets every `lax.Precision` level."""
    if isinstance(precision, lax.DotAlgorithm | lax.DotAlgorithmPreset):
        return _is_default(precision) or _names_our_algorithm(precision, dtype)
    return True


def cotangent_type(a: np.dtype, b: np.dtype, cotangent: np.dtype, precision: Any) -> np.dtype:
    """The type in which a cotangent enters the backward products of `a . b`.

    Rounding it to bf16 keeps them on the kernels. f16 would lose its range, so that takes an
    algorithm which asks for it.
    """
    wide = tensor_core_type(a, b)
    if wide is None or cotangent not in (FLOAT16, BFLOAT16, FLOAT32):
        return cotangent
    rounds = _names_our_algorithm(precision, wide) or (wide == BFLOAT16 and _is_default(precision))
    return wide if rounds else cotangent
