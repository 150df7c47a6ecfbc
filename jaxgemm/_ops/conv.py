"""`conv_general_dilated` and `conv_dgrad`."""

import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike, DTypeLike

from jaxgemm._base.meshes import explicit_sharding, partitions, without_mesh
from jaxgemm._base.tracing import cached_trace, hashable, traced_equation
from jaxgemm._kinds.conv.equations import convolution_of, convolve_equation
from jaxgemm._ops.arguments import as_multiplicand, noting_types
from jaxgemm._ops.quantized import QuantizedOperand, paired
from jaxgemm._primitives.primitive import multiply
from jaxgemm._quant.array import QuantizedArray
from jaxgemm._quant.decoding import dequantize, marked

_PADDING_NAMES = ("SAME", "SAME_LOWER", "VALID")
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
        eqn = traced_equation(lax.conv_general_dilated, (jax.typeof(x), jax.typeof(w)), *settings)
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
        _as_input_shape(input_shape),
        _as_steps("strides", strides),
        _as_padding(padding),
        _as_steps("dilation", dilation),
    )


@cached_trace(static_argnums=(2, 3, 4, 5))
def _conv_dgrad(
    dy: Any, w: Any, input_shape: tuple[int, ...], strides: Any, padding: Any, dilation: Any
) -> jax.Array:
    dy, w = _dense(dy, w)
    _check_operands(dy, w, input_shape)
    _check_cropping(padding, input_shape)
    types = [jax.ShapeDtypeStruct(shape, w.dtype) for shape in (input_shape, w.shape)]
    with without_mesh():
        window = strides, padding, None, dilation
        eqn = traced_equation(lax.conv_general_dilated, types, *window, ("NHWC", "HWIO", "NHWC"))
    forward = convolution_of(eqn)
    operands = forward.named(types)
    if dy.shape != (expected := forward.result_shape(operands)):
        raise ValueError(
            f"dy has shape {dy.shape}, but the expected shape is {expected}: the result of "
            f"convolving input_shape={input_shape} with w of shape {w.shape}, at "
            f"strides={strides}, padding={padding!r} and dilation={dilation}."
        )
    return multiply(forward.transposed(operands), {"a": dy, "b": w}, _split_by_batch(dy, w))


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


def _wrong_kind(rule: str, value: Any) -> TypeError:
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
        return TypeError(f"{rule}, got {value!r}. Under jax.jit, name it in static_argnames.")
    if getattr(value, "ndim", 0) > 2:
        return TypeError(f"{rule}, got an array of shape {value.shape}.")
    return TypeError(f"{rule}, got {value!r}.")


def _integers(value: Any, count: int) -> tuple[Any, ...] | None:
    try:
        items = tuple(x if jax.export.is_symbolic_dim(x) else operator.index(x) for x in value)
    except TypeError:
        return None
    return items if len(items) == count else None


def _as_input_shape(value: Any) -> tuple[int, ...]:
    if (shape := _integers(value, 4)) is None:
        raise _wrong_kind("input_shape must be four integers (N, H, W, C), such as x.shape", value)
    if any(size < 0 for size in shape):
        raise ValueError(f"input_shape must have no negative size, got {shape}.")
    return shape


def _as_steps(name: str, value: Any) -> tuple[int, ...]:
    if (steps := _integers(value, 2)) is None:
        raise _wrong_kind(f"{name} must be two integers, for H and W, such as (2, 2)", value)
    if min(steps) < 1:
        raise ValueError(f"{name} must be at least 1 along each axis, got {steps}.")
    return steps


def _as_padding(value: Any) -> Any:
    rule = (
        f"padding must be {', '.join(map(repr, _PADDING_NAMES))} or a (low, high) pair of integers "
        "for each of H and W, such as ((1, 1), (0, 1))"
    )
    if isinstance(value, str):
        if value.upper() not in _PADDING_NAMES:
            raise ValueError(f"{rule}, got {value!r}.")
        return value.upper()
    try:
        pairs = tuple(_integers(pair, 2) for pair in value)
    except TypeError:
        pairs = ()
    if len(pairs) != 2 or None in pairs:
        raise _wrong_kind(rule, value)
    return pairs


def _check_operands(dy: Any, w: Any, input_shape: tuple[int, ...]) -> None:
    for name, array, axes in (("dy", dy, "[N, P, Q, O]"), ("w", w, "[R, S, C, O]")):
        if array.ndim != 4:
            raise ValueError(f"{name} must have four axes, {axes}, got shape {array.shape}.")
        if not jnp.issubdtype(array.dtype, jnp.number):
            raise TypeError(f"{name} must hold numbers, such as bfloat16, got {array.dtype}.")
        aval = jax.typeof(array)
        if any(x.reduced or x.unreduced for x in (aval.sharding.spec, aval.manual_axis_type)):
            raise NotImplementedError(
                f"{name} has type {aval}, but as in jax.lax, a convolution takes no reduced or "
                "unreduced array. Reshard it first."
            )
    if dy.dtype != w.dtype:
        raise TypeError(
            f"dy and w must have one type, got {dy.dtype} and {w.dtype}. Convert one, as in "
            "dy.astype(w.dtype)."
        )
    if w.shape[2] != input_shape[3]:
        expected = (*w.shape[:2], input_shape[3], dy.shape[3])
        raise ValueError(
            f"w has shape {w.shape}, but input_shape={input_shape} has {input_shape[3]} channels "
            f"and dy has {dy.shape[3]}, so the expected shape is {expected} (HWIO)."
        )


def _check_cropping(padding: Any, input_shape: tuple[int, ...]) -> None:
    if not isinstance(padding, str):
        for size, pair in zip(input_shape[1:3], padding, strict=True):
            if sum(pair) < 0 and size + sum(pair) < 0:
                raise ValueError(
                    f"padding={padding} removes {-sum(pair)} elements from an axis of "
                    f"input_shape={input_shape} that has only {size}."
                )
