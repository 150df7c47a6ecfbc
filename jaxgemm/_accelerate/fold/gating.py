"""Joins `act(x @ w_gate)` and `x @ w_up`, where they are multiplied, into one gated product."""

import itertools
from collections.abc import Iterator, Mapping

from jax.extend.core import Literal

from jaxgemm._accelerate.fold import views
from jaxgemm._accelerate.fold.fusion import Fusion, View
from jaxgemm._accelerate.graph import MOST_VIEWS, Atom, Graph, Step
from jaxgemm._base import dtypes
from jaxgemm._product.steps.gate import Gate

_REPEATED = ("convert_element_type", "reshape", "transpose", "pvary")


def gated_pairs(
    graph: Graph, fusions: Mapping[Step, Fusion]
) -> Iterator[tuple[Step, Step, Fusion]]:
    """The gate's step, the other product's step, and the fusion that replaces both."""
    plain = {
        x.result.atom: step
        for step, x in fusions.items()
        if _is_bare(x) and not x.saved and dtypes.is_wide_float(x.result.dtype)  # others wrap
    }
    for step, gate in fusions.items():
        if not (gate.saved and _is_bare(gate)):
            continue
        for product, factor in multiplications(graph, gate.result.atom):
            other = None if isinstance(factor, Literal) else plain.get(factor)
            joined = other and _joined(graph, gate, fusions[other])
            if other and joined and _can_run_together(graph, step, other):
                del plain[factor]
                yield step, other, joined.replace(result=joined.result.at(product))
                break


def _is_bare(fusion: Fusion) -> bool:
    return set(fusion.operands) == {"a", "b"} and fusion.alpha.value == 1 and not fusion.casts


def multiplications(graph: Graph, var: Atom, depth: int = 0) -> Iterator[tuple[Atom, Atom]]:
    """Each product of `var` and a variable of its shape, and that variable before any widening."""
    for step in graph.users(var):
        if views.is_exact_cast(step) and depth < MOST_VIEWS:
            yield from multiplications(graph, step.outputs[0], depth + 1)
        elif step.name == "mul" and step.inputs[0].aval == step.inputs[1].aval:
            factor = step.inputs[1] if step.inputs[0] is var else step.inputs[0]
            yield step.outputs[0], factor
            for cast in itertools.takewhile(views.is_exact_cast, graph.lineage(factor)):
                yield step.outputs[0], cast.inputs[0]


def _joined(graph: Graph, gate: Fusion, up: Fusion) -> Fusion | None:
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
                operands = {"a": x, "b": w_gate, "up": w_gate.at(w_up.atom)}
                saved = (*gate.saved, gate.result.at(up.result.atom))
                return gate.then(Gate()).replace(operands=operands, saved=saved)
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
