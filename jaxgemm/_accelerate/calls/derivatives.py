"""Differentiates a function of several arguments along only those that have a tangent."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero


def of_some(fn: Callable[..., Any], args: Sequence[Any]) -> Callable[[Mapping[int, Any]], Any]:
    """`fn` as a function of some of its arguments, by position. The others are these."""
    return lambda given: fn(*(given.get(index, arg) for index, arg in enumerate(args)))


def nonzero(tangents: Sequence[Any]) -> dict[int, Any]:
    return {index: x for index, x in enumerate(tangents) if not isinstance(x, SymbolicZero)}


def jvp(fn: Callable[..., Any], args: Sequence[Any], tangents: dict[int, Any]) -> tuple[Any, Any]:
    return jax.jvp(of_some(fn, args), ({index: args[index] for index in tangents},), (tangents,))
