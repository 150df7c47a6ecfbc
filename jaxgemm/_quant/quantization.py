"""`quantize`: its arguments, and its refusal of a gradient."""

from typing import Any

import jax
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike, DTypeLike

from jaxgemm._base.dtypes import CODE_TYPES, E4M3, E5M2, VALUE_TYPES, is_integer, one_of
from jaxgemm._base.options import Options, current_options
from jaxgemm._base.tracing import as_flag
from jaxgemm._quant.array import QuantizedArray
from jaxgemm._quant.blocks import Block, checked_block
from jaxgemm._quant.clipping import SEARCHED_TYPES, round_with_search
from jaxgemm._quant.construction import as_array
from jaxgemm._quant.fp8_rounding import round_to_fp8
from jaxgemm._quant.rounding import round_on_xla


def quantize(
    x: ArrayLike,
    dtype: DTypeLike,
    *,
    block: tuple[int | None, ...],
    symmetric: bool = True,
    search: bool = False,
) -> QuantizedArray:
    """Rounds `x` to the nearest codes of `dtype`, with one scale for each block.

    It saturates: scales come from the finite values, and an infinity takes the last code of its
    sign. A NaN makes its whole block NaN. An all-zero block gives zeros and a finite scale.

    Args:
      x: f16, bf16 or f32 values. The result stands for their type.
      dtype: the codes' type. int8, uint8, int4 and uint4 get scales of `x`'s type, float8_e4m3fn
        and float8_e5m2 get f32 scales, and float4_e2m1fn gets powers of two, as in MXFP4.
        The f32 scales of int4 and uint4 are rounded up to 12 significant bits.
      block: how many elements share a scale along each trailing axis, None for the whole axis.
        For a `[K, N]` weight, `(128, 1)` is groups of 128 and `(None, 1)` is a scale a column.
      symmetric: if False, integer codes span each block's own range, widened to include 0, and get
        zero points. Symmetric unsigned codes have their midpoint as the zero point.
      search: for 4-bit codes, try other ranges for each block, and keep that with the least
        squared error, weighted by the values' magnitudes. No block's plain squared error grows.
    """
    x = as_array("x", x)
    one_of("x's type", x.dtype, VALUE_TYPES, "Convert it, as in x.astype(jnp.bfloat16).")
    code_type, symmetric = checked_codes(dtype, symmetric)
    if (search := as_flag("search", search)) and code_type not in SEARCHED_TYPES:
        raise ValueError(
            f"search=True is for {', '.join(map(str, SEARCHED_TYPES))}, but dtype is {code_type}, "
            "which clipping does not help. Leave search out."
        )
    block = checked_block(block, np.shape(x))
    return _quantize(x, code_type, block, symmetric, search, current_options())


def checked_codes(dtype: DTypeLike, symmetric: bool) -> tuple[np.dtype, bool]:
    code_type = one_of("dtype", dtype, CODE_TYPES, "It is the type of the codes.")
    symmetric = as_flag("symmetric", symmetric)
    if not symmetric and not is_integer(code_type):
        raise ValueError(
            f"symmetric=False gives zero points, which are for integer codes, but dtype is "
            f"{code_type}. Leave symmetric out, or pick an integer type."
        )
    return code_type, symmetric


def _forward(x: Any, *static: Any) -> tuple[QuantizedArray, None]:
    """A second derivative would otherwise reach `_round`, whose fp8 primitive has no rule."""
    return _round(lax.stop_gradient(x.value), *static), None


def _backward(*args: Any) -> tuple[None]:
    """Raising here, not on the way forward, lets a stop_gradient after `quantize` work too."""
    if all(isinstance(leaf, SymbolicZero) for leaf in jax.tree.leaves(args[-1])):
        return (None,)
    raise TypeError(
        "quantize has no useful gradient, since it rounds. To hold x constant, use "
        "quantize(jax.lax.stop_gradient(x), ...). To train x, use the straight-through estimator: "
        "x + jax.lax.stop_gradient(quantize(x, ...).dequantize() - x)."
    )


def _round(
    x: jax.Array, code_type: np.dtype, block: Block, symmetric: bool, search: bool, options: Options
) -> QuantizedArray:
    if code_type in (E4M3, E5M2):
        arrays = round_to_fp8(x, code_type, block, options)
    elif search:
        arrays = round_with_search(x, code_type, block, symmetric)
    else:
        arrays = round_on_xla(x, code_type, block, symmetric)
    return QuantizedArray(*arrays, block=block, dtype=x.dtype)


_round_without_gradient = jax.custom_vjp(_round, nondiff_argnums=(1, 2, 3, 4, 5))
_round_without_gradient.defvjp(_forward, _backward, symbolic_zeros=True)
_quantize = jax.jit(_round_without_gradient, static_argnums=(1, 2, 3, 4, 5))
