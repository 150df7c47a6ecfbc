"""Makes one product of codes that a program multiplies group by group, scales, and adds up."""

import dataclasses
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from jax.extend.core import Var

from jaxgemm._accelerate.fold import strides, views
from jaxgemm._accelerate.fold.coded import Coded, Reading, Table, encoded
from jaxgemm._accelerate.fold.codes import in_context, suits_a_kernel
from jaxgemm._accelerate.fold.fusion import Fusion, View
from jaxgemm._accelerate.graph import MOST_VIEWS, Atom, Graph, Step, is_lax_product
from jaxgemm._base import dtypes
from jaxgemm._product.context import Context
from jaxgemm._product.product import Product


class _Sum(NamedTuple):
    """Of a product's result along one axis, once it is scaled."""

    group: int  # that axis's label
    scales: list[Table]
    result: View


def with_groups_summed(graph: Graph, quantized: Collection[Var]) -> Graph:
    """Of a graph whose fusions have their operands, and nothing after them yet."""
    sums = {
        graph.producer(x.fusion.result.atom): [*x.steps, x.fusion.as_step(step.eqn)]
        for step in graph.steps
        if (x := _reading(graph, step, quantized))
    }
    if not sums:
        return graph
    return graph.with_steps([x for step in graph.steps for x in sums.get(step, [step])])


def _reading(graph: Graph, step: Step, quantized: Collection[Var]) -> Reading | None:
    fusion: Fusion | None = step.fusion
    if fusion is None or not is_lax_product(step.eqn) or type(fusion.product) is not Product:
        return None
    narrow = [role for role in ("b", "a") if fusion.operands[role].dtype in dtypes.CODE_TYPES]
    atoms = [view.atom for view in (*fusion.operands.values(), fusion.result)]
    if not narrow or fusion.casts or not all(_is_free(x) and x not in quantized for x in atoms):
        return None
    if (found := _sum_after(graph, fusion.result)) is None:
        return None
    if (operands := _with_group_in_k(fusion, found.group)) is None:
        return None

    written, other = fusion.result.dtype, operands["a" if narrow[0] == "b" else "b"].dtype
    if not _is_hidden(other, written, found.result.dtype):
        return None
    tables: dict[str, list[Table]] = {}
    for table in found.scales:
        owners = [role for role in narrow if table.counts.keys() <= set(operands[role].labels)]
        if not owners:
            return None
        tables.setdefault(owners[0], []).append(table)
    coded = {role: Coded(operands[role], written, tuple(own)) for role, own in tables.items()}
    if not all(own.has_blocks for own in coded.values()):
        return None
    product = fusion.product.writing(dtype=found.result.dtype)
    whole = fusion.replace(product=product, operands=operands, result=found.result)
    context = Context(written, multiplies_as=other, partial_sums=fusion.result.sizes[found.group])
    reading = encoded(step, in_context(whole, context), coded)
    return reading if reading and suits_a_kernel(graph, whole, reading.fusion) else None


def _is_hidden(other: np.dtype, partial: np.dtype, result: np.dtype) -> bool:
    """Whether the program's own roundings hide a kernel's, against an operand of that type.

    It rounds the weights to a wide one, and sums fp8 in short runs where XLA may not.
    """
    if dtypes.is_narrow(other):
        return dtypes.BFLOAT16 in (partial, result)
    return other == partial or other == result == dtypes.BFLOAT16


def _is_free(atom: Atom) -> bool:
    """To be reshaped."""
    return isinstance(atom, Var) and strides.has_strides(atom) and not any(views.mesh_axes(atom))


def _sum_after(graph: Graph, partial: View) -> _Sum | None:
    """With the cast that follows it, if there is one."""
    scales: list[Table] = []
    for _ in range(MOST_VIEWS):
        step = graph.only_user(partial.atom)
        if step is None or partial.dtype not in dtypes.KERNEL_RESULTS:
            return None
        if step.name == "reduce_sum":
            return _summed(graph, step, partial, scales) if scales else None
        if step.name == "mul" and step.outputs[0].aval == partial.atom.aval:
            index = int(step.inputs[0] is partial.atom)
            source = strides.of_operand(graph, step, index, dtypes.KERNEL_RESULTS)
            if source is None or (table := Table.of(source, partial)) is None:
                return None
            scales.append(table)
        elif step.name == "transpose":
            moved = views.rearranged(partial, step.outputs[0], step.params["permutation"])
            if moved is None:
                return None
            partial = moved
        elif not (views.is_exact_cast(step) or views.is_reshape(step)):
            return None
        partial = partial.at(step.outputs[0])
    return None


def _summed(graph: Graph, step: Step, partial: View, scales: list[Table]) -> _Sum | None:
    (output,), shape = step.outputs, partial.atom.aval.shape
    kept = [axis for axis in range(len(shape)) if axis not in step.params["axes"]]
    if (result := views.rearranged(partial, output, kept)) is None:
        return None
    groups = set(partial.labels) - set(result.labels)
    if (cast := graph.only_user(output)) and views.is_cast(cast):
        is_narrowed = cast.outputs[0].aval.dtype in dtypes.KERNEL_INPUTS
        result = result.at(cast.outputs[0]) if is_narrowed and result.dtype.itemsize > 2 else result
    return _Sum(groups.pop(), scales, result) if len(groups) == 1 else None


def _with_group_in_k(fusion: Fusion, group: int) -> dict[str, View] | None:
    """The operands, if the one contracted axis follows the groups' in both. It takes that label."""
    contracted = [x for x in fusion.operands["a"].labels if x not in fusion.result.labels]
    operands = {}
    for role, view in fusion.operands.items():
        at = view.labels.index(group) if group in view.labels else None
        if at is None or len(contracted) != 1 or list(view.labels[at + 1 : at + 2]) != contracted:
            return None
        labels = (*view.labels[: at + 1], *view.labels[at + 2 :])
        shape = (*view.shape[:at], view.shape[at] * view.shape[at + 1], *view.shape[at + 2 :])
        operands[role] = dataclasses.replace(view, labels=labels, shape=shape)
    return operands
