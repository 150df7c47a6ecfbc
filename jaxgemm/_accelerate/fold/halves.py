"""Finds the two halves of one array: of a product's result, or of a weight."""

import math
from typing import NamedTuple

from jax.export import is_symbolic_dim

from jaxgemm._accelerate.fold import views
from jaxgemm._accelerate.fold.fusion import Fusion, View
from jaxgemm._accelerate.graph import Atom, Graph, Step
from jaxgemm._product.steps.gate import Gate, HalvedGate
from jaxgemm._quant.blocks import with_entry


class Half(NamedTuple):
    whole: Atom
    axis: int
    is_second: bool

    @property
    def other(self) -> "Half":
        return self._replace(is_second=not self.is_second)


def half_of(graph: Graph, atom: Atom) -> Half | None:
    """If it is a half, which lies on the same devices as the other does."""
    step = graph.producer(atom)
    cut = _cut(step, atom) if step else None
    if step is None or cut is None:
        return None
    whole, (axis, start, length) = step.inputs[0], cut
    if any(map(is_symbolic_dim, (start, length, whole.aval.shape[axis]))):
        return None
    if not length or 2 * length != whole.aval.shape[axis] or start not in (0, length):
        return None
    return None if views.mesh_axes(whole)[axis] else Half(whole, int(axis), bool(start))


def _may_be_split(view: View, axis: int) -> bool:
    """Over Auto mesh axes. One that holds nothing but the pair is taken to be whole."""
    return view.shape[axis] > 2 and views.is_on_auto_axes(view.atom)


def _cut(step: Step, atom: Atom) -> tuple[int, int, int] | None:
    """The one axis along which that output is a part of the input, its start and its length."""
    params = step.params
    if step.name in ("split", "unstack") and len(step.outputs) == 2:
        sizes, index = params.get("sizes", (1, 1)), step.outputs.index(atom)
        return params["axis"], index * sizes[0], sizes[index]
    if step.name != "slice" or any(stride != 1 for stride in params["strides"] or ()):
        return None
    pairs = enumerate(zip(atom.aval.shape, step.inputs[0].aval.shape, strict=True))
    cut = [(axis, params["start_indices"][axis], new) for axis, (new, old) in pairs if new != old]
    return cut[0] if len(cut) == 1 else None


def can_halve(fusion: Fusion) -> bool:
    """Not under batch invariance: the batch may decide whether XLA gates, and so the bits."""
    return fusion.product.takes(Gate()) and not fusion.product.options.batch_invariant


def result_halves(graph: Graph, fusion: Fusion) -> tuple[int, Fusion, Fusion] | None:
    """If its result is only cut in two, along a label of one operand: that label, and each half.

    That operand becomes their `b`.
    """
    result = fusion.result
    users = graph.users(result.atom)
    parts = [var for step in users for var in step.outputs]
    if result.atom in graph.returned or len(parts) != 2 or not all(x.outputs for x in users):
        return None
    half = half_of(graph, parts[0])
    if half is None or half.other != half_of(graph, parts[1]):
        return None
    at = _axis_of(result, half)
    if at is None or result.shape[at] % 2:
        return None
    # If it is split, lowering cuts it so. Slices and reshapes may move fewer bytes than that.
    is_cut_alike = users[0].name == "split" and half.whole.aval.shape[half.axis] == result.shape[at]
    if _may_be_split(result, at) and not is_cut_alike:
        return None
    label, a, b = result.labels[at], fusion.operands["a"], fusion.operands["b"]
    if (label in a.labels) == (label in b.labels):
        return None
    fusion = fusion.with_operands(a=b, b=a) if label in a.labels else fusion
    shape = with_entry(result.shape, at, result.shape[at] // 2)
    first, second = (fusion.replace(result=View(var, result.labels, shape)) for var in parts)
    return (label, second, first) if half.is_second else (label, first, second)


def with_one_weight(graph: Graph, gated: Fusion) -> Fusion:
    """If its two weights are the halves of one array, it reads that, which XLA need not cut."""
    a, b, up = (gated.operands[role] for role in ("a", "b", "up"))
    half = half_of(graph, b.atom)
    if half is None or half.other != half_of(graph, up.atom) or not can_halve(gated):
        return gated
    at, shape = _axis_of(b, half), half.whole.aval.shape
    if at is None:  # which includes interleaved weights, whose halves no fast kernel reads
        return gated
    if shape[half.axis] == 2:
        label = 1 + max(x for view in gated.operands.values() for x in view.labels)
        whole = _with_axis(b.at(half.whole), at, label, 2)
        gated = _with_result_axis(gated, label)
    elif (label := b.labels[at]) not in a.labels:
        whole = View(half.whole, b.labels, with_entry(b.shape, at, 2 * b.shape[at]))
    else:
        return gated
    if _may_be_split(whole, at):
        return gated
    stored = views.views_of(graph, whole, ())[0]
    if graph.producer(stored.atom) is None:  # else an epilogue may hold the steps between them
        whole = stored
    product = gated.product.keeping(lambda step: not isinstance(step, Gate))
    return gated.replace(
        product=product.then(HalvedGate(label, half.is_second)),
        operands={"a": a, "b": whole},
    )


def _axis_of(view: View, half: Half) -> int | None:
    """The long axis of a view of the whole or of a half that starts where the halved one does."""
    before = math.prod(half.whole.aval.shape[: half.axis])
    return next(
        (x for x in views.long_axes(view.shape) if math.prod(view.shape[:x]) == before), None
    )


def _with_axis(view: View, at: int, label: int, size: int) -> View:
    labels, shape = view.labels, view.shape
    return View(view.atom, (*labels[:at], label, *labels[at:]), (*shape[:at], size, *shape[at:]))


def _with_result_axis(fusion: Fusion, label: int) -> Fusion:
    """Just before the weight's own labels, so that the gradient of both halves is one matrix."""
    shared, labels = fusion.operands["a"].labels, fusion.result.labels
    at = next((i for i, x in enumerate(labels) if x not in shared), len(labels))
    result, *saved = (_with_axis(x, at, label, 1) for x in (fusion.result, *fusion.saved))
    return fusion.replace(result=result, saved=tuple(saved))
