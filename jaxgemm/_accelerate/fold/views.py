"""Reads a product's operands through the transposes, reshapes, broadcasts and casts before it."""

import itertools
import math
from collections.abc import Collection, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxgemm._accelerate.fold.fusion import Fusion, View
from jaxgemm._accelerate.graph import Atom, Graph, Step
from jaxgemm._base import dtypes
from jaxgemm._base.meshes import partitions, shard_count
from jaxgemm._product.product import Shape
from jaxgemm._quant.reshaping import stretches

Stretch = tuple[list[int], list[int]]


def long_axes(shape: Shape) -> list[int]:
    """Axes of size 1 can go anywhere, so only the others are followed."""
    return [axis for axis, size in enumerate(shape) if size != 1]


def long_sizes(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def matching_axes(old: Shape, new: Shape) -> list[Stretch]:
    """For a reshape: the shortest runs of old and of new long axes that hold the same elements."""
    olds, news = iter(long_axes(old)), iter(long_axes(new))
    if long_sizes(old) == long_sizes(new):
        return [([one], [other]) for one, other in zip(olds, news, strict=True)]
    return [
        (list(itertools.islice(olds, count)), list(itertools.islice(news, len(sizes))))
        for count, sizes in stretches(long_sizes(old), list(long_sizes(new)))
    ]


def is_on_auto_axes(atom: Atom) -> bool:
    """Whether XLA may split it in ways that its type does not show."""
    mesh = atom.aval.sharding.mesh
    return shard_count(mesh, mesh.auto_axes) > 1


def mesh_axes(atom: Atom) -> list[Any]:
    """The Explicit mesh axes that split each of its axes."""
    return list(partitions(atom.aval.sharding.spec, atom.aval.ndim))


def is_reshape(step: Step) -> bool:
    """Whether it leaves every element where it lies, and on its device."""
    if step.name not in ("reshape", "squeeze", "broadcast_in_dim", "copy"):
        return False
    old, new = step.inputs[0], step.outputs[0]
    if step.name == "reshape" and step.params["dimensions"] is not None:
        return False
    if step.name == "broadcast_in_dim" and not _keeps_order(step):
        return False
    shapes = old.aval.shape, new.aval.shape
    if long_sizes(shapes[0]) == long_sizes(shapes[1]):
        old_axes, new_axes = (
            [mesh_axes(x)[i] for i in long_axes(x.aval.shape)] for x in (old, new)
        )
        return old_axes == new_axes
    is_static = all(isinstance(size, int) and size > 0 for shape in shapes for size in shape)
    return step.name == "reshape" and is_static and not any(mesh_axes(old) + mesh_axes(new))


def is_cast(step: Step) -> bool:
    """Whether it changes the element type and nothing else."""
    return step.name == "convert_element_type" and mesh_axes(step.inputs[0]) == mesh_axes(
        step.outputs[0]
    )


def is_idle_rounding(step: Step) -> bool:
    """`jax.checkpoint` rounds what it saves to the type that it already has."""
    if step.name != "reduce_precision":
        return False
    limits = jnp.finfo(step.inputs[0].aval.dtype)
    return (step.params["exponent_bits"], step.params["mantissa_bits"]) == (
        limits.nexp,
        limits.nmant,
    )


def is_exact_cast(step: Step) -> bool:
    if not is_cast(step):
        return False
    wide, narrow = step.outputs[0].aval.dtype, step.inputs[0].aval.dtype
    return holds(wide, narrow) or (wide == dtypes.INT32 and narrow in dtypes.INT8_TYPES)


def holds(wide: np.dtype, narrow: np.dtype) -> bool:
    """Whether `wide` is a floating-point type that has every value of `narrow`."""
    if not dtypes.is_wide_float(wide):
        return False
    limits = jnp.finfo(wide)
    if dtypes.is_integer(narrow):
        return jnp.iinfo(narrow).bits <= limits.nmant + 1
    if not jnp.issubdtype(narrow, jnp.floating):
        return False
    own = jnp.finfo(narrow)
    return own.nmant <= limits.nmant and limits.minexp <= own.minexp <= own.maxexp <= limits.maxexp


def is_broadcast(step: Step) -> bool:
    """Whether it repeats an array, whose own axes stay on their devices."""
    if step.name != "broadcast_in_dim" or not _keeps_order(step):
        return False
    old, new, kept = step.inputs[0], step.outputs[0], step.params["broadcast_dimensions"]
    return long_sizes(old.aval.shape) != long_sizes(new.aval.shape) and all(
        mesh_axes(old)[axis] == mesh_axes(new)[kept[axis]] for axis in long_axes(old.aval.shape)
    )


def _keeps_order(broadcast: Step) -> bool:
    kept = list(broadcast.params["broadcast_dimensions"])
    return len(broadcast.inputs) == 1 and kept == sorted(kept)


def kept_by(broadcast: Step) -> list[int]:
    """The result's axes along which it does not repeat."""
    kept = broadcast.params["broadcast_dimensions"]
    return [kept[axis] for axis in long_axes(broadcast.inputs[0].aval.shape)]


def is_lone_pvary(graph: Graph, step: Step) -> bool:
    """A product adds its own. With several users, each would then need a sum in the gradient.

    That sum has its operand's type, so one of a widened 16-bit array stays where it is.
    """
    if step.name != "pvary" or graph.only_user(step.outputs[0]) is None:
        return False
    casts = filter(is_exact_cast, itertools.takewhile(_is_view, graph.lineage(step.inputs[0])))
    types = ([atom.aval.dtype for atom in (*cast.inputs, *cast.outputs)] for cast in casts)
    return not any(old in dtypes.KERNEL_INPUTS and new != old for old, new in types)


def _is_view(step: Step) -> bool:
    is_rearranged = is_reshape(step) or is_broadcast(step) or step.name in ("transpose", "pvary")
    return is_rearranged or is_exact_cast(step)


def views_of(graph: Graph, view: View, optional: Collection[int]) -> list[View]:
    """The same operand from as far back as possible, once in each type that it has on the way.

    It loses those of the `optional` labels along which it is a broadcast.
    """
    found = []
    for step in graph.lineage(view.atom):
        if is_exact_cast(step):
            found.append(view)
        earlier = _before(graph, step, view, optional)
        if earlier is None:
            break
        view = earlier
    return [*found, view]


def _before(graph: Graph, step: Step, view: View, optional: Collection[int]) -> View | None:
    if is_exact_cast(step) or is_reshape(step) or is_lone_pvary(graph, step):
        return view.at(step.inputs[0])
    if step.name == "transpose":
        return rearranged(view, step.inputs[0], np.argsort(step.params["permutation"]).tolist())
    if is_broadcast(step) and (source := rearranged(view, step.inputs[0], kept_by(step))):
        return source if all(x in source.labels or x in optional for x in view.labels) else None
    return None


def rearranged(view: View, atom: Atom, axes: Sequence[int]) -> View | None:
    """Of `atom`, which has these axes of `view.atom`. None if a label spans several of those."""
    labels = {}
    for own, (axis, *more) in matching_axes(view.shape, view.atom.aval.shape):
        if more:
            return None
        labels[axis] = [view.labels[x] for x in own]
    long = [label for axis in axes for label in labels.get(axis, ())]
    short = [label for label, size in view.sizes.items() if size == 1]
    order, shape = [*short, *long], atom.aval.shape
    if len(long_axes(shape)) == len(long) and len(shape) == len(order):  # it needs no reshape
        order = [(short if size == 1 else long).pop(0) for size in shape]
    return View(atom, tuple(order), tuple(view.sizes[label] for label in order))


def with_repeats_split(graph: Graph, fusion: Fusion) -> Fusion:
    """Splits a batch axis that `jnp.repeat` made, so that its repeats become a broadcast."""
    for role, other in (("b", "a"), ("a", "b")):
        view = views_of(graph, fusion.operands[role], ())[-1]
        step, shape = graph.producer(view.atom), view.atom.aval.shape
        # On a mesh, the axis may have more shards than either of its parts can take.
        if step is None or not is_broadcast(step) or view.atom.aval.sharding.mesh.size > 1:
            continue
        for coarse, fine in matching_axes(view.shape, shape):
            label = view.labels[coarse[0]]
            is_batch = label in fusion.result.labels and label in fusion.operands[other].labels
            if is_batch and len(coarse) == 1 < len(fine) and not set(fine) <= set(kept_by(step)):
                return _split(fusion, label, [shape[axis] for axis in fine])
    return fusion


def _split(fusion: Fusion, label: int, sizes: Sequence[int]) -> Fusion:
    unused = 1 + max(x for view in fusion.operands.values() for x in view.labels)
    labels = range(unused, unused + len(sizes))

    def split(view: View) -> View:
        at = view.labels.index(label)
        assert view.shape[at] == math.prod(sizes)
        shape = (*view.shape[:at], *sizes, *view.shape[at + 1 :])
        return View(view.atom, (*view.labels[:at], *labels, *view.labels[at + 1 :]), shape)

    operands = {role: split(view) for role, view in fusion.operands.items()}
    return fusion.replace(operands=operands, result=split(fusion.result))
