"""Checks the kinds of the arguments of the products, before anything is traced."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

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


def as_flag(name: str, value: Any) -> bool:
    if isinstance(value, int | np.bool_) and value in (0, 1):
        return bool(value)
    raise TypeError(
        f"{name} must be True or False, got {value!r}. Under jax.jit, name it in static_argnames."
    )


def as_dtype(out_dtype: DTypeLike) -> np.dtype:
    try:
        return jnp.dtype(out_dtype)
    except TypeError as error:
        raise TypeError(
            f"out_dtype must be a type such as jnp.bfloat16 or 'float32', got {out_dtype!r}."
        ) from error


def as_activation(value: Any) -> str:
    choices = f"one of {', '.join(map(repr, ACTIVATIONS))}"
    if isinstance(value, str):
        if value in ACTIVATIONS:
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
