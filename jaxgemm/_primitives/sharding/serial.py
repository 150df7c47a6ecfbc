"""Settings as JSON, which is the same in every process and runs no code when it is read.

A dataclass is written field by field, so one that gains a field needs no change here. Fields at
their default are left out, so that an older text still reads.
"""

import dataclasses
import enum
import json
import sys
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

_OF_JAX = {x.__name__: x for x in (lax.Precision, lax.DotAlgorithmPreset, lax.DotAlgorithm)}
_PACKAGE = __name__.partition(".")[0]


def dumps(value: Any) -> str:
    return json.dumps(_written(value), separators=(",", ":"))


def loads(text: str | bytes) -> Any:
    """Raises a ValueError for a text that names a class or a field which this version lacks."""
    try:
        return _read(json.loads(text))
    except (KeyError, TypeError) as error:
        raise ValueError(f"{type(error).__name__}: {error}") from error


def _written(value: Any) -> Any:
    """A scalar as it is, and anything else as a list that starts with what it is."""
    if isinstance(value, enum.Enum):
        return [_name_of(type(value)), value.name]
    if isinstance(value, np.dtype | type):
        return ["dtype", np.dtype(value).name]
    if isinstance(value, np.generic):
        return _written(value.item())
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, complex):
        return ["complex", value.real, value.imag]
    if isinstance(value, frozenset):
        return ["set", *sorted(map(_written, value), key=json.dumps)]
    if type(value) is tuple:
        return ["tuple", *map(_written, value)]
    return [_name_of(type(value)), {name: _written(x) for name, x in _fields(value).items()}]


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, tuple):
        return value._asdict()  # type: ignore[attr-defined]
    # What equality ignores cannot change a program, since JAX keys its own caches on that.
    pairs = ((x, getattr(value, x.name)) for x in dataclasses.fields(value) if x.compare)
    # NumPy takes None for float64, so a type may equal a default of None.
    return {x.name: y for x, y in pairs if type(y) is not type(x.default) or y != x.default}


def _name_of(kind: type) -> str:
    name = kind.__name__ if kind in _OF_JAX.values() else f"{kind.__module__}:{kind.__name__}"
    if _class_named(name) is not kind:
        raise TypeError(f"A {kind.__name__} cannot be among the settings of a product.")
    return name


def _class_named(name: str) -> Any:
    """None unless it is a plain record or an enumeration of ours. Nothing is imported for it."""
    module, _, own = name.rpartition(":")
    if module.partition(".")[0] != _PACKAGE or module not in sys.modules:
        return _OF_JAX.get(name)
    kind = vars(sys.modules[module]).get(own)
    if not isinstance(kind, type) or kind.__module__ != module:
        return None
    return kind if dataclasses.is_dataclass(kind) or issubclass(kind, tuple | enum.Enum) else None


def _read(data: Any) -> Any:
    if not isinstance(data, list):
        return data
    name, *parts = data
    if name in ("tuple", "set"):
        return (tuple if name == "tuple" else frozenset)(map(_read, parts))
    if name == "complex":
        return complex(*parts)
    if name == "dtype":
        return jnp.dtype(*parts)
    if (kind := _class_named(name)) is None:
        raise KeyError(name)
    (contents,) = parts
    if issubclass(kind, enum.Enum):
        return kind[contents]
    return kind(**{field: _read(x) for field, x in dict(contents).items()})
