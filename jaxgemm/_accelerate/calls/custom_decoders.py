"""Lets a product read codes across functions with custom derivatives, as in Flax's fp8 layers.

The product becomes one such function, whose body also decodes. Its derivative is still that of the
product as it was written, on the values as they were written, so every rule runs just as before.
"""

import itertools
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Var, jaxpr_as_fun

from jaxgemm._accelerate.calls.closures import with_rules_as_called
from jaxgemm._accelerate.fold.decodings import Decoding, decodings
from jaxgemm._accelerate.graph import Graph, Step, add_steps, is_lax_product, variables
from jaxgemm._base import compat, dtypes
from jaxgemm._base.tracing import at_any_depth

LARGEST_OPENED = 128  # in equations: enough to find a scale, quantize and decode

_sizes: weakref.WeakKeyDictionary[Jaxpr, int] = weakref.WeakKeyDictionary()


def with_decoders_joined(
    graph: Graph, quantized: Collection[Var], reads_codes: Callable[[Any], bool]
) -> Graph:
    """`reads_codes` says whether a kernel would get the codes that a jaxpr decodes."""
    calls = list(filter(_can_be_opened, graph.steps))
    if not (calls and any(_has_codes(step.eqn) for step in graph.steps)):
        return graph
    opened = _Opened(graph, calls)
    joined = {}
    for step in graph.steps:
        # The rule that a `custom_vjp` runs backwards would be out of the rewriter's sight.
        if step.name != "custom_vjp_call" and (found := opened.body_for(step)):
            body, leaves, is_pair = found
            if not any(x in quantized for x in leaves) and reads_codes(body):
                joined[step] = _as_one_call(step, body, leaves, is_pair)
    return graph.with_steps([joined.get(x, x) for x in graph.steps]) if joined else graph


def _can_be_opened(step: Step) -> bool:
    if step.name not in compat.CUSTOM_RULES or step.eqn.effects:
        return False
    return _size(step.params["call_jaxpr"].jaxpr) < LARGEST_OPENED


def _size(jaxpr: Jaxpr) -> int:
    """In equations at any depth. Each level of a deep nest asks again."""
    if jaxpr not in _sizes:
        inner = (body for eqn in jaxpr.eqns for body in compat.held_jaxprs(eqn.params))
        _sizes[jaxpr] = len(jaxpr.eqns) + sum(map(_size, inner))
    return _sizes[jaxpr]


@at_any_depth
def _has_codes(eqn: JaxprEqn) -> bool:
    return any(getattr(x.aval, "dtype", None) in dtypes.CODE_TYPES for x in eqn.invars)


class _Opened:
    """A graph with the bodies of these calls in their place. It is only looked at."""

    def __init__(self, graph: Graph, calls: Sequence[Step]) -> None:
        self._written, self._consts = graph, dict[Var, Any]()
        self._bodies = {call: self._steps_of(call) for call in calls}
        self._owners = {x: step for step in graph.steps for x in self._bodies.get(step, [step])}
        self._graph = graph.with_steps(list(self._owners))
        self._found = decodings(self._graph)

    def _steps_of(self, call: Step) -> list[Step]:
        steps: list[Step] = []
        body, source = call.params["call_jaxpr"], call.eqn.source_info
        results = add_steps(body, call.inputs, steps, self._consts, source)
        copy = call.eqn.replace(primitive=lax.copy_p, params={})
        return steps + [Step(copy, [x], [y]) for x, y in zip(results, call.outputs, strict=True)]

    def body_for(self, step: Step) -> tuple[Any, list[Var], bool] | None:
        """A jaxpr of the step and of what decodes for it, its inputs, and whether both are codes.

        None unless a call stands between a product in it and the codes.
        """
        products = [x for x in self._bodies.get(step, [step]) if is_lax_product(x.eqn)]
        operands = [[x for x in variables(own.inputs[:2]) if x in self._found] for own in products]
        region = {step}
        for var in itertools.chain(*operands):
            region |= self._decoders_of(var, self._found[var])
        call = next((x for x in region if x in self._bodies), None)
        if call is None or len(region) == 1 or any(x.eqn.effects for x in region):
            return None
        owners = sorted(region, key=self._written.positions.__getitem__)
        steps = [x for owner in owners for x in self._bodies.get(owner, [owner])]
        made = {var for x in steps for var in x.outputs}
        needed = dict.fromkeys(v for x in steps for v in variables(x.inputs) if v not in made)
        consts = {var: self._consts[var] for var in needed if var in self._consts}
        leaves = [var for var in needed if var not in consts]
        template = call.params["call_jaxpr"].jaxpr
        run = _as_function(template, steps, [*consts, *leaves], step.outputs)
        with step.eqn.ctx.manager:
            body = jax.make_jaxpr(lambda *x: run(*consts.values(), *x))(*(x.aval for x in leaves))
        return body, leaves, any(len(own) == 2 for own in operands)

    def _decoders_of(self, var: Var, decoding: Decoding) -> set[Step]:
        """The written steps that lie between it and its parts."""
        parts = filter(None, (decoding.codes, decoding.zero, *decoding.factors))
        seen, pending, found = set(variables(x.atom for x in parts)), [var], set()
        while pending:
            if (var := pending.pop()) not in seen and (step := self._graph.producer(var)):
                seen.add(var)
                found.add(self._owners[step])
                pending += variables(step.inputs)
        return found


def _as_function(
    template: Jaxpr, steps: Sequence[Step], inputs: Sequence[Var], outputs: Sequence[Var]
) -> Callable[..., list[Any]]:
    """One that keeps each step's names and source line."""
    jaxpr = template.replace(
        constvars=[],
        invars=list(inputs),
        outvars=list(outputs),
        eqns=[x.eqn.replace(invars=list(x.inputs), outvars=list(x.outputs)) for x in steps],
        debug_info=template.debug_info.with_unknown_names(),
    )
    return jaxpr_as_fun(ClosedJaxpr(jaxpr, ()))


def _as_one_call(step: Step, body: Any, leaves: Sequence[Var], is_pair: bool) -> Step:
    """It takes the step's own inputs for its derivative alone, and then the body's."""
    count, inputs = len(step.inputs), [*step.inputs, *leaves]
    is_call = step.name in compat.CUSTOM_RULES
    eqn = with_rules_as_called(step.eqn) if is_call else step.eqn
    own = [Var(atom.aval) for atom in step.inputs]
    run = _as_function(body.jaxpr, [Step(eqn, own, step.outputs)], own, step.outputs)
    function = jax.custom_jvp(lambda *args: jaxpr_as_fun(body)(*args[count:]))

    def rule(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        moving = {i: x for i, x in enumerate(tangents[:count]) if not isinstance(x, SymbolicZero)}

        def written(changed: Mapping[int, Any]) -> list[Any]:
            return run(*(changed.get(i, primals[i]) for i in range(count)))

        results, slopes = jax.jvp(written, ({i: primals[i] for i in moving},), (moving,))
        # The derivative needs the values anyway, so only the 8-bit kernels still gain.
        return function(*primals) if is_pair else results, slopes

    function.defjvp(rule, symbolic_zeros=True)
    with step.eqn.ctx.manager:
        (call,) = jax.make_jaxpr(function)(*(x.aval for x in inputs)).eqns
    source = call.source_info.replace(traceback=step.eqn.source_info.traceback)
    return Step(call.replace(source_info=source), inputs, step.outputs)
