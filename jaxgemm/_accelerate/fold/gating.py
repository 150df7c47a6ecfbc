"""Joins `act(x @ w_gate)` and `x @ w_up`, where they are multiplied, into one gated product.

They are two products, or the halves of one.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping

from jax.extend.core import Literal

from jaxgemm._accelerate.fold import views
from jaxgemm._accelerate.fold.fusion import Fusion, View
from jaxgemm._accelerate.fold.halves import can_halve, result_halves, with_one_weight
from jaxgemm._accelerate.fold.names import is_name, named
from jaxgemm._accelerate.graph import MOST_VIEWS, Atom, Graph, Step
from jaxgemm._base import dtypes
from jaxgemm._product.steps.gate import Gate, HalvedGate

_REPEATED = ("convert_element_type", "reshape", "transpose", "pvary", "name")


def gated_pairs(
    graph: Graph, fusions: Mapping[Step, Fusion]
) -> Iterator[tuple[Step, Step, Fusion]]:
    """The gate's step, the other product's step, and the fusion that replaces both."""
    plain = {x.result.atom: step for step, x in fusions.items() if _is_plain(x)}
    for step, gate in fusions.items():
        if not (gate.saved and _is_bare(gate)):
            continue
        for product, factor in multiplications(graph, gate.result.atom):
            other = None if isinstance(factor, Literal) else plain.get(factor)
            operands = other and _shared_operands(graph, gate, fusions[other])
            joined = other and operands and _joined(graph, gate, fusions[other], product, Gate())
            if other and joined and _can_run_together(graph, step, other):
                del plain[factor]
                yield step, other, with_one_weight(graph, joined.replace(operands=operands))
                break


def gated_halves(graph: Graph, whole: Fusion, extend: Callable[[Fusion], Fusion]) -> Fusion | None:
    """If one half of its result gates the other. `extend` folds what follows a half."""
    found = _is_plain(whole) and can_halve(whole) and result_halves(graph, whole)
    if not found:
        return None
    label, first, second = found[0], extend(found[1]), extend(found[2])
    if _long_labels(first.result) != _long_labels(second.result):
        return None
    for gate, up in ((first, second), (second, first)):
        for product, factor in multiplications(graph, gate.result.atom):
            if gate.saved and _is_plain(up) and factor is up.result.atom:
                return _joined(graph, gate, up, product, HalvedGate(label, gate is second))
    return None


def _long_labels(view: View) -> list[int]:
    return [view.labels[axis] for axis in views.long_axes(view.shape)]


def _is_plain(fusion: Fusion) -> bool:
    is_float = dtypes.is_wide_float(fusion.result.dtype)  # others wrap
    return _is_bare(fusion) and not fusion.saved and is_float


def _is_bare(fusion: Fusion) -> bool:
    has_one_branch = set(fusion.operands) == {"a", "b"} and not fusion.product.halves
    return has_one_branch and fusion.alpha.value == 1 and not fusion.casts


def multiplications(graph: Graph, var: Atom, depth: int = 0) -> Iterator[tuple[Atom, Atom]]:
    """Each product of `var` and a variable of its shape, also before that is widened or named."""
    for step in graph.users(var):
        if _keeps_value(step) and depth < MOST_VIEWS:
            yield from multiplications(graph, step.outputs[0], depth + 1)
        elif step.name == "mul" and step.inputs[0].aval == step.inputs[1].aval:
            factor = step.inputs[1] if step.inputs[0] is var else step.inputs[0]
            yield step.outputs[0], factor
            for earlier in itertools.takewhile(_keeps_value, graph.lineage(factor)):
                yield step.outputs[0], earlier.inputs[0]


def _keeps_value(step: Step) -> bool:
    return views.is_exact_cast(step) or is_name(step)


def _joined(graph: Graph, gate: Fusion, up: Fusion, product: Atom, step: Gate) -> Fusion | None:
    """The fusion that ends at their `product`."""
    gate, up = (_named_up_to(graph, each, product) for each in (gate, up))
    activated = [name for name in gate.product.names if name.follows(gate.product.steps)]
    if any(name.dtype.itemsize < gate.saved[0].dtype.itemsize for name in activated):
        return None  # the activation's argument would stand for a smaller array
    names = [*gate.product.names, *(dataclasses.replace(x, branch=1) for x in up.product.names)]
    return gate.replace(
        product=gate.product.then(step).naming(names),
        result=gate.result.at(product),
        saved=(*gate.saved, gate.result.at(up.result.atom)),
    )


def _named_up_to(graph: Graph, factor: Fusion, product: Atom) -> Fusion:
    """With the names that its result gets on the way to that multiplication."""
    multiplication = graph.producer(product)
    assert multiplication is not None
    for atom in multiplication.inputs:
        way = list(itertools.takewhile(_keeps_value, graph.lineage(atom)))
        sources = [step.inputs[0] for step in way]
        if factor.result.atom in sources:
            for step in filter(is_name, way[sources.index(factor.result.atom) :: -1]):
                factor = named(factor, step)
    return factor


def _shared_operands(graph: Graph, gate: Fusion, up: Fusion) -> dict[str, View] | None:
    settings = [(x.product.precision, x.product.options, x.result.shape) for x in (gate, up)]
    if settings[0] != settings[1] or gate.product.exchange != up.product.exchange:
        return None
    for roles in ("ab", "ba"):
        for up_roles in ("ab", "ba"):
            x, w_gate = (gate.operands[role] for role in roles)
            same_x, w_up = (up.operands[role] for role in up_roles)
            if x.shape != same_x.shape or not _is_same(graph, x.atom, same_x.atom):
                continue
            pairs = {
                *zip(same_x.labels, x.labels, strict=True),
                *zip(up.result.labels, gate.result.labels, strict=True),
            }
            label = dict(pairs)
            up_labels = tuple(label[own] for own in w_up.labels)
            is_one_to_one = len(pairs) == len(label) == len(set(label.values()))
            if is_one_to_one and View(w_gate.atom, up_labels, w_up.shape) == w_gate:
                return {"a": x, "b": w_gate, "up": w_gate.at(w_up.atom)}
    return None


def _is_same(graph: Graph, one: Atom, other: Atom) -> bool:
    """Flax casts a layer's input for each product anew."""
    if one is other:
        return True
    for first, second in zip(graph.lineage(one), graph.lineage(other), strict=False):
        if not (first.name == second.name in _REPEATED and first.params == second.params):
            return False
        if first.inputs[0] is second.inputs[0]:
            return True
    return False


def _can_run_together(graph: Graph, one: Step, other: Step) -> bool:
    first, second = sorted((one, other), key=graph.positions.__getitem__)
    return graph.can_precede(second.inputs, first)
