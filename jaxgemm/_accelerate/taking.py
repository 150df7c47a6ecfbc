"""Takes the fusions of a graph that are predicted to gain, and leaves the others as written."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from jax.extend.core import JaxprEqn, Var

from jaxgemm._accelerate.fold.fusion import MATRICES, Fusion, context_of
from jaxgemm._accelerate.graph import Graph, Step, is_lax_product
from jaxgemm._accelerate.hoist.copying import Copier
from jaxgemm._accelerate.hoist.invariants import Invariants
from jaxgemm._accelerate.launch.siblings import families
from jaxgemm._accelerate.neighbours import (
    feeds_only_passes,
    has_fusable_source,
    has_fusable_use,
    is_layer,
    is_made_by_a_pass,
    is_updated_argument,
    keeps_its_type,
)
from jaxgemm._accelerate.origins import Origins
from jaxgemm._accelerate.problems import Problem, problem_of
from jaxgemm._accelerate.ties import ties
from jaxgemm._base import extension
from jaxgemm._base.devices import planning_device
from jaxgemm._base.options import Taking
from jaxgemm._product.arrays import RESULT
from jaxgemm._product.product import Product
from jaxgemm._route.estimate import gains
from jaxgemm._route.reasons import Choice, Lack, Reason
from jaxgemm._route.route import Verdict, judge
from jaxgemm._route.shares import gain_side_by_side

# A tie's derivatives then run on the kernels too: twice its work, and a little behind XLA.
_WITH_DERIVATIVES = 1.03


class Choices(NamedTuple):
    graph: Graph
    reasons: dict[JaxprEqn, Reason]  # for the products that are left


@dataclasses.dataclass(frozen=True)
class Taker:
    written: Graph
    quantized: Collection[Var]
    origins: Origins
    groups_siblings: bool

    def choose(self, folded: Graph, invariants: Invariants) -> Choices:
        tied = ties(folded, self.origins.is_differentiated)
        copier = Copier(folded, invariants, self.quantized)
        shuffled = {step: roles for tie in tied for step, roles in tie.items()}
        fusions = {}
        for step in (step for step in folded.steps if step.fusion is not None):
            fusion = self._in_context(folded, step, shuffled.get(step, ()))
            # Otherwise its neighbours' layouts, or a `vmap`, would decide what a copy costs.
            is_alone = step not in shuffled and not self.origins.copies
            uses_passes = is_alone and is_lax_product(step.eqn)
            fusions[step] = copier.reading_copies(step, fusion, uses_passes)
        origins = self.origins.through([*folded.steps, *copier.made.values()])
        if invariants.turns:
            fusions = {x: copier.reading_terms(x, fusion, origins) for x, fusion in fusions.items()}
        copies = list(copier.made.values())
        problems = {
            step: problem_of(folded, fusion, origins)
            for step, fusion in fusions.items()
            if fusion.product.options.weighs_time
        }
        verdicts = {step: _judge(x, fusions[step].presplit) for step, x in problems.items()}
        reasons = {step: x.why_leave for step, x in verdicts.items() if x.why_leave}

        for family in (
            families(folded) if self.groups_siblings and not origins.is_transformed else ()
        ):
            left = [step for step in family if step in reasons]
            is_a_matter_of_time = all(
                step in verdicts and verdicts[step].estimate for step in family
            )
            if left and is_a_matter_of_time and _siblings_gain([problems[x] for x in family]):
                for step in left:
                    del reasons[step]
        for tie in tied:
            timed = [step for step in tie if step in verdicts]
            # Only a shuffled array does: a sum lies alike whichever runs each shard.
            binds_derivatives = any(tie.values())
            factor = _WITH_DERIVATIVES if binds_derivatives and origins.is_differentiated else 1
            own = [verdicts[x] for x in timed]
            is_taken = tie.keys() <= fusions.keys() and _gain_together(own, factor)
            for step in timed:
                if is_taken:
                    reasons.pop(step, None)
                    if binds_derivatives:
                        fusions[step] = _tied(fusions[step], is_mapped=bool(origins.copies))
                else:
                    reasons.setdefault(step, Choice.TIED())
        for step in verdicts:  # judged apart, one twin might be taken and one left
            if step.outputs[0] in folded.twins:
                reasons.setdefault(step, Choice.TWINS())

        # Lowering weighs their time again, at the sizes that `vmap` and sharding give.
        taken = {step: x for step, x in fusions.items() if step not in reasons}
        whys = {eqn: why for step, why in reasons.items() for eqn in self._products_in(step)}
        return Choices(self._written_with([*folded.steps, *copies], taken), whys)

    def _written_with(self, steps: Sequence[Step], taken: Mapping[Step, Fusion]) -> Graph:
        """Each fusion stands where its result was made. The steps that it replaces then die."""
        if not taken:
            return self.written
        moved = {
            self.written.producer(step.outputs[0]): fusion.as_step(step.eqn)
            for step, fusion in taken.items()
        }
        added = [x for x in steps if x.fusion is None and x not in self.written.positions]
        return self.written.with_steps([*(moved.get(x, x) for x in self.written.steps), *added])

    def _products_in(self, step: Step) -> list[JaxprEqn]:
        """The products of a fusion: a gate's other one makes what it saves last."""
        behind = self.written.lineage(step.outputs[-1]) if len(step.fusion.saved) > 1 else ()
        return [step.eqn, *itertools.islice((x.eqn for x in behind if is_lax_product(x.eqn)), 1)]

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

        is_passed_on = feeds_only_passes(folded, result, self.origins.passed_on)
        context = dataclasses.replace(
            context_of(step),
            layers=roles(functools.partial(is_layer, given=self.origins.layers), False),
            looped=roles(self.origins.is_looped, False),
            updated=roles(is_updated_argument, False),
            beside_passes=roles(is_made_by_a_pass, is_passed_on),
            fusable=roles(has_fusable_source, has_fusable_use(folded, result)),
            shuffled=shuffled,
            is_differentiated=self.origins.is_differentiated or fusion.saves_signs,
            is_two_dots=len(set(self._products_in(step))) > 1,
            is_in_one_type=keeps_its_type(written, step.eqn.outvars[0], result),
        )
        return fusion.replace(product=dataclasses.replace(product, context=context))


def _gain_together(verdicts: Sequence[Verdict], factor: float) -> bool:
    if any(x.why_leave and x.estimate is None for x in verdicts):
        return False
    estimates = [x.estimate for x in verdicts if x.estimate]
    ours, plain = sum(x.ours for x in estimates), sum(x.plain for x in estimates)
    return not estimates or gains(factor * ours, plain)


def _tied(fusion: Fusion, is_mapped: bool) -> Fusion:
    """A `vmap` that has been counted is no reason to weigh it again."""
    product = fusion.product
    return fusion.replace(product=product.untimed() if is_mapped else product.taken(Taking.TIED))


def _judge(problem: Problem, presplit: str) -> Verdict:
    if not extension.is_built():
        return Verdict(Lack.EXTENSION())
    product, types = problem
    card = planning_device(product.options.device).name
    return _verdict(product, tuple(types.items()), presplit, card)


@functools.lru_cache(maxsize=4096)  # every layer of a model asks the same
def _verdict(
    product: Product, types: Sequence[tuple[str, Any]], presplit: str, card: str
) -> Verdict:
    return judge(product, dict(types), planning_device(product.options.device), presplit)


def _siblings_gain(problems: Sequence[Problem]) -> bool:
    card = planning_device(problems[0][0].options.device).name
    return _family_gains(tuple((x, tuple(types.items())) for x, types in problems), card)


@functools.lru_cache(maxsize=1024)
def _family_gains(problems: Sequence[tuple[Product, Sequence[tuple[str, Any]]]], card: str) -> bool:
    return gain_side_by_side([(product, dict(types)) for product, types in problems])
