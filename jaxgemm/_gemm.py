"""`gemm`: checks its arguments, and turns matmul broadcasting into labelled axes."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike, DTypeLike

from jaxgemm import _dtypes
from jaxgemm._canonical import cached_trace, hashable, traced_dot_general
from jaxgemm._operands import multiply_operands, paired, type_of
from jaxgemm._options import current_options
from jaxgemm._primitives import Product
from jaxgemm._primitives.product import Labels, Shape
from jaxgemm._primitives.specs import permuted_sharding
from jaxgemm._quant.array import QuantizedArray


def gemm(
    a: ArrayLike | QuantizedArray,
    b: ArrayLike | QuantizedArray,
    c: ArrayLike | None = None,
    *,
    alpha: ArrayLike = 1.0,
    beta: ArrayLike | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
    out_dtype: DTypeLike | None = None,
    precision: lax.PrecisionLike = None,
    out_sharding: Any = None,
) -> jax.Array:
    """`alpha * op(a) @ op(b) + beta * c`, accumulated in f32 (int32 for integers), rounded once.

    Shapes follow `jnp.matmul`: leading axes broadcast, and 1-D operands work. Neither a transpose
    nor a broadcast copies an operand. Against f16 or bf16, the other one may be narrow (an 8-bit
    or 4-bit array, or a `QuantizedArray`), and stays so in memory.

    Args:
      a: `[..., M, K]`, or `[..., K, M]` with `transpose_a`.
      b: `[..., K, N]`, or `[..., N, K]` with `transpose_b`.
      c: anything that broadcasts to the result. It does not affect the result's type.
      alpha: a scalar. A Python or NumPy number is compiled in; an array may be traced.
      beta: a scalar likewise, 1 by default. Where it is 0, a NaN in `c` stays out.
      transpose_a: swap the last two axes of `a`. A vector is its own transpose.
      transpose_b: the same for `b`.
      out_dtype: the result's type. By default that of `jnp.matmul`, except that 8-bit integers
        give int32, two fp8 operands bf16, and a narrow operand times f16 or bf16 that 16-bit type.
      precision: as in `jax.lax.dot_general`.
      out_sharding: the result's sharding over Explicit mesh axes, as in `jnp.matmul`.

    Returns:
      `[..., M, N]`, without M if `a` is a vector and without N if `b` is.
    """
    if beta is not None and c is None:
        raise ValueError(f"beta={beta} scales c, but c is None. Pass c, or leave beta out.")
    operands: dict[str, Any] = {"a": a, "b": b} if c is None else {"a": a, "b": b, "c": c}
    constants = {"alpha": 1.0, "beta": 1.0}
    for name, scalar in (("alpha", alpha), ("beta", 1.0 if beta is None else beta)):
        if isinstance(scalar, int | float | complex | np.number):
            constants[name] = hashable(scalar)
        else:
            operands[name] = scalar
    for name, operand in operands.items():
        if not isinstance(operand, jax.Array):
            operands[name] = _as_array(name, operand)
    return _gemm(
        operands,
        constants["alpha"],
        constants["beta"],
        _as_flag("transpose_a", transpose_a),
        _as_flag("transpose_b", transpose_b),
        None if out_dtype is None else _as_dtype(out_dtype),
        hashable(precision),
        out_sharding,
    )


def _as_array(name: str, value: Any) -> Any:
    if isinstance(value, QuantizedArray):
        if name in ("a", "b"):
            return value
        raise TypeError(
            f"{name} is a QuantizedArray, but only a and b may be. Pass {name}.dequantize()."
        )
    if hasattr(value, "__jax_array__"):
        return value.__jax_array__()
    if isinstance(value, np.ndarray | np.generic | int | float | complex):
        return value
    raise TypeError(
        f"{name} must be a JAX or NumPy array or a number, got {type(value).__name__}. "
        "Convert it with jnp.asarray."
    )


def _as_flag(name: str, value: Any) -> bool:
    if isinstance(value, int | np.bool_) and value in (0, 1):
        return bool(value)
    raise TypeError(
        f"{name} must be True or False, got {value!r}. Under jax.jit, name it in static_argnames."
    )


def _as_dtype(out_dtype: DTypeLike) -> np.dtype:
    try:
        return jnp.dtype(out_dtype)
    except TypeError as error:
        raise TypeError(
            f"out_dtype must be a type such as jnp.bfloat16 or 'float32', got {out_dtype!r}."
        ) from error


@cached_trace(static_argnums=range(1, 8))
def _gemm(
    operands: dict[str, Any],
    alpha: complex,
    beta: complex,
    transpose_a: bool,
    transpose_b: bool,
    out_dtype: np.dtype | None,
    precision: Any,
    out_sharding: Any,
) -> jax.Array:
    pair, notes = paired(operands["a"], operands["b"])
    operands = {**operands, **pair}
    dtype = _result_type(operands, out_dtype)
    scalar_type = _dtypes.epilogue_type(operands["a"].dtype, operands["b"].dtype, dtype)
    operands = {
        name: operand if name in ("a", "b") else _epilogue_operand(name, operand, scalar_type)
        for name, operand in operands.items()
    }
    shape, axes = _label_axes(operands, transpose_a, transpose_b)
    operands, axes = _drop_broadcast_axes(operands, axes, shape)
    product = Product(
        labels=(),
        rank=len(shape),
        dtype=dtype,
        precision=None,
        options=current_options(),
        alpha=_constant("alpha", alpha, scalar_type),
        beta=_constant("beta", beta, scalar_type),
        notes=notes,
    ).relabelled(axes)

    dimension_numbers, order = product.dimension_numbers()
    params = traced_dot_general(
        type_of(operands["a"]),
        type_of(operands["b"]),
        dimension_numbers,
        precision,
        out_sharding=permuted_sharding(_check_out_sharding(out_sharding, shape), order),
    ).params
    product = dataclasses.replace(product, precision=params["precision"])
    if product.beta == 0:
        operands.pop("c", None)
    sharding = permuted_sharding(params["out_sharding"], np.argsort(order))
    result = multiply_operands(product, operands, sharding)
    return result if out_dtype is None else result.astype(dtype)  # a type asked for is not weak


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


def _result_type(operands: dict[str, jax.Array], out_dtype: np.dtype | None) -> np.dtype:
    for name, operand in operands.items():
        if not jnp.issubdtype(operand.dtype, jnp.number):
            raise TypeError(
                f"{name} has dtype {operand.dtype}, but gemm takes integer, floating-point or "
                f"complex values. Convert it, as in {name}.astype(jnp.bfloat16)."
            )
    a, b = operands["a"], operands["b"]
    if out_dtype is None:
        promoted = (x if isinstance(x, jax.Array) else x.dtype for x in (a, b))
        return _dtypes.default_result_type(a.dtype, b.dtype) or jnp.result_type(*promoted)
    if not _holds(out_dtype, a.dtype) or not _holds(out_dtype, b.dtype):
        raise TypeError(
            f"out_dtype={out_dtype} cannot hold the product of {a.dtype} and {b.dtype}. Pick a "
            "type of the operands' kind or above (integer, floating-point, complex), and convert "
            "the result yourself."
        )
    return jax.dtypes.canonicalize_dtype(out_dtype)


def _holds(target: np.dtype, source: np.dtype) -> bool:
    """Whether `target` is of the kind of `source` or above: integer, floating-point, complex."""
    if _dtypes.is_complex(source):
        return _dtypes.is_complex(target)
    return _dtypes.is_inexact(target) or (_dtypes.is_integer(target) and _dtypes.is_integer(source))


def _wrong_kind(what: str, scalar_type: np.dtype) -> TypeError:
    wider = "complex64" if _dtypes.is_inexact(scalar_type) else "float32"
    return TypeError(
        f"{what}, but this product is scaled and summed in {scalar_type}. Pass a value of that "
        f"kind, or ask for a wider result, as in out_dtype=jnp.{wider}."
    )


def _epilogue_operand(name: str, operand: jax.Array, scalar_type: np.dtype) -> jax.Array:
    if name != "c" and operand.ndim != 0:
        raise ValueError(
            f"{name} must be a scalar, got shape {operand.shape}. For one value a matrix, "
            "map over it with jax.vmap."
        )
    if not _holds(scalar_type, operand.dtype):
        raise _wrong_kind(f"{name} has dtype {operand.dtype}", scalar_type)
    if name == "c" and operand.dtype in _dtypes.KERNEL_RESULTS:
        return operand  # the kernels widen it as they read
    return lax.convert_element_type(operand, scalar_type)


def _constant(name: str, value: complex, scalar_type: np.dtype) -> complex:
    if _dtypes.is_complex(scalar_type):
        return value
    if value.imag == 0 and _dtypes.is_inexact(scalar_type):
        return float(value.real)
    if value.imag == 0 and float(value.real).is_integer():
        return int(value.real)
    raise _wrong_kind(f"{name} is {value}", scalar_type)


def _label_axes(
    operands: dict[str, jax.Array], transpose_a: bool, transpose_b: bool
) -> tuple[Shape, dict[str, Labels]]:
    """The result's shape, and for each operand the result axis (or K) that each axis stands for."""
    a, b = operands["a"], operands["b"]
    for name in ("a", "b"):
        if operands[name].ndim == 0:
            raise ValueError(
                f"{name} is a scalar, but gemm multiplies vectors and matrices. "
                "To scale a product, use alpha."
            )
    try:
        batch = jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise ValueError(
            f"The leading axes of a {a.shape} and b {b.shape} do not broadcast: "
            f"{a.shape[:-2]} and {b.shape[:-2]} must agree from the right, or be 1."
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
        raise ValueError(
            f"a has shape {a.shape} with transpose_a={transpose_a}, so K={a_sizes[k]}, but b has "
            f"shape {b.shape} with transpose_b={transpose_b}, so K={b_sizes[k]}. They must be "
            "equal: a is [..., M, K] and b is [..., K, N], each swapped by its transpose flag."
        )
    shape = tuple(batch)
    shape += (a_sizes[m],) if a.ndim > 1 else ()
    shape += (b_sizes[n],) if b.ndim > 1 else ()

    for name in operands.keys() - axes.keys():
        own = operands[name].shape
        trailing = zip(reversed(own), reversed(shape), strict=False)
        if len(own) > rank or any(size not in (1, full) for size, full in trailing):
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
