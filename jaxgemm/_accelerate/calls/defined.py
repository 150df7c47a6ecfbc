"""Rewrites solvers that are primitives defined in Python: lineax's, and JAX's `custom_root`.

Such a primitive has no jaxpr to replace. So where a product of its definition is taken, ours stands
in for it. That runs the rewritten definition, and is transformed by the solver's own rules, whose
results are rewritten in turn. No rule of the library's ever meets a folded product.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import source_info_util
from jax.extend.core import JaxprEqn, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir
from jax.tree_util import PyTreeDef

from jaxgemm._accelerate import packed
from jaxgemm._accelerate.calls.custom_rules import accelerated, dense
from jaxgemm._accelerate.calls.leaves import of_some, with_mapped_axes, with_tangents
from jaxgemm._accelerate.calls.untouched import is_untouched
from jaxgemm._accelerate.graph import Step
from jaxgemm._accelerate.traced import Rewriter, Traced
from jaxgemm._base import compat
from jaxgemm._explain.bodies import DEFINED, SOLVER, definition_of, scope_of
from jaxgemm._explain.scopes import Mark
from jaxgemm._ops.trees import is_quantized
from jaxgemm._route.reasons import Choice

solver_p = Primitive(SOLVER)
solver_p.multiple_results = True


@dataclasses.dataclass(frozen=True, eq=False)
class _Solver:
    """The call that is stood in for."""

    eqn: JaxprEqn = dataclasses.field(repr=False)
    tree: PyTreeDef = dataclasses.field(repr=False)  # of its operands, of which some may be packed
    rewriter: Rewriter | None = dataclasses.field(repr=False)  # None if only `explain` needs this

    def apply(self, rule: Callable[..., Any], *args: Any) -> Any:
        if self.rewriter is not None:
            return dense(accelerated(self.rewriter, rule)(*args))
        with source_info_util.extend_name_stack(Mark(Choice.SOLVER_LEFT())):
            return rule(*args)


def _defined(rewriter: Rewriter, step: Step, inputs: list[Any]) -> list[Any]:
    if step.eqn.effects:  # some name an operand by its position
        inputs = [packed.dequantized(x, "a solver with side effects takes it") for x in inputs]
    definition = functools.partial(definition_of(step.eqn), **step.params)
    written = jax.make_jaxpr(definition)(*(atom.aval for atom in step.inputs))
    body = Traced.of(lambda *args: dense(rewriter.evaluate(written, args)), inputs).closed
    is_taken = not is_untouched(body.jaxpr)
    if not is_taken and any(map(is_quantized, inputs)):
        why = "only a solver's derivatives read it"
        return _defined(rewriter, step, [packed.dequantized(x, why) for x in inputs])
    if not (is_taken or rewriter.marks):
        return step.bind(*inputs)
    leaves, tree = jax.tree.flatten(inputs)
    solver = _Solver(step.eqn, tree, rewriter if is_taken else None)
    return solver_p.bind(*leaves, name=scope_of(step.eqn), body=body, solver=solver)


def run_solver(*leaves: Any, body: Any, **_: Any) -> list[Any]:
    return jaxpr_as_fun(body)(*leaves)


def _abstract_eval(*_: Any, solver: _Solver, **__: Any) -> Any:
    eqn = solver.eqn
    return eqn.primitive.abstract_eval(*(atom.aval for atom in eqn.invars), **eqn.params)


def _zero_for(value: Any) -> ad.Zero:
    return ad.Zero(jax.typeof(value).to_tangent_aval())


def _jvp(
    leaves: Sequence[Any], leaf_tangents: Sequence[Any], *, solver: _Solver, **_: Any
) -> tuple[list[Any], list[Any]]:
    """By the rule itself. `jax.jvp` would give tangents to statistics, which must have none."""
    eqn = solver.eqn

    def rule(args: list[Any], moving: dict[int, Any]) -> tuple[list[Any], list[Any]]:
        tangents = tuple(moving.get(index, _zero_for(arg)) for index, arg in enumerate(args))
        results, found = ad.primitive_jvps[eqn.primitive](tuple(args), tangents, **eqn.params)
        return list(results), [None if isinstance(x, ad.Zero) else x for x in found]

    given = with_tangents(solver.tree, leaves, leaf_tangents)
    results, found = solver.apply(rule, *given)
    return results, [_zero_for(x) if t is None else t for x, t in zip(results, found, strict=True)]


def _transpose(cotangents: Sequence[Any], *leaves: Any, solver: _Solver, **_: Any) -> list[Any]:
    unknown = {i: x.aval for i, x in enumerate(leaves) if ad.is_undefined_primal(x)}
    given = {i: x for i, x in enumerate(cotangents) if not isinstance(x, ad.Zero)}
    if not given:
        return [None] * len(leaves)
    known = solver.tree.unflatten([None if i in unknown else x for i, x in enumerate(leaves)])
    positions = [index for index, arg in enumerate(known) if arg is None]

    def rule(known: list[Any], given: dict[int, Any]) -> list[Any]:
        def linear(*vectors: Any) -> dict[int, Any]:
            call = of_some(functools.partial(compat.bind, solver.eqn), known)
            results = call(dict(zip(positions, vectors, strict=True)))
            return {index: results[index] for index in given}

        return list(jax.linear_transpose(linear, *unknown.values())(given))

    found = dict(zip(unknown, solver.apply(rule, known, given), strict=True))
    return [found.get(index) for index in range(len(leaves))]


def _batch(
    axis_data: Any, leaves: Sequence[Any], leaf_axes: Sequence[int | None], **params: Any
) -> tuple[list[Any], list[int | None]]:
    solver: _Solver = params["solver"]
    eqn = solver.eqn
    if all(axis is None for axis in leaf_axes) and not eqn.effects:  # an axis name is an effect
        results = solver_p.bind(*leaves, **params)
        return results, [None] * len(results)

    def rule(args: list[Any], axes: list[int | None]) -> Any:
        own = batching.fancy_primitive_batchers[eqn.primitive]
        return own(axis_data, args, tuple(axes), **eqn.params)

    given = with_mapped_axes(solver.tree, leaves, leaf_axes)
    rewriter = solver.rewriter and solver.rewriter.for_batches()
    return dataclasses.replace(solver, rewriter=rewriter).apply(rule, *given)


solver_p.def_impl(run_solver)
solver_p.def_effectful_abstract_eval(_abstract_eval)
mlir.register_lowering(solver_p, mlir.lower_fun(run_solver))
ad.primitive_jvps[solver_p] = _jvp
ad.primitive_transposes[solver_p] = _transpose
batching.fancy_primitive_batchers[solver_p] = _batch

RULES = {DEFINED: _defined}
