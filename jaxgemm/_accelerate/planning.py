"""Chooses the steps that run in place of one jaxpr's equations."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jax.extend.core import JaxprEqn, Var

from jaxgemm._accelerate.calls.custom_decoders import with_decoders_joined
from jaxgemm._accelerate.fold import convolutions
from jaxgemm._accelerate.fold.folding import folded, stays_quantized
from jaxgemm._accelerate.graph import Graph, Step, is_product
from jaxgemm._accelerate.hoist.invariants import NO_LOOPS, Invariants, Loops
from jaxgemm._accelerate.launch import siblings
from jaxgemm._accelerate.merge.merging import merged
from jaxgemm._accelerate.origins import Origins
from jaxgemm._accelerate.rows import gathers
from jaxgemm._accelerate.rows.indices import CALLS, Indices, Known
from jaxgemm._accelerate.taking import Taker
from jaxgemm._accelerate.where import Asker
from jaxgemm._base import dtypes
from jaxgemm._base.compat import closed_form
from jaxgemm._base.options import Options
from jaxgemm._explain.scopes import Mark
from jaxgemm._kinds.conv.reference import LAX_P
from jaxgemm._ops.trees import is_quantized
from jaxgemm._primitives.primitive import product_p
from jaxgemm._route.reasons import Choice, Reason


class Plan(NamedTuple):
    graph: Graph
    # By `id`, the jaxprs of the `jit`s whose products were merged with others, and then left.
    # Judged apart, one might be taken, and XLA could no longer merge it.
    left: frozenset[int] = frozenset()
    indices: Indices | None = None  # if scatters are replaced, here and in its calls


@dataclasses.dataclass(frozen=True)
class Planner:
    options: Options
    asker: Asker | None
    marks: bool
    groups_siblings: bool
    value_of: Callable[[Any], Any]  # a constant
    left: frozenset[int]
    known: Known | None = None  # of its inputs, if scatters are replaced in the jaxpr around

    def plan(self, closed: Any, args: Mapping[Var, Any], origins: Origins, loops: Loops) -> Plan:
        """If nothing is taken, it has just the jaxpr's own equations."""
        if id(closed) in self.left:
            return Plan(Graph.as_written(closed), self.left)
        written, inlined = merged(Graph.of(closed))
        values = {**args, **{var: self.value_of(x) for var, x in written.consts.items()}}
        quantized = stays_quantized(written.steps, [x for x in values if is_quantized(values[x])])
        graph = with_decoders_joined(written, quantized, self._reads_codes)
        asked = {x: self._options_for(x.eqn) for x in graph.steps if is_any_product(x.eqn)}
        reasons = {step.eqn: Choice.WHERE() for step, own in asked.items() if own is None}
        options = {step: own for step, own in asked.items() if own is not None}
        graph, of_convolutions = convolutions.routed(graph, options)
        reasons |= of_convolutions
        if any(is_product(step.eqn) for step in options):
            taker = Taker(graph, quantized, origins, self.groups_siblings)
            invariants = Invariants.of(graph, closed.jaxpr.invars, loops)
            graph, of_products = taker.choose(folded(graph, quantized, options), invariants)
            reasons |= of_products
        if self.marks and reasons:
            graph = graph.with_steps([_marked(x, reasons.get(x.eqn)) for x in graph.steps])
        indices = None
        if self.known is not None or (
            any(gathers.sorts(x.eqn) for x in graph.steps) and self._takes_ragged(graph)
        ):
            indices = Indices(graph, self.known or frozenset())
            graph = gathers.without_scatters(graph, indices, quantized)
        if graph is written and not (quantized or self.marks):
            return Plan(Graph.as_written(closed), inlined)
        return Plan(siblings.grouped(graph) if self.groups_siblings else graph, indices=indices)

    def _takes_ragged(self, graph: Graph) -> bool:
        """Here, or in one of its calls."""
        ragged = [x for x in graph.steps if gathers.has_ragged_product(x.eqn)]
        if any(x.fusion or x.eqn.primitive is product_p for x in ragged):
            return True
        for call in (x for x in ragged if x.name in CALLS):
            inner = dataclasses.replace(self, asker=self.asker and self.asker.within(call.eqn))
            plan = inner.plan(closed_form(call.params["jaxpr"]), {}, Origins(), NO_LOOPS)
            if plan.indices or inner._takes_ragged(plan.graph):
                return True
        return False

    def _reads_codes(self, closed: Any) -> bool:
        steps = self.plan(closed, {}, Origins(), NO_LOOPS).graph.steps
        fusions = [x.fusion for x in steps if x.fusion]
        return any(dtypes.is_narrow(x.operands[role].dtype) for x in fusions for role in ("a", "b"))

    def _options_for(self, eqn: JaxprEqn) -> Options | None:
        """None if `where` leaves the product. A direct call has chosen for itself."""
        if product := eqn.params.get("product"):
            return product.options
        return self.asker.options_for(eqn, self.options) if self.asker else self.options


def is_any_product(eqn: JaxprEqn) -> bool:
    return is_product(eqn) or eqn.primitive is LAX_P


def _marked(step: Step, reason: Reason | None) -> Step:
    if reason is None:
        return step
    source = step.eqn.source_info
    marked = source.replace(name_stack=source.name_stack.extend(Mark(reason)))
    return dataclasses.replace(step, eqn=step.eqn.replace(source_info=marked))
