"""Finds short products with an operand in common, such as Q, K and V, to run side by side."""

import collections
import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

from jax.extend.core import JaxprEqn

from jaxgemm._accelerate.graph import Graph, Step, variables
from jaxgemm._accelerate.traced import Traced
from jaxgemm._base.devices import planning_device
from jaxgemm._base.extension import is_built, native
from jaxgemm._kinds.ragged.product import RaggedProduct
from jaxgemm._primitives.siblings import Member, as_siblings, can_be_member
from jaxgemm._product.product import Product
from jaxgemm._route.shares import shares_side_by_side

# Multiply-adds. A larger product is long enough to hide its start, so the planner is not asked.
MOST_WORK = 2**33


def families(graph: Graph) -> list[list[Step]]:
    """Of two or more, in order."""
    found: dict[Step, list[Step]] = {}
    eldest: dict[Any, Step] = {}  # the latest family of each operand
    for step in (x for x in graph.steps if _is_short(x) and x.outputs[0] not in graph.twins):
        assert step.fusion is not None
        operands = variables(step.fusion.operands[role].atom for role in ("a", "b"))
        for first in (eldest[var] for var in operands if var in eldest):
            has_room = len(found[first]) < native().MOST_PRODUCTS
            if has_room and graph.can_precede(step.inputs, first):
                found[first].append(step)
                break
        else:
            found[step] = [step]
            eldest |= dict.fromkeys(operands, step)
    return [family for family in found.values() if len(family) > 1]


def grouped(graph: Graph) -> Graph:
    """Each family of siblings becomes one step, where its first member stood."""
    steps = {step: step for step in graph.steps}
    for first, *younger in families(graph):
        steps[first] = _as_step((first, *younger))
        for step in younger:
            del steps[step]
    return graph if len(steps) == len(graph.steps) else graph.with_steps(list(steps.values()))


def _is_short(step: Step) -> bool:
    if step.fusion is None or isinstance(step.fusion.product, RaggedProduct):
        return False
    sizes = collections.ChainMap(*(step.fusion.operands[role].sizes for role in ("a", "b")))
    return is_short(sizes.values())


def is_short(sizes: Collection[Any]) -> bool:
    return is_built() and all(isinstance(x, int) for x in sizes) and math.prod(sizes) <= MOST_WORK


def _as_step(family: tuple[Step, ...]) -> Step:
    inputs = [atom for step in family for atom in step.inputs]
    outputs = [atom for step in family for atom in step.outputs]
    return Step(family[0].eqn, inputs, outputs, siblings=family)


def bind(
    family: Sequence[Step], values: Sequence[Any], run: Callable[[Step, list[Any]], Sequence[Any]]
) -> list[Any]:
    """`run` binds one member. All their outputs, in order."""

    def apart(*values: Any) -> list[Any]:
        rest = iter(values)
        return [x for step in family for x in run(step, [next(rest) for _ in step.inputs])]

    traced = Traced.of(apart, values)
    return traced.edited(eqns=_merged(traced.closed.jaxpr.eqns))(*values)


def _merged(eqns: list[JaxprEqn]) -> list[JaxprEqn]:
    """With the products that wait for no other as one equation, if that is quicker."""
    before, products, after = [], [], []
    late: set[Any] = set()
    for eqn in eqns:
        if not late.isdisjoint(variables(eqn.invars)):
            after.append(eqn)
        elif can_be_member(eqn):
            products.append(eqn)
        else:
            before.append(eqn)
            continue
        late.update(eqn.outvars)
    problems = tuple((x.params["product"], tuple(atom.aval for atom in x.invars)) for x in products)
    if len({eqn.ctx for eqn in products}) > 1 or not _gain(problems, planning_device(None).name):
        return eqns
    return [*before, as_siblings(products, tuple(map(Member.of, products))), *after]


@functools.lru_cache(maxsize=1024)  # every layer of a model asks the same, on the same card
def _gain(problems: tuple[tuple[Product, tuple[Any, ...]], ...], card: str) -> bool:
    named = [(product, product.named(avals)) for product, avals in problems]
    return shares_side_by_side(named, "cuda") is not None
