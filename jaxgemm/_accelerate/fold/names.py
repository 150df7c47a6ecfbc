"""Keeps `checkpoint_name` out of the way of folding, and within the sight of a policy.

A name may pass to a value that takes no more memory, and that spares the backward pass as much.
"""

import itertools
from collections.abc import Collection, Iterator

from jax.extend.core import Var

from jaxgemm._accelerate.fold import views
from jaxgemm._accelerate.fold.fusion import Fusion
from jaxgemm._accelerate.graph import MOST_VIEWS, Atom, Graph, Step, is_product
from jaxgemm._product.names import Name


def is_name(step: Step) -> bool:
    return step.name == "name"


def named(fusion: Fusion, step: Step) -> Fusion:
    """With that step's name for what it has computed so far."""
    product = fusion.product
    steps = tuple(x.name for x in product.steps)
    name = Name(step.params["name"], step.outputs[0].aval.dtype, steps)
    return fusion.replace(product=product.naming([*product.names, name]))


def with_operands_named_early(graph: Graph, quantized: Collection[Var]) -> tuple[Graph, set[Step]]:
    """Moves each name of an operand ahead of the views before it. Gives the moved names too."""
    steps, moved = [], set()
    for step in graph.steps:
        is_dense = is_name(step) and step.outputs[0] not in quantized  # views of codes cost nothing
        before = list(_views_before(graph, step)) if is_dense else []
        if all(map(views.is_reshape, before)) or not _is_only_operand(graph, step.outputs[0]):
            steps.append(step)
            continue
        source = before[-1].inputs[0]
        steps.append(Step(step.eqn, [source], [Var(source.aval)]))
        moved.add(steps[-1])
        for view in reversed(before):
            outputs = step.outputs if view is before[0] else [Var(view.outputs[0].aval)]
            steps.append(Step(view.eqn, steps[-1].outputs, outputs))
    return graph.with_steps(steps) if moved else graph, moved


def _is_view(step: Step) -> bool:
    is_laid_out = step.name == "transpose" or views.is_reshape(step) or views.is_broadcast(step)
    return (is_laid_out or views.is_exact_cast(step)) and isinstance(step.inputs[0], Var)


def _views_before(graph: Graph, step: Step) -> Iterator[Step]:
    return itertools.takewhile(_is_view, graph.lineage(step.inputs[0]))


def _is_only_operand(graph: Graph, var: Atom, depth: int = MOST_VIEWS) -> bool:
    """Whether nothing but products reads it, or a view of it."""

    def leads_to_products(step: Step) -> bool:
        return depth > 0 and _is_view(step) and _is_only_operand(graph, step.outputs[0], depth - 1)

    users = graph.users(var)
    return var not in graph.returned and all(
        is_product(x.eqn) or leads_to_products(x) for x in users
    )
