"""Checks the arguments of the products: their kinds before anything is traced, then their types."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from jaxgemm._base import dtypes
from jaxgemm._ops.quantized import QuantizedOperand
from jaxgemm._product.steps.activation import ACTIVATIONS
from jaxgemm._quant.array import QuantizedArray


def as_multiplicand(name: str, value: Any) -> Any:
    return value if isinstance(value, QuantizedArray) else as_array(name, value)


def as_array(name: str, value: Any) -> Any:
    if isinstance(value, jax.Array):
        return value
    if isinstance(value, QuantizedArray):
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


@contextlib.contextmanager
def noting_types(advice: str, **arrays: Any) -> Iterator[None]:
    """A drop-in keeps the errors of `jax.lax`, which seldom say what was passed."""
    try:
        yield
    except (TypeError, ValueError) as error:
        given = (f"{name} is {x.dtype}{list(x.shape)}" for name, x in arrays.items())
        error.add_note(f"Here {', '.join(given)}. {advice}")
        raise


def as_dtype(out_dtype: DTypeLike) -> np.dtype:
    try:
        return jnp.dtype(out_dtype)
    except TypeError as error:
        raise TypeError(
            f"out_dtype must be a type such as jnp.bfloat16 or 'float32', got {out_dtype!r}."
        ) from error


def as_activation(value: Any, also: tuple[str, ...] = ()) -> str:
    choices = f"one of {', '.join(map(repr, (*ACTIVATIONS, *also)))}"
    if isinstance(value, str):
        if value in ACTIVATIONS or value in also:
            return value
        raise ValueError(
            f"activation must be {choices}, got {value!r}. Apply any other to the result."
        )
    if not callable(value):
        raise TypeError(f"activation must be {choices}, got {value!r}.")
    name = getattr(getattr(value, "func", value), "__name__", type(value).__name__)
    if name == "gelu" and not getattr(value, "keywords", {}).get("approximate", True):
        name = "gelu_exact"
    fix = f"Pass activation={name!r}." if name in ACTIVATIONS else "Apply it to the result."
    raise TypeError(f"activation must be {choices}, got the function {name}. {fix}")


def check_numeric(operands: Mapping[str, Any], names: Mapping[str, str]) -> None:
    """`names` holds what the caller calls a role, where that differs."""
    for role, operand in operands.items():
        if not jnp.issubdtype(operand.dtype, jnp.number):
            name = names.get(role, role)
            raise TypeError(
                f"{name} has dtype {operand.dtype}, but gemm takes integer, floating-point or "
                f"complex values. Convert it, as in {name}.astype(jnp.bfloat16)."
            )


def check_activation(activation: str | None, result: np.dtype, fix_for_integers: str) -> None:
    if activation is not None and dtypes.is_complex(result):
        raise TypeError(
            f"activation={activation!r} takes real values, but the result is {result}. Multiply "
            "with gemm and no activation, and apply a complex one to its result."
        )
    whole = [name for name, entry in ACTIVATIONS.items() if entry.takes_integers]
    if activation not in (None, *whole) and dtypes.is_integer(result):
        raise TypeError(
            f"activation={activation!r} needs a floating-point result, but this one is {result}, "
            f"which takes only {' or '.join(map(repr, whole))}. {fix_for_integers}"
        )


def result_type(a: Any, b: Any, out_dtype: np.dtype | None) -> np.dtype:
    if out_dtype is None:
        for own, other in ((a, b), (b, a)):
            if isinstance(own, QuantizedOperand) and dtypes.is_narrow(other.dtype):
                return own.dtype
        return dtypes.default_result_type(a.dtype, b.dtype) or _promoted_type(a, b)
    if not _holds(out_dtype, a.dtype) or not _holds(out_dtype, b.dtype):
        raise TypeError(
            f"out_dtype={out_dtype} cannot hold the product of {a.dtype} and {b.dtype}. Pick a "
            "type of the operands' kind or above (integer, floating-point, complex), and convert "
            "the result yourself."
        )
    return jax.dtypes.canonicalize_dtype(out_dtype)


def _promoted_type(a: Any, b: Any) -> np.dtype:
    try:
        return jnp.result_type(*(x if isinstance(x, jax.Array) else x.dtype for x in (a, b)))
    except ValueError as error:  # JAX's TypePromotionError, which jnp.matmul raises too
        error.add_note(
            f"So {a.dtype} by {b.dtype} has no default result type. With gemm, name one, as in "
            "out_dtype=jnp.float32."
        )
        raise


def _holds(target: np.dtype, source: np.dtype) -> bool:
    """Whether `target` is of the kind of `source` or above: integer, floating-point, complex."""
    if dtypes.is_complex(source):
        return dtypes.is_complex(target)
    return dtypes.is_inexact(target) or (dtypes.is_integer(target) and dtypes.is_integer(source))


def _wrong_kind(what: str, scalar_type: np.dtype) -> TypeError:
    wider = "complex64" if dtypes.is_inexact(scalar_type) else "float32"
    return TypeError(
        f"{what}, but this product is scaled and summed in {scalar_type}. Pass a value of that "
        f"kind, or ask for a wider result, as in out_dtype=jnp.{wider}."
    )


def epilogue_operand(name: str, operand: jax.Array, scalar_type: np.dtype) -> jax.Array:
    is_scalar = name in ("alpha", "beta")
    if is_scalar and operand.ndim != 0:
        raise ValueError(
            f"{name} must be a scalar, got shape {operand.shape}. For one value a matrix, "
            "map over it with jax.vmap."
        )
    if not _holds(scalar_type, operand.dtype):
        raise _wrong_kind(f"{name} has dtype {operand.dtype}", scalar_type)
    if not is_scalar and operand.dtype in dtypes.KERNEL_RESULTS:
        return operand  # the kernels widen it as they read
    return lax.convert_element_type(operand, scalar_type)


def constant(name: str, value: complex, scalar_type: np.dtype) -> complex:
    if dtypes.is_complex(scalar_type):
        return value
    if value.imag == 0 and dtypes.is_inexact(scalar_type):
        return float(value.real)
    if value.imag == 0 and float(value.real).is_integer():
        limits = jnp.iinfo(scalar_type)
        if limits.min <= int(value.real) <= limits.max:
            return int(value.real)
    raise _wrong_kind(f"{name} is {value}", scalar_type)
