"""`quantize`: round to nearest, with a scale from each block's extremes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike, DTypeLike

from jaxgemm._dtypes import FLOAT16, FLOAT32, is_integer
from jaxgemm._quant.array import QuantizedArray
from jaxgemm._quant.blocks import Block, block_count, checked_block, scale_shape, spread
from jaxgemm._quant.code_types import CODE_TYPES, E8M0, SCALE_TYPES, VALUE_TYPES, byte_type, one_of
from jaxgemm._quant.construction import as_array
from jaxgemm._quant.explicit_axes import split_like
from jaxgemm._quant.packing import FLOAT4, PACKED_TYPES

F32 = jnp.finfo(FLOAT32)
# In f32 ulps: how far a division may land above its true result.
DIVISION_ERROR = 4
# Against bf16 the kernels split a 4-bit code's scale into two terms, which is exact up to here.
TWO_TERM_DIGITS = 12


def quantize(
    x: ArrayLike, dtype: DTypeLike, *, block: tuple[int | None, ...], symmetric: bool = True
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
    """
    x = as_array("x", x)
    one_of("x's type", x.dtype, VALUE_TYPES, "Convert it, as in x.astype(jnp.bfloat16).")
    code_type = one_of("dtype", dtype, CODE_TYPES, "It is the type of the codes.")
    if not isinstance(symmetric, bool | np.bool_):
        raise TypeError(
            f"symmetric must be True or False, got {symmetric!r}. "
            "Under jax.jit, name it in static_argnames."
        )
    if not symmetric and not is_integer(code_type):
        raise ValueError(
            f"symmetric=False gives zero points, which are for integer codes, but dtype is "
            f"{code_type}. Leave symmetric out, or pick an integer type."
        )
    return _quantize(x, code_type, checked_block(block, np.shape(x)), bool(symmetric))


def _forward(x: Any, *static: Any) -> tuple[QuantizedArray, None]:
    return _round(x.value, *static), None


def _backward(*args: Any) -> tuple[None]:
    """Raising here, not on the way forward, lets a stop_gradient after `quantize` work too."""
    if all(isinstance(leaf, SymbolicZero) for leaf in jax.tree.leaves(args[-1])):
        return (None,)
    raise TypeError(
        "quantize has no useful gradient, since it rounds. To hold x constant, use "
        "quantize(jax.lax.stop_gradient(x), ...). To train x, use the straight-through estimator: "
        "x + jax.lax.stop_gradient(quantize(x, ...).dequantize() - x)."
    )


def _round(x: jax.Array, code_type: np.dtype, block: Block, symmetric: bool) -> QuantizedArray:
    leaves: Callable[..., list[jax.Array]] = _float_leaves
    if is_integer(code_type):
        leaves = _symmetric_leaves if symmetric else _asymmetric_leaves
    has_zero_point = not symmetric or jnp.issubdtype(code_type, jnp.unsignedinteger)
    shapes = [x.shape] + [scale_shape(x.shape, block)] * (1 + has_zero_point)
    arrays = split_like(x, shapes, lambda x: leaves(x, code_type, block), x)
    return QuantizedArray(*arrays, block=block, dtype=x.dtype)


_round_without_gradient = jax.custom_vjp(_round, nondiff_argnums=(1, 2, 3))
_round_without_gradient.defvjp(_forward, _backward, symbolic_zeros=True)
_quantize = jax.jit(_round_without_gradient, static_argnums=(1, 2, 3))


def _symmetric_leaves(x: jax.Array, code_type: np.dtype, block: Block) -> list[jax.Array]:
    info, scale_type = jnp.iinfo(code_type), _integer_scale_type(x)
    middle = (info.min + info.max + 1) // 2
    top = info.max - middle
    largest = _block_max(jnp.abs(x), block)
    scale = _usable(_rounded_up(largest / top, scale_type, code_type), largest)
    scale = jnp.minimum(scale, _largest_scale(x, top, _scale_digits(scale_type, code_type)))
    steps = jnp.clip(jnp.round(_in_steps(x, scale, block)), -top, top)
    leaves = [(steps + middle).astype(code_type), scale.astype(scale_type)]
    return [*leaves, jnp.full_like(scale, middle, byte_type(code_type))] if middle else leaves


def _asymmetric_leaves(x: jax.Array, code_type: np.dtype, block: Block) -> list[jax.Array]:
    info, scale_type = jnp.iinfo(code_type), _integer_scale_type(x)
    span = info.max - info.min
    above, below = _block_max(x, block), _block_max(-x, block)
    scale = above / span + below / span  # their sum could overflow
    scale = _usable(_rounded_up(scale, scale_type, code_type), jnp.maximum(above, below))
    zero_point = info.min + jnp.clip(jnp.round(jnp.nan_to_num(below / scale)), 0, span)
    # Half a step past the largest finite value would dequantize to infinity.
    reach = jnp.floor(jnp.nan_to_num(_largest_value(x) / scale * (1 - DIVISION_ERROR * F32.eps)))
    reach = spread(reach, x.shape, block)
    steps = jnp.clip(jnp.round(_in_steps(x, scale, block)), -reach, reach)
    codes = jnp.clip(steps + spread(zero_point, x.shape, block), info.min, info.max)
    return [
        codes.astype(code_type),
        scale.astype(scale_type),
        zero_point.astype(byte_type(code_type)),
    ]


def _float_leaves(x: jax.Array, code_type: np.dtype, block: Block) -> list[jax.Array]:
    top = float(jnp.finfo(code_type).max)
    largest = _block_max(jnp.abs(x), block)
    if code_type == FLOAT4:
        # The MX rule: the largest value's exponent becomes the largest code's.
        power = _with_mantissa_cut(largest, F32.nmant) / 2 ** (jnp.finfo(code_type).maxexp - 1)
        scale, scale_type = _usable(power, largest), E8M0
    else:
        scale, scale_type = _usable(largest / top, largest), FLOAT32
        scale = jnp.minimum(scale, _largest_scale(x, top, F32.nmant + 1))
    codes = jnp.clip(_in_steps(x, scale, block), -top, top)
    return [codes.astype(code_type), scale.astype(scale_type)]


def _block_max(x: jax.Array, block: Block) -> jax.Array:
    """In f32, and at least 0. Infinities do not count, and NaN does."""
    x = x.astype(FLOAT32)
    # NaN goes through as infinity, since the CPU backend's long reductions can lose it.
    x = jnp.where(jnp.isnan(x), np.inf, jnp.where(jnp.isinf(x), 0, x))
    counts = tuple(map(block_count, x.shape, block))
    sizes = [min(size or length, length) for length, size in zip(x.shape, block, strict=True)]
    filling = [
        (0, n * size - have, 0) for n, size, have in zip(counts, sizes, x.shape, strict=True)
    ]
    blocks = lax.pad(x, np.float32(0), filling).reshape(np.ravel([counts, sizes], "F").tolist())
    largest = blocks.max(tuple(range(1, blocks.ndim, 2)), initial=0)
    return jnp.where(jnp.isinf(largest), np.nan, largest)


def _in_steps(x: jax.Array, scale: jax.Array, block: Block) -> jax.Array:
    steps = x.astype(FLOAT32) / spread(scale, x.shape, block)
    return jnp.where(jnp.isnan(steps), 0, steps)  # the scale carries the NaN


def _usable(scale: jax.Array, extent: jax.Array) -> jax.Array:
    """1 where `extent` is 0, NaN where it is NaN, and never a subnormal, which XLA may flush."""
    return jnp.where(extent > 0, jnp.maximum(scale, F32.smallest_normal), extent + 1)


def _scale_digits(scale_type: np.dtype, code_type: np.dtype) -> int:
    """The significant bits of an integer code's scale."""
    digits = int(jnp.finfo(scale_type).nmant) + 1
    return min(digits, TWO_TERM_DIGITS) if code_type in PACKED_TYPES else digits


def _rounded_up(scale: jax.Array, scale_type: np.dtype, code_type: np.dtype) -> jax.Array:
    """The next scale that can be kept, as f32: rounding down would clip the block's extremes.

    It works on the bits, since XLA may drop a conversion to 16 bits and back.
    """
    rounded = scale
    if spare_bits := F32.nmant + 1 - _scale_digits(scale_type, code_type):
        rounded = _with_mantissa_cut(scale, spare_bits, carry=2**spare_bits - 1 - DIVISION_ERROR)
    if scale_type == FLOAT16:
        step = float(jnp.finfo(FLOAT16).smallest_subnormal)
        rounded = jnp.ceil(rounded / step) * step
    return rounded


def _with_mantissa_cut(x: jax.Array, bits: int, carry: int = 0) -> jax.Array:
    pattern = lax.bitcast_convert_type(x, jnp.uint32) + carry
    return lax.bitcast_convert_type(pattern >> bits << bits, FLOAT32)


def _integer_scale_type(x: jax.Array) -> np.dtype:
    return x.dtype if x.dtype in SCALE_TYPES else FLOAT32


def _largest_value(x: jax.Array) -> float:
    return min(float(jnp.finfo(x.dtype).max), float(F32.max))


def _largest_scale(x: jax.Array, top: float, digits: int) -> float:
    """The largest of that many bits under which the code `top` is still finite in `x`'s type."""
    fraction, exponent = np.frexp(_largest_value(x) / top)
    return float(np.ldexp(np.floor(np.ldexp(fraction, digits)), exponent - digits))
