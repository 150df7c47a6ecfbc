"""Takes the fusions of a graph that are predicted to gain, and leaves the others as written."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend.core import JaxprEqn, Var

from jaxgemm._accelerate.fold.fusion import MATRICES, Fusion, View, context_of, product_of
from jaxgemm._accelerate.fold.views import long_axes, mesh_axes
from jaxgemm._accelerate.graph import Graph, Step, is_lax_product
from jaxgemm._accelerate.launch.siblings import families
from jaxgemm._accelerate.neighbours import (
    feeds_only_passes,
    has_fusable_source,
    has_fusable_use,
    is_layer,
    is_made_by_a_pass,
)
from jaxgemm._accelerate.ties import ties
from jaxgemm._base import dtypes, extension
from jaxgemm._base.devices import planning_device
from jaxgemm._base.meshes import shard_count
from jaxgemm._product.arrays import RESULT
from jaxgemm._product.product import Product
from jaxgemm._route.call import Types
from jaxgemm._route.estimate import gains
from jaxgemm._route.reasons import Choice, Lack, Reason
from jaxgemm._route.route import Verdict, judge
from jaxgemm._route.shares import gain_side_by_side


class Choices(NamedTuple):
    graph: Graph
    reasons: dict[JaxprEqn, Reason]  # for the products that are left


@dataclasses.dataclass(frozen=True)
class Taker:
    written: Graph
    quantized: Collection[Var]
    layers: Collection[Var]
    groups_siblings: bool

    def choose(self, folded: Graph) -> Choices:
        tied = ties(folded)
        shuffled = {step: roles for tie in tied for step, roles in tie.items()}
        judged = {
            step: self._in_context(folded, step, shuffled.get(step, ()))
            for step in folded.steps
            if step.fusion is not None
        }
        verdicts = {step: self._judge(folded, fusion) for step, fusion in judged.items()}
        reasons = {step: verdict.why_leave for step, verdict in verdicts.items()}
        for family in families(folded) if self.groups_siblings else ():
            are_slow = [x.kind is Choice.XLA_IS_AS_FAST for x in map(reasons.get, family) if x]
            problems = [_on_one_device(folded, judged[step]) for step in family if are_slow]
            if are_slow and all(are_slow) and gain_side_by_side(problems):
                reasons |= dict.fromkeys(family)
        for tie in tied:
            timed = [x for x in tie if x in judged and judged[x].product.options.weighs_time]
            if tie.keys() <= judged.keys() and _gain_together([verdicts[step] for step in timed]):
                for step in timed:  # so that their derivatives, too, stay on the kernels
                    fusion = judged[step]
                    reasons[step], judged[step] = (
                        None,
                        fusion.replace(product=fusion.product.untimed()),
                    )
            else:
                reasons |= {step: reasons[step] or Choice.TIED() for step in timed}
        for step, fusion in judged.items():  # judged apart, one twin might be taken and one left
            if step.outputs[0] in folded.twins and fusion.product.options.weighs_time:
                reasons[step] = reasons[step] or Choice.TWINS()

        moved = {
            self.written.producer(step.outputs[0]): dataclasses.replace(step, fusion=_settled(x))
            for step, x in judged.items()
            if reasons[step] is None
        }
        added = [x for x in folded.steps if x.fusion is None and x not in self.written.positions]
        steps = [*(moved.get(step, step) for step in self.written.steps), *added]
        left = {eqn: why for step, why in reasons.items() if why for eqn in self._origins(step)}
        return Choices(self.written.with_steps(steps) if moved else self.written, left)

    def _origins(self, step: Step) -> list[JaxprEqn]:
        """The products of a fusion: a gate's other one makes what it saves last."""
        behind = self.written.lineage(step.outputs[-1]) if len(step.fusion.saved) > 1 else ()
        return [step.eqn, *itertools.islice((x.eqn for x in behind if is_lax_product(x.eqn)), 1)]

    def _judge(self, folded: Graph, fusion: Fusion) -> Verdict:
        if not fusion.product.options.weighs_time:
            return Verdict(None)
        if not extension.is_built():
            return Verdict(Lack.EXTENSION())
        product, types = _on_one_device(folded, fusion)
        card = planning_device(product.options.device).name
        return _verdict(product, tuple(types.items()), card)

    def _in_context(self, folded: Graph, step: Step, shuffled: tuple[str, ...]) -> Fusion:
        fusion: Fusion = step.fusion
        product = fusion.product
        matrices = {x: fusion.operands[x].atom for x in MATRICES if x in fusion.operands}
        matrices = {role: atom for role, atom in matrices.items() if isinstance(atom, Var)}
        is_packed = product.encoding and not is_lax_product(step.eqn)
        if is_packed or any(atom in self.quantized for atom in matrices.values()):
            # XLA would dequantize it, and whoever packed it wants the memory too.
            product = product.untimed()
        if not is_lax_product(step.eqn):
            return fusion.replace(product=product)
        written, result = self.written, fusion.result.atom

        def roles(of_operand: Callable[..., bool], is_result: bool) -> tuple[str, ...]:
            found = (role for role, atom in matrices.items() if of_operand(written, atom))
            return (*found, *[RESULT] * is_result)

        context = dataclasses.replace(
            context_of(step),
            layers=roles(functools.partial(is_layer, given=self.layers), False),
            beside_passes=roles(is_made_by_a_pass, feeds_only_passes(folded, result)),
            fusable=roles(has_fusable_source, has_fusable_use(folded, result)),
            shuffled=shuffled,
            is_two_dots=len(set(self._origins(step))) > 1,
        )
        return fusion.replace(product=dataclasses.replace(product, context=context))


def _gain_together(verdicts: Sequence[Verdict]) -> bool:
    if any(x.why_leave and x.estimate is None for x in verdicts):
        return False
    estimates = [x.estimate for x in verdicts if x.estimate]
    return not estimates or gains(sum(x.ours for x in estimates), sum(x.plain for x in estimates))


def _settled(fusion: Fusion) -> Fusion:
    """Lowering weighs the time again, at the sizes that `vmap` and sharding give.

    Not for codes, unless the program would decode them anyway.
    """
    if (context := fusion.product.context) and context.multiplies_as:
        return fusion
    a, b = (dtypes.is_narrow(fusion.operands[role].dtype) for role in ("a", "b"))
    return fusion.replace(product=fusion.product.untimed()) if a != b else fusion


def _on_one_device(graph: Graph, fusion: Fusion) -> tuple[Product, Types]:
    """As far as types show the shards."""
    product = product_of(fusion, graph.is_used)
    a, b, result = map(_shard_counts, (fusion.operands["a"], fusion.operands["b"], fusion.result))
    counts = {label: min(a[label], b[label]) for label in a.keys() & b.keys()} | result
    casts = dict(fusion.casts)
    return product, {
        role: jax.ShapeDtypeStruct(_shard_shape(view, counts), casts.get(role, view.dtype))
        for role, view in fusion.operands.items()
    }


def _shard_counts(view: View) -> dict[int, int]:
    """By label. Where a view is split, it differs from its value only in axes of 1."""
    aval, entries = view.atom.aval, mesh_axes(view.atom)
    if not any(entries):
        return {}
    pairs = zip(long_axes(view.shape), long_axes(aval.shape), strict=False)
    return {view.labels[own]: shard_count(aval.sharding.mesh, entries[x]) for own, x in pairs}


def _shard_shape(view: View, counts: Mapping[int, int]) -> tuple[Any, ...]:
    return tuple(-(-size // counts.get(label, 1)) for label, size in view.sizes.items())


@functools.lru_cache(maxsize=4096)  # every layer of a model asks the same
def _verdict(product: Product, types: Sequence[tuple[str, Any]], card: str) -> Verdict:
    return judge(product, dict(types), planning_device(product.options.device))
