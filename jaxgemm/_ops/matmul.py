"""Turns the broadcasting of `jnp.matmul` into a product over labelled axes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgemm._base.meshes import permuted_sharding
from jaxgemm._base.options import current_options
from jaxgemm._base.tracing import traced_dot_general
from jaxgemm._ops.operands import multiply_operands
from jaxgemm._product.arrays import Labels
from jaxgemm._product.product import Product, Shape
from jaxgemm._product.quantized_operand import type_of


def multiply(
    operands: dict[str, Any],
    axes: dict[str, Labels],
    shape: Shape,
    precision: Any,
    out_sharding: Any,
    **fields: Any,
) -> jax.Array:
    """`axes` and `shape` come from `label_axes`, and `fields` are the Product's."""
    operands, axes = _drop_broadcast_axes(operands, axes, shape)
    fields |= {"precision": None, "options": current_options()}
    product = Product.labelled(axes, range(len(shape)), **fields)
    dimension_numbers, order = product.dimension_numbers()
    params = traced_dot_general(
        type_of(operands["a"]),
        type_of(operands["b"]),
        dimension_numbers,
        precision,
        out_sharding=permuted_sharding(_check_out_sharding(out_sharding, shape), order),
    ).params
    product = dataclasses.replace(product, precision=params["precision"])
    sharding = permuted_sharding(params["out_sharding"], np.argsort(order))
    return multiply_operands(product, operands, sharding)


def label_axes(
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
