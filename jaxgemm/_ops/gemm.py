"""`gemm` and `gated_gemm`: products with the broadcasting of `jnp.matmul`, and their steps."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike, DTypeLike

from jaxgemm._base import dtypes
from jaxgemm._base.meshes import permuted_sharding
from jaxgemm._base.options import current_options
from jaxgemm._base.tracing import as_flag, broadcasts_to, cached_trace, hashable, traced_equation
from jaxgemm._ops import arguments
from jaxgemm._ops.operands import multiply_operands
from jaxgemm._ops.quantized import paired, paired_twice, type_of
from jaxgemm._product.arrays import Labels
from jaxgemm._product.product import Product, Shape
from jaxgemm._product.steps import Step
from jaxgemm._product.steps.activation import Activation
from jaxgemm._product.steps.alpha import Alpha
from jaxgemm._product.steps.bias import Bias
from jaxgemm._product.steps.gate import Gate
from jaxgemm._product.steps.residual import Residual
from jaxgemm._product.steps.scale import Scale
from jaxgemm._quant.array import QuantizedArray

_NAMES = {"a": "a", "b": "b"}
_GATED_NAMES = {"a": "x", "b": "w_gate", "up": "w_up"}


def gemm(
    a: ArrayLike | QuantizedArray,
    b: ArrayLike | QuantizedArray,
    c: ArrayLike | None = None,
    *,
    alpha: ArrayLike = 1.0,
    beta: ArrayLike | None = None,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    activation: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
    out_dtype: DTypeLike | None = None,
    precision: lax.PrecisionLike = None,
    out_sharding: Any = None,
) -> jax.Array:
    """`activation(alpha * scale * (op(a) @ op(b)) + beta * c + bias)`, rounded once.

    It is found in f32, or int32. Shapes follow `jnp.matmul`: leading axes broadcast, and 1-D
    operands work. Neither a transpose nor a broadcast copies an operand. Against f16 or bf16, the
    other one may be narrow (an 8-bit or 4-bit array, or a `QuantizedArray`), and stays so in
    memory. Two fp8 or two 8-bit integer operands, quantized or not, are multiplied as they are.

    Args:
      a: `[..., M, K]`, or `[..., K, M]` with `transpose_a`.
      b: `[..., K, N]`, or `[..., N, K]` with `transpose_b`.
      c: anything that broadcasts to the result. It does not affect the result's type.
      alpha: a scalar. A Python or NumPy number is compiled in; an array may be traced.
      beta: a scalar likewise, 1 by default. Where it is 0, a NaN in `c` stays out.
      scale: a vector over the result's columns, `[N]` or `[1, N]`, or over its rows, `[M, 1]`. Its
        leading axes broadcast as those of `c` do. The result must be floating-point.
      bias: anything that broadcasts to the result, such as `[N]` or `[M, 1]`. Like `c`, it does
        not affect the result's type.
      activation: None, or a name such as "relu", "silu", "gelu" (the tanh form, as `jax.nn.gelu`)
        or "gelu_exact". The error for an unknown one lists them all.
      transpose_a: swap the last two axes of `a`. A vector is its own transpose.
      transpose_b: the same for `b`.
      out_dtype: the result's type. By default that of `jnp.matmul`, except that 8-bit integers
        give int32, two fp8 operands bf16, and a narrow operand times f16, bf16 or f32 that type.
        Against another narrow operand, a `QuantizedArray` gives the type that it stands for.
      precision: as in `jax.lax.dot_general`. On a GPU, f32 operands are rounded to tf32 unless it
        is "highest" or XLA may keep them exact. "F16_F16_F16" sums f16 operands in f16, and
        "ANY_F8_ANY_F8_F32_FAST_ACCUM" leaves fp8 sums in the tensor cores' short accumulator.
      out_sharding: the result's sharding over Explicit mesh axes, as in `jnp.matmul`.

    Returns:
      `[..., M, N]`, without M if `a` is a vector and without N if `b` is.
    """
    if beta is not None and c is None:
        raise ValueError(f"beta={beta} scales c, but c is None. Pass c, or leave beta out.")
    operands = {"a": arguments.as_multiplicand("a", a), "b": arguments.as_multiplicand("b", b)}
    for name, array in (("c", c), ("scale", scale), ("bias", bias)):
        if array is not None:
            operands[name] = arguments.as_array(name, array)
    constants = {"alpha": 1.0, "beta": 1.0}
    for name, scalar in (("alpha", alpha), ("beta", 1.0 if beta is None else beta)):
        if isinstance(scalar, int | float | complex | np.number):
            constants[name] = hashable(scalar)
        else:
            operands[name] = arguments.as_array(name, scalar)
    return _gemm(
        operands,
        constants["alpha"],
        constants["beta"],
        None if activation is None else arguments.as_activation(activation),
        (as_flag("transpose_a", transpose_a), as_flag("transpose_b", transpose_b)),
        None if out_dtype is None else arguments.as_dtype(out_dtype),
        hashable(precision),
        out_sharding,
    )


@cached_trace(static_argnums=range(1, 8))
def _gemm(
    operands: dict[str, Any],
    alpha: complex,
    beta: complex,
    activation: str | None,
    transposes: tuple[bool, bool],
    out_dtype: np.dtype | None,
    precision: Any,
    out_sharding: Any,
) -> jax.Array:
    pair = paired(operands["a"], operands["b"])
    operands = {**operands, **pair}
    arguments.check_numeric(operands, _NAMES)
    dtype = arguments.result_type(pair["a"], pair["b"], out_dtype)
    arguments.check_activation(activation, dtype, "Ask for one, as in out_dtype=jnp.float32.")
    if "scale" in operands:
        _check_scale(operands, dtype)
    scalar_type = dtypes.epilogue_type(pair["a"].dtype, pair["b"].dtype, dtype)
    operands = {
        name: operand if name in pair else arguments.epilogue_operand(name, operand, scalar_type)
        for name, operand in operands.items()
    }
    shape, axes = _label_axes(operands, _NAMES, transposes)
    if "scale" in operands:
        operands[Scale().role], axes[Scale().role] = operands.pop("scale"), axes.pop("scale")
    alpha = arguments.constant("alpha", alpha, scalar_type)
    beta = arguments.constant("beta", beta, scalar_type)
    steps: list[Step] = [Alpha(alpha), Scale(), Bias()]
    steps += [Residual(beta)] if beta != 0 else []
    steps += [Activation(activation)] if activation else []
    result = _multiply(operands, axes, shape, precision, out_sharding, dtype=dtype, steps=steps)
    return result if out_dtype is None else result.astype(dtype)  # a type asked for is not weak


def _check_scale(operands: Mapping[str, Any], result: np.dtype) -> None:
    if not dtypes.is_inexact(result):
        raise TypeError(
            f"scale needs a floating-point result, but this one is {result}. Ask for one, as in "
            "out_dtype=jnp.float32."
        )
    shape = operands["scale"].shape
    if min(operands[x].ndim for x in ("a", "b", "scale")) > 1 and 1 not in shape[-2:]:
        raise ValueError(
            f"scale has shape {shape}, but it must be a vector: [..., 1, N] or [N] for the "
            "result's columns, or [..., M, 1] for its rows. Multiply the result by a matrix."
        )


def gated_gemm(
    x: ArrayLike | QuantizedArray,
    w_gate: ArrayLike | QuantizedArray,
    w_up: ArrayLike | QuantizedArray,
    *,
    activation: str = "silu",
    out_sharding: Any = None,
) -> jax.Array:
    """`activation(x @ w_gate) * (x @ w_up)`, accumulated in f32 and rounded once.

    Shapes and types follow `gemm`. One kernel reads both weights if they are stored alike;
    otherwise there are two products, and `explain` says why. With narrow weights, the activated
    gate is rounded to the result's type before it multiplies.

    Args:
      x: `[..., M, K]`, or `[K]`.
      w_gate: `[..., K, N]`, dense or a `QuantizedArray`.
      w_up: the same, of the same shape.
      activation: any of `gemm`'s, such as "silu" (SwiGLU), "gelu" (GeGLU) or "relu" (ReGLU).
      out_sharding: the result's sharding over Explicit mesh axes, as in `jnp.matmul`.

    Returns:
      `[..., M, N]`, without M if `x` is a vector.
    """
    arrays = map(arguments.as_multiplicand, _GATED_NAMES.values(), (x, w_gate, w_up))
    return _gated_gemm(*arrays, arguments.as_activation(activation), out_sharding)


@cached_trace(static_argnums=(3, 4))
def _gated_gemm(x: Any, w_gate: Any, w_up: Any, activation: str, out_sharding: Any) -> jax.Array:
    if w_gate.shape != w_up.shape:
        raise ValueError(
            f"w_gate has shape {w_gate.shape}, but w_up has shape {w_up.shape}. They must be "
            "equal: both are [..., K, N]."
        )
    operands = paired_twice(x, w_gate, w_up)
    arguments.check_numeric(operands, _GATED_NAMES)
    dtype = jnp.promote_types(
        *(arguments.result_type(operands["a"], operands[role], None) for role in ("b", "up"))
    )
    arguments.check_activation(activation, dtype, "Convert x, as in x.astype(jnp.bfloat16).")
    shape, axes = _label_axes(operands, _GATED_NAMES)
    steps = Activation(activation), Gate()
    return _multiply(operands, axes, shape, None, out_sharding, dtype=dtype, steps=steps)


def _multiply(
    operands: dict[str, Any],
    axes: dict[str, Labels],
    shape: Shape,
    precision: Any,
    out_sharding: Any,
    **fields: Any,
) -> jax.Array:
    """`axes` and `shape` come from `_label_axes`, and `fields` are the Product's."""
    operands, axes = _drop_broadcast_axes(operands, axes, shape)
    fields |= {"precision": None, "options": current_options()}
    product = Product.labelled(axes, range(len(shape)), **fields)
    dimension_numbers, order = product.dimension_numbers()
    params = traced_equation(
        lax.dot_general,
        (type_of(operands["a"]), type_of(operands["b"])),
        dimension_numbers,
        precision,
        out_sharding=permuted_sharding(_check_out_sharding(out_sharding, shape), order),
    ).params
    product = dataclasses.replace(product, precision=params["precision"])
    sharding = permuted_sharding(params["out_sharding"], np.argsort(order))
    return multiply_operands(product, operands, sharding)


def _label_axes(
    operands: Mapping[str, Any], names: Mapping[str, str], transposes: tuple[bool, ...] = ()
) -> tuple[Shape, dict[str, Labels]]:
    """The result's shape, and for each operand the result axis (or K) that each axis stands for.

    For errors, `names` holds what the caller calls `a` and `b`. It may have no transpose flags.
    """
    a, b = operands["a"], operands["b"]
    transpose_a, transpose_b = transposes or (False, False)
    for role in ("a", "b"):
        if operands[role].ndim == 0:
            raise ValueError(
                f"{names[role]} is a scalar, but gemm multiplies vectors and matrices. "
                + ("To scale a product, use alpha." if transposes else "Give it an axis for K.")
            )
    try:
        batch = jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise ValueError(
            f"The leading axes of {names['a']} {a.shape} and {names['b']} {b.shape} do not "
            f"broadcast: {a.shape[:-2]} and {b.shape[:-2]} must agree from the right, or be 1."
        ) from None
    rank = len(batch) + (a.ndim > 1) + (b.ndim > 1)
    m, n, k = len(batch), rank - 1, rank

    def labels(operand: jax.Array, matrix: Labels) -> Labels:
        leading = range(len(batch) - (operand.ndim - 2), len(batch))
        return (k,) if operand.ndim == 1 else (*leading, *matrix)

    axes = {
        "a": labels(a, (k, m) if transpose_a else (m, k)),
        "b": labels(b, (n, k) if transpose_b else (k, n)),
    }
    a_sizes, b_sizes = (dict(zip(axes[x], operands[x].shape, strict=True)) for x in ("a", "b"))
    if a_sizes[k] != b_sizes[k]:
        a_flag, b_flag = (
            f" with transpose_{role}={flag}" if transposes else ""
            for role, flag in (("a", transpose_a), ("b", transpose_b))
        )
        raise ValueError(
            f"{names['a']} has shape {a.shape}{a_flag}, so K={a_sizes[k]}, but {names['b']} has "
            f"shape {b.shape}{b_flag}, so K={b_sizes[k]}. They must be equal: {names['a']} is "
            f"[..., M, K] and {names['b']} is [..., K, N]"
            + (", each swapped by its transpose flag." if transposes else ".")
        )
    shape = tuple(batch)
    shape += (a_sizes[m],) if a.ndim > 1 else ()
    shape += (b_sizes[n],) if b.ndim > 1 else ()

    if "up" in operands:
        axes["up"] = axes["b"]
    for name in sorted(operands.keys() - axes.keys()):
        own = operands[name].shape
        if not broadcasts_to(own, shape):
            raise ValueError(
                f"{name} has shape {own}, which does not broadcast to the result's {shape}. "
                "From the right, each of its axes must have the result's size or size 1."
            )
        axes[name] = tuple(range(rank - len(own), rank))
    return shape, axes


def _drop_broadcast_axes(
    operands: dict[str, jax.Array], axes: dict[str, Labels], shape: Shape
) -> tuple[dict[str, jax.Array], dict[str, Labels]]:
    """Squeezes out stretched axes of size 1, so that a label has one size wherever it appears."""
    squeezed, kept = {}, {}
    for name, operand in operands.items():
        stretched = [
            axis
            for axis, label in enumerate(axes[name])
            if label < len(shape) and operand.shape[axis] != shape[label]
        ]
        squeezed[name] = operand.squeeze(stretched) if stretched else operand
        kept[name] = tuple(label for axis, label in enumerate(axes[name]) if axis not in stretched)
    return squeezed, kept


def _check_out_sharding(out_sharding: Any, shape: Shape) -> Any:
    spec = getattr(out_sharding, "spec", out_sharding)
    if spec is not None and not isinstance(spec, jax.P):
        raise TypeError(
            f"out_sharding must be a PartitionSpec, a NamedSharding or None, got {out_sharding!r}."
        )
    if spec is not None and len(spec) > len(shape):
        raise ValueError(
            f"out_sharding={spec} has {len(spec)} entries, but the result has shape {shape}. "
            f"Give at most {len(shape)}."
        )
    return out_sharding
