"""Checks the arguments of `conv_dgrad`."""

import operator
from typing import Any

import jax
import jax.numpy as jnp

PADDING_NAMES = ("SAME", "SAME_LOWER", "VALID")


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


def as_input_shape(value: Any) -> tuple[int, ...]:
    if (shape := _integers(value, 4)) is None:
        raise _wrong_kind("input_shape must be four integers (N, H, W, C), such as x.shape", value)
    if any(size < 0 for size in shape):
        raise ValueError(f"input_shape must have no negative size, got {shape}.")
    return shape


def as_steps(name: str, value: Any) -> tuple[int, ...]:
    if (steps := _integers(value, 2)) is None:
        raise _wrong_kind(f"{name} must be two integers, for H and W, such as (2, 2)", value)
    if min(steps) < 1:
        raise ValueError(f"{name} must be at least 1 along each axis, got {steps}.")
    return steps


def as_padding(value: Any) -> Any:
    rule = (
        f"padding must be {', '.join(map(repr, PADDING_NAMES))} or a (low, high) pair of integers "
        "for each of H and W, such as ((1, 1), (0, 1))"
    )
    if isinstance(value, str):
        if value.upper() not in PADDING_NAMES:
            raise ValueError(f"{rule}, got {value!r}.")
        return value.upper()
    try:
        pairs = tuple(_integers(pair, 2) for pair in value)
    except TypeError:
        pairs = ()
    if len(pairs) != 2 or None in pairs:
        raise _wrong_kind(rule, value)
    return pairs


def check_operands(dy: Any, w: Any, input_shape: tuple[int, ...]) -> None:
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


def check_cropping(padding: Any, input_shape: tuple[int, ...]) -> None:
    if not isinstance(padding, str):
        for size, pair in zip(input_shape[1:3], padding, strict=True):
            if sum(pair) < 0 and size + sum(pair) < 0:
                raise ValueError(
                    f"padding={padding} removes {-sum(pair)} elements from an axis of "
                    f"input_shape={input_shape} that has only {size}."
                )
