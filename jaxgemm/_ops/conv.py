"""`conv_general_dilated` and `conv_dgrad`."""

from collections.abc import Sequence
from typing import Any

import jax
from jax import lax
from jax.typing import ArrayLike, DTypeLike

from jaxgemm._base.meshes import explicit_sharding, partitions, without_mesh
from jaxgemm._base.tracing import cached_trace, hashable
from jaxgemm._kinds.conv.equations import convolution_of, convolve_equation, traced_convolution
from jaxgemm._kinds.conv.rules import convolve
from jaxgemm._ops import conv_arguments
from jaxgemm._ops.arguments import as_multiplicand, noting_types
from jaxgemm._ops.pairing import paired
from jaxgemm._product.quantized_operand import QuantizedOperand
from jaxgemm._quant.array import QuantizedArray
from jaxgemm._quant.decoding import dequantize, marked

_LAYOUTS = (
    "Without dimension_numbers, 2-D operands are read as NCHW and OIHW. The kernels take "
    "('NHWC', 'HWIO', 'NHWC'), with window_strides such as (1, 1)."
)


def conv_general_dilated(
    lhs: jax.Array | QuantizedArray,
    rhs: jax.Array | QuantizedArray,
    window_strides: Sequence[int],
    padding: str | Sequence[tuple[int, int]],
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: lax.ConvGeneralDilatedDimensionNumbers = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: lax.PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Any = None,
) -> jax.Array:
    """`jax.lax.conv_general_dilated` on jaxgemm's kernels, with its arguments, result and errors.

    On Hopper the kernels take ungrouped 2-D convolutions of f16 or bf16, with `dimension_numbers`
    `("NHWC", "HWIO", "NHWC")` or an `"HWOI"` filter. They sum in f32 and round once, and also run
    the gradient of `lhs`. XLA runs the gradient of `rhs` and every other convolution, and
    dequantizes a `QuantizedArray` first; `explain` says so.
    """
    lhs, rhs = as_multiplicand("lhs", lhs), as_multiplicand("rhs", rhs)
    if isinstance(dimension_numbers, lax.ConvDimensionNumbers):
        numbers = lax.ConvDimensionNumbers(*hashable(dimension_numbers))
    else:
        numbers = hashable(dimension_numbers)
    window = hashable((window_strides, padding, lhs_dilation, rhs_dilation))
    counts = hashable((feature_group_count, batch_group_count))
    settings = (*window, numbers, *counts, hashable(precision), preferred_element_type)
    return _conv_general_dilated(lhs, rhs, *settings, out_sharding)


@cached_trace(static_argnums=range(2, 12))
def _conv_general_dilated(lhs: Any, rhs: Any, *settings: Any) -> jax.Array:
    x, w = _dense(lhs, rhs)
    with noting_types(_LAYOUTS, lhs=x, rhs=w):
        eqn = traced_convolution(jax.typeof(x), jax.typeof(w), *settings)
    return convolve_equation(eqn, x, w)


def conv_dgrad(
    dy: ArrayLike | QuantizedArray,
    w: ArrayLike | QuantizedArray,
    input_shape: Sequence[int],
    *,
    strides: Sequence[int] = (1, 1),
    padding: str | Sequence[tuple[int, int]] = "SAME",
    dilation: Sequence[int] = (1, 1),
) -> jax.Array:
    """The data gradient of a 2-D convolution: its transpose, from `dy` to its input's shape.

    In f16 or bf16 on Hopper it is one kernel, which reads `w` in place, sums in f32 and rounds
    once. It is differentiable in `dy` and `w`.

    Args:
      dy: `[N, P, Q, O]`, the gradient of the convolution's result.
      w: `[R, S, C, O]`, its filter, of the same type.
      input_shape: `(N, H, W, C)`, the shape of its input.
      strides: its strides along H and W.
      padding: its padding: "SAME", "SAME_LOWER", "VALID", or a `(low, high)` pair for H and for W.
      dilation: the dilation of its filter along H and W.

    Returns:
      An array of `input_shape`, with the type of `dy`.
    """
    return _conv_dgrad(
        as_multiplicand("dy", dy),
        as_multiplicand("w", w),
        conv_arguments.as_input_shape(input_shape),
        conv_arguments.as_steps("strides", strides),
        conv_arguments.as_padding(padding),
        conv_arguments.as_steps("dilation", dilation),
    )


@cached_trace(static_argnums=(2, 3, 4, 5))
def _conv_dgrad(
    dy: Any, w: Any, input_shape: tuple[int, ...], strides: Any, padding: Any, dilation: Any
) -> jax.Array:
    dy, w = _dense(dy, w)
    conv_arguments.check_operands(dy, w, input_shape)
    conv_arguments.check_cropping(padding, input_shape)
    types = [jax.ShapeDtypeStruct(shape, w.dtype) for shape in (input_shape, w.shape)]
    with without_mesh():
        eqn = traced_convolution(*types, strides, padding, None, dilation, ("NHWC", "HWIO", "NHWC"))
    forward = convolution_of(eqn)
    operands = forward.named(types)
    if dy.shape != (expected := forward.result_shape(operands)):
        raise ValueError(
            f"dy has shape {dy.shape}, but the expected shape is {expected}: the result of "
            f"convolving input_shape={input_shape} with w of shape {w.shape}, at "
            f"strides={strides}, padding={padding!r} and dilation={dilation}."
        )
    return convolve(forward.transposed(operands), dy, w, _split_by_batch(dy, w))


def _split_by_batch(dy: jax.Array, w: jax.Array) -> Any:
    sharding = explicit_sharding(jax.typeof(dy)) or explicit_sharding(jax.typeof(w))
    batch = partitions(jax.typeof(dy).sharding.spec, 4)[0]
    return sharding and sharding.update(spec=jax.P(batch, None, None, None))


def _dense(x: Any, w: Any) -> list[jax.Array]:
    why = "no convolution kernel reads codes"
    return [
        dequantize(marked(each.storage, why)) if isinstance(each, QuantizedOperand) else each
        for each in paired(x, w).values()
    ]
