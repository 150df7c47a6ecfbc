"""Runs JAX's primitives on a QuantizedArray without unpacking it, where that is exact."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.errors import InconclusiveDimensionOperation
from jax.export import is_symbolic_dim
from jax.sharding import NamedSharding

from jaxgemm._accelerate.graph import Step
from jaxgemm._base.errors import fault_of
from jaxgemm._base.meshes import explicit_sharding, varying_over
from jaxgemm._ops.quantized import QuantizedOperand, type_of
from jaxgemm._ops.trees import is_quantized
from jaxgemm._quant.array import QuantizedArray
from jaxgemm._quant.decoding import marked
from jaxgemm._quant.sharding import all_gathered, part_over

# What a QuantizedArray raises.
_REFUSALS = (ValueError, TypeError, IndexError, InconclusiveDimensionOperation)


class StaysDense(Exception):
    """Says why a step cannot take a packed array."""


def dense_type(value: Any) -> ShapedArray:
    return type_of(QuantizedOperand(value._storage()) if is_quantized(value) else value)


def dequantized(value: Any, reason: str) -> Any:
    """`value` as an array. If it was quantized, `explain` will give the reason."""
    if not is_quantized(value):
        return value
    return QuantizedArray._from_storage(marked(value._storage(), reason)).dequantize()


def reshaped(value: Any, shape: Sequence[int]) -> Any:
    if not is_quantized(value):
        return value if jnp.shape(value) == tuple(shape) else lax.reshape(value, shape)
    try:
        return value.reshape(shape)
    except ValueError as error:
        return lax.reshape(dequantized(value, fault_of(error)), shape)


def is_lookup(step: Step) -> bool:
    """Rows of a table are activations, not weights, so they are decoded as they are read."""
    if step.name == "dynamic_slice":
        return step.inputs[0].aval.ndim == 2 and 1 in step.params["slice_sizes"]
    return step.name == "gather" and step.inputs[0].aval.ndim == 2


def why_unscannable(stack: Any) -> str:
    is_blocked = is_quantized(stack) and stack.ndim <= stack._layout.rank
    return "scan runs along an axis that is blocked or transposed" if is_blocked else ""


def apply(step: Step, values: Sequence[Any]) -> list[Any]:
    """The step's outputs. Raises StaysDense if it needs the values of a QuantizedArray."""
    if step.name not in RULES or (step.name not in LEAFWISE and any(map(is_quantized, values[1:]))):
        raise StaysDense(f"{step.name} needs its values")
    try:
        results = RULES[step.name](step, *values)
    except _REFUSALS as error:
        sizes = (size for atom in (step.inputs[0], *step.outputs) for size in atom.aval.shape)
        if any(map(is_symbolic_dim, sizes)):
            raise StaysDense(f"{step.name} needs its values, as a size is symbolic") from None
        raise StaysDense(fault_of(error)) from None
    results = results if step.eqn.primitive.multiple_results else [results]
    if is_lookup(step):
        results = [x.dequantize() if is_quantized(x) else x for x in results]
    return [_placed(value, var.aval) for value, var in zip(results, step.outputs, strict=True)]


def _placed(value: Any, aval: ShapedArray) -> Any:
    sharding = explicit_sharding(aval)
    if sharding is None or dense_type(value).sharding == sharding:
        return value
    return value.shard(sharding) if is_quantized(value) else jax.reshard(value, sharding)


def _reshape(step: Step, array: QuantizedArray) -> QuantizedArray:
    shape = step.outputs[0].aval.shape
    if step.name == "reshape" and step.params["dimensions"] is not None:
        array = array.transpose(step.params["dimensions"])
    if step.name == "broadcast_in_dim":
        if np.prod(shape) != array.size:
            raise StaysDense("it is broadcast")
        array = array.transpose(np.argsort(step.params["broadcast_dimensions"]).tolist())
    return array.reshape(shape)


def _slice(step: Step, array: QuantizedArray) -> QuantizedArray:
    starts, limits = step.params["start_indices"], step.params["limit_indices"]
    return array[tuple(map(slice, starts, limits, step.params["strides"] or [1] * array.ndim))]


def _split(step: Step, array: QuantizedArray) -> list[QuantizedArray]:
    edges = np.cumsum([0, *step.params["sizes"]]).tolist()
    return [_along(array, step.params["axis"], x) for x in map(slice, edges, edges[1:])]


def _unstack(step: Step, array: QuantizedArray) -> list[QuantizedArray]:
    return [_along(array, step.params["axis"], index) for index in range(len(step.outputs))]


def _along(array: QuantizedArray, axis: int, *index: Any) -> QuantizedArray:
    return array[(*[slice(None)] * axis, *index)]


def _dynamic_slice(step: Step, array: QuantizedArray, *starts: Any) -> QuantizedArray:
    for axis, (start, size) in enumerate(zip(starts, step.params["slice_sizes"], strict=True)):
        if size == array.shape[axis]:
            continue
        start = jnp.clip(jnp.asarray(start).astype(int), 0, array.shape[axis] - size)
        if size == 1:  # a slice of each leaf, which a kernel reads in place
            array = _along(_along(array, axis, start), axis, None)
        elif axis == 0 or axis < array.ndim - 2:
            array = _along(array, axis, start + jnp.arange(size))
        else:
            raise StaysDense("its columns are sliced at a traced offset")
    return array


def _gather(step: Step, array: QuantizedArray, indices: jax.Array) -> Any:
    """One axis indexed by an array, and the others whole."""
    numbers, sizes = step.params["dimension_numbers"], step.params["slice_sizes"]
    cut = {axis for axis, size in enumerate(sizes) if size != array.shape[axis]}
    axis, *more = {*cut, *numbers.collapsed_slice_dims} or (-1,)
    if more or axis not in numbers.start_index_map or sizes[axis] != 1:
        raise StaysDense("it is gathered along several axes, or in part")
    if numbers.operand_batching_dims:
        raise StaysDense("each of its matrices is gathered by its own indices")
    indices = jnp.asarray(indices).astype(int)
    last = np.array([array.shape[x] - sizes[x] for x in numbers.start_index_map])
    inside = jnp.clip(indices, 0, np.expand_dims(last, tuple(range(indices.ndim - 1))))
    rows = _along(array, axis, inside[..., numbers.start_index_map.index(axis)])
    if not numbers.collapsed_slice_dims:
        rows = _along(rows, axis + indices.ndim - 1, None)

    index_axes = list(range(axis, axis + indices.ndim - 1))
    others = [x for x in range(rows.ndim) if x not in index_axes]
    if step.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP:
        found = jnp.expand_dims((inside == indices).all(-1), others)
        rows = _filled(rows, found, step.params["fill_value"], is_lookup(step))
    order = [(others if x in numbers.offset_dims else index_axes).pop(0) for x in range(rows.ndim)]
    return rows.transpose(order)


def _filled(rows: QuantizedArray, found: jax.Array, fill: Any, decodes: bool) -> Any:
    if decodes:
        return jnp.where(found, rows.dequantize(), jnp.asarray(fill, rows.dtype))
    stored = rows._storage()
    found = found.transpose(np.argsort(stored.axes).tolist())
    if not np.isnan(fill) or jnp.broadcast_shapes(found.shape, stored.scale.shape) != (
        stored.scale.shape
    ):
        raise StaysDense("a gather fills it where an index is out of range")
    scale = jnp.where(found, stored.scale, jnp.asarray(np.nan, stored.scale.dtype))
    return QuantizedArray._from_storage(dataclasses.replace(stored, scale=scale))


def _constrain(step: Step, array: QuantizedArray) -> QuantizedArray:
    if step.params["layout"] is not None:
        raise StaysDense("it is given a layout")
    return array.shard(step.params["sharding"])


def _reshard(step: Step, array: QuantizedArray) -> QuantizedArray:
    """Moves it to the mesh of its type, as `auto_axes` does. `apply` then gives it that spec."""
    mesh = step.outputs[0].aval.sharding.mesh

    def moved(leaf: jax.Array) -> jax.Array:
        own = jax.typeof(leaf).sharding
        if own.mesh == mesh:
            return leaf
        return jax.reshard(leaf, part_over(NamedSharding(mesh, own.spec), mesh.explicit_axes))

    return jax.tree.map(moved, array)


def _device_put(step: Step, *values: Any) -> list[Any]:
    if len(values) > 1:
        raise StaysDense("device_put moves it together with other arrays")
    (array,), (target,) = values, step.params["devices"]
    if isinstance(target, NamedSharding):
        return [array.shard(target)]
    return [jax.tree.map(lambda leaf: jax.device_put(leaf, target), array)]


def _round(step: Step, array: QuantizedArray) -> QuantizedArray:
    limits = jnp.finfo(array.dtype)
    if step.params["exponent_bits"] < limits.nexp or step.params["mantissa_bits"] < limits.nmant:
        raise StaysDense("reduce_precision rounds it")
    return array


def _on_each_leaf(step: Step, array: QuantizedArray) -> QuantizedArray:
    return jax.tree.map(lambda leaf: step.bind(leaf)[0], array)


def _vary(step: Step, array: QuantizedArray) -> QuantizedArray:
    return jax.tree.map(lambda leaf: varying_over(leaf, step.params["axes"]), array)


def _all_gather(step: Step, array: QuantizedArray) -> QuantizedArray:
    axis, names = step.params["all_gather_dimension"], frozenset(step.params["axis_name"])
    is_checked = bool(step.inputs[0].aval.manual_axis_type.varying)

    def gather(leaf: jax.Array, axis: int) -> jax.Array:
        leaf = varying_over(leaf, names) if is_checked else leaf
        return step.bind(leaf, all_gather_dimension=axis, tiled=True)[0]

    shard = array if step.params["tiled"] else _along(array, axis, None)
    return QuantizedArray._from_storage(all_gathered(shard._storage(), axis, names, gather))


LEAFWISE = ("optimization_barrier",)  # any of whose operands may be quantized
RULES: dict[str, Callable[..., Any]] = {
    "convert_element_type": lambda step, array: array.astype(step.params["new_dtype"]),
    "transpose": lambda step, array: array.transpose(step.params["permutation"]),
    **dict.fromkeys(("reshape", "squeeze", "broadcast_in_dim"), _reshape),
    "slice": _slice,
    "split": _split,
    "unstack": _unstack,
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "sharding_constraint": _constrain,
    "reshard": _reshard,
    "device_put": _device_put,
    "reduce_precision": _round,
    **dict.fromkeys(("copy", "name", "stop_gradient"), _on_each_leaf),
    "pvary": _vary,
    **dict.fromkeys(("all_gather", "all_gather_invariant"), _all_gather),
    "optimization_barrier": lambda step, *values: lax.optimization_barrier(list(values)),
}
