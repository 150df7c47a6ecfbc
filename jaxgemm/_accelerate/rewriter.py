"""The interpreter: evaluates a jaxpr with its products folded and its QuantizedArrays packed."""

import collections
import dataclasses
import functools
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import source_info_util
from jax.extend.core import Literal, Var

from jaxgemm._accelerate import packed, stand_ins
from jaxgemm._accelerate.calls import custom_rules, defined, linear, nested, remat3
from jaxgemm._accelerate.calls.closures import Closures, call_capturing
from jaxgemm._accelerate.calls.untouched import is_untouched
from jaxgemm._accelerate.depth import with_spare_frames
from jaxgemm._accelerate.fold import fusion
from jaxgemm._accelerate.graph import Graph, Step, variables
from jaxgemm._accelerate.hoist.invariants import NO_LOOPS, Invariants, Loops
from jaxgemm._accelerate.launch import siblings
from jaxgemm._accelerate.origins import NOTHING_GIVEN, Given, Origins
from jaxgemm._accelerate.planning import Planner, is_any_product
from jaxgemm._accelerate.rows.gathers import moves_rows
from jaxgemm._accelerate.rows.indices import CALLS, Indices, Known
from jaxgemm._accelerate.traced import Traced, as_weak_as
from jaxgemm._accelerate.weights.advice import offer_advice
from jaxgemm._accelerate.where import Asker
from jaxgemm._base.compat import LATE_RULES, closed_form
from jaxgemm._base.options import Options
from jaxgemm._base.places import called_here
from jaxgemm._base.tracing import at_any_depth
from jaxgemm._explain.bodies import DEFINED, REMAT3, kind_of_call
from jaxgemm._explain.walk import check_strictly
from jaxgemm._ops.trees import is_quantized

NESTED_RULES = nested.RULES | custom_rules.RULES | linear.RULES | defined.RULES | remat3.RULES
_IN_PYTHON = {*custom_rules.RULES, *LATE_RULES, DEFINED}  # whose products no jaxpr shows yet

_functions: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()


class _Frame(NamedTuple):
    """What is known of the jaxpr that is being evaluated."""

    graph: Graph
    origins: Origins
    invariants: Invariants
    left: frozenset[int]
    indices: Indices | None


@dataclasses.dataclass(frozen=True)
class Rewriter:
    options: Options  # those of the call, since derivative rules are traced after it has returned
    strict: bool
    asker: Asker | None = None
    marks: bool = False  # whether each product that is left says why, for `explain`
    given: Given = NOTHING_GIVEN  # by the step whose jaxprs it rewrites
    # Whether short products are grouped, and given stacks. Not under a checkpoint or a custom rule,
    # where JAX must see each product to split the passes.
    groups_siblings: bool = True
    closures: Closures | None = None
    left: frozenset[int] = frozenset()  # as the `Plan` of the jaxpr around has it
    loops: Loops = NO_LOOPS  # around the step whose jaxprs it rewrites, for that step's inputs
    known: Known | None = None  # as `Planner` has it

    def call(
        self, fn: Callable[..., Sequence[Any]], args: Sequence[Any], is_rule: bool = False
    ) -> list[Any]:
        """`fn(*args)`, rewritten. It takes and returns arrays, any of which may be quantized.

        What follows a rule is not known, and is taken to be passes.
        """
        captured: list[Any] = []

        def with_captured(*args: Any) -> list[Any]:
            results, captured[:] = call_capturing(fn, args)
            return [*results, *captured]

        traced, args, structure = stand_ins.trace(with_captured, args)
        closed = called_here(traced)

        def run(rewriter: Rewriter, *args: Any) -> list[Any]:
            if rewriter.marks and not is_rule:
                offer_advice(closed.jaxpr, args)
            if not captured:
                return structure.unflatten(rewriter.evaluate(closed, args))
            closures = Closures(captured, self.closures)
            inner = dataclasses.replace(rewriter, closures=closures)
            return structure.unflatten(inner.evaluate(closed, args, closures))[: -len(captured)]

        passed_on = frozenset(range(len(closed.jaxpr.outvars)) if is_rule else ())
        own = dataclasses.replace(self, given=Given(passed_on=passed_on, mapped=self.given.mapped))
        if self.strict:
            marking = functools.partial(run, dataclasses.replace(own, marks=True))
            check_strictly(Traced.of(marking, args).closed.jaxpr)
        return run(own, *args)

    def rewrite(
        self,
        jaxpr: Any,
        args: Sequence[Any],
        unpacked: Collection[int] = (),
        loops: Loops = NO_LOOPS,
    ) -> Traced:
        """A nested jaxpr, for these arguments or types. The `unpacked` outputs are dequantized.

        Whoever gives `loops` must have its copies `lifted`.
        """
        own = dataclasses.replace(self, loops=NO_LOOPS)
        # JAX caches a trace by its function, so a jaxpr that is called again keeps its function.
        cache = self.closures.functions if self.closures else _functions
        functions, key = cache.setdefault(jaxpr, {}), (own, frozenset(unpacked), loops)
        if key not in functions:
            reference = weakref.ref(jaxpr)

            def accelerated(*args: Any) -> list[Any]:
                results = own.evaluate(closed_form(reference()), args, loops=loops)
                why = "a loop or a branch gives it in another form than the others"
                return [
                    packed.dequantized(x, why) if index in key[1] else x
                    for index, x in enumerate(results)
                ]

            functions[key] = accelerated
        traced = Traced.of(functions[key], list(map(as_weak_as, closed_form(jaxpr).in_avals, args)))
        if self.marks or not is_untouched(traced.closed.jaxpr):
            return traced
        # It stays one function of the StableHLO, wherever it is called. Its rules depend on these.
        settings = self.options, self.strict, self.asker, key[1]
        types = jax.tree.structure(args), *traced.closed.in_avals
        return functions.setdefault((settings, types), traced)

    def for_batches(self) -> "Rewriter":
        """For a batching rule, whose arguments show the mapped axis in their shapes."""
        return dataclasses.replace(self, given=NOTHING_GIVEN)

    def value_of(self, constant: Any) -> Any:
        """A rule's constant may be a stale tracer, which stands for a value of this call."""
        return self.closures.value_of(constant) if self.closures else constant

    @with_spare_frames()
    def evaluate(
        self, closed: Any, args: Sequence[Any], own: Closures | None = None, loops: Loops = NO_LOOPS
    ) -> list[Any]:
        """`own` are the closures whose values are this jaxpr's last results."""
        values: dict[Var, Any] = dict(zip(closed.jaxpr.invars, args, strict=True))
        constants = zip(closed.jaxpr.constvars, map(self.value_of, closed.consts), strict=True)
        origins = Origins.of(closed.jaxpr.invars, values | dict(constants), self.given)
        settings = self.options, self.asker, self.marks, self.groups_siblings
        planner = Planner(*settings, self.value_of, self.left, self.known)
        graph, left, indices = planner.plan(closed, values, origins, loops)
        invariants = Invariants.of(graph, closed.jaxpr.invars, loops)
        frame = _Frame(graph, origins.through(graph.steps), invariants, left, indices)
        values |= {var: self.value_of(constant) for var, constant in graph.consts.items()}
        if own:
            own.follow(graph.outputs, values)
        uses = collections.Counter(variables(graph.outputs))
        uses.update(var for step in graph.steps for var in variables(step.inputs))

        def read(atom: Any) -> Any:
            return atom.val if isinstance(atom, Literal) else values[atom]

        for step in graph.steps:
            inputs = list(map(read, step.inputs))
            uses.subtract(variables(step.inputs))
            results = self._run_in_place(frame, _donating_only_the_dead(step, uses), inputs)
            values.update(x for x in zip(step.outputs, results, strict=True) if uses[x[0]])
            for var in variables(step.inputs):  # so that an eager call frees its buffers
                if not uses[var]:
                    values.pop(var, None)
        return [_as_array(x) if isinstance(x, Literal) else values[x] for x in graph.outputs]

    def _run_in_place(self, frame: _Frame, step: Step, inputs: list[Any]) -> Sequence[Any]:
        """With the names, the source line and the context of the equation."""
        if step.siblings:
            run = functools.partial(self._run_in_place, frame)
            return siblings.bind(step.siblings, inputs, run)
        source = step.eqn.source_info
        names = source_info_util.current_name_stack() + source.name_stack
        place = source_info_util.user_context(source.traceback, name_stack=names)
        with place, step.eqn.ctx.manager:
            return self._run(frame, step, inputs)

    def _run(self, frame: _Frame, step: Step, inputs: list[Any]) -> Sequence[Any]:
        if step.fusion is not None:
            return fusion.bind(step.fusion, inputs, frame.graph.is_used)
        has_quantized = any(map(is_quantized, inputs))
        kind = kind_of_call(step.eqn)
        may_scatter = frame.indices and kind in CALLS and moves_rows(step.eqn)
        if kind in NESTED_RULES and (has_quantized or may_scatter or _needs_rewriting(step.eqn)):
            is_split = kind in ("remat2", REMAT3, *custom_rules.RULES, DEFINED)
            given = frame.origins.given_to(frame.graph, step)
            inner = dataclasses.replace(
                self,
                asker=self.asker and self.asker.within(step.eqn),
                # Each body of a linear call takes other inputs.
                given=Given(mapped=given.mapped) if kind in linear.RULES else given,
                groups_siblings=self.groups_siblings and not is_split,
                left=frame.left if kind == "jit" else frozenset(),
                loops=frame.invariants.around(step),
                known=frame.indices.told_to(step) if frame.indices else None,
            )
            return NESTED_RULES[kind](inner, step, inputs)
        if has_quantized:
            try:
                return packed.apply(step, inputs)
            except packed.StaysDense as reason:
                inputs = [packed.dequantized(value, str(reason)) for value in inputs]
        return step.bind(*inputs)


def _as_array(literal: Any) -> Any:
    return literal.val if literal.aval.dtype == jax.float0 else jnp.asarray(literal.val)


@at_any_depth
def _needs_rewriting(eqn: Any) -> bool:
    return is_any_product(eqn) or kind_of_call(eqn) in _IN_PYTHON


def _donating_only_the_dead(step: Step, uses: collections.Counter[Var]) -> Step:
    """Folding may move a product past a call that was the last to use its operand."""
    if step.name != "jit" or not any(step.params["donated_invars"]):
        return step
    donated = tuple(
        gives and (isinstance(atom, Literal) or not uses[atom])
        for gives, atom in zip(step.params["donated_invars"], step.inputs, strict=True)
    )
    eqn = step.eqn.replace(params=step.params | {"donated_invars": donated})
    return dataclasses.replace(step, eqn=eqn)
