"""Has the products in a loop read copies of the operands that do not change, where that pays."""

import dataclasses
import functools
from collections.abc import Callable, Collection
from typing import Any

import jax
from jax.extend.core import Var

from jaxgemm._accelerate.fold.fusion import MATRICES, Fusion, View, context_of, product_of
from jaxgemm._accelerate.graph import Atom, Graph, Step, is_lax_product, variables
from jaxgemm._accelerate.hoist.invariants import Invariants
from jaxgemm._accelerate.hoist.lifting import COPY
from jaxgemm._base import extension
from jaxgemm._base.meshes import has_shards
from jaxgemm._primitives.remat import as_call
from jaxgemm._product.context import Context
from jaxgemm._product.product import Product
from jaxgemm._route.preparation import Copy, Preparation, preparation


def with_copies(folded: Graph, invariants: Invariants, quantized: Collection[Var]) -> Graph:
    """Each copy is a step that only fusions read, and so dies if those are left."""
    if not (invariants.turns and extension.is_built()):
        return folded
    made: dict[tuple[Atom, Copy], Step] = {}  # siblings keep the operand that they share

    def reading_copies(step: Step) -> Step:
        fusion: Fusion = step.fusion
        if not (fusion and _can_be_copied(fusion, quantized)):
            return step
        if (found := _preparation(folded, step, invariants)) is None:
            return step
        for role, copy in found.copies.items():
            atom = fusion.operands[role].atom
            if (atom, copy) not in made:
                eqn = as_call(step.eqn, _function(copy, invariants.turns_of(atom) > 1), [atom])
                made[atom, copy] = Step(eqn, [atom], eqn.outvars)
            view = View.of(made[atom, copy].outputs[0], copy.labels(fusion.operands[role].labels))
            fusion = fusion.with_operands(**{role: view})
        product = functools.reduce(Product.noting, found.notes, fusion.product)
        if context := _context(step):
            context = dataclasses.replace(context, hoisting=found.hoisting)
        fusion = fusion.replace(product=dataclasses.replace(product, context=context))
        return fusion.as_step(step.eqn)

    steps = list(map(reading_copies, folded.steps))
    return folded.with_steps([*steps, *made.values()]) if made else folded


def _can_be_copied(fusion: Fusion, quantized: Collection[Var]) -> bool:
    """Codes stay as they are packed, and padding would move the bounds of shards."""
    product = fusion.product
    if type(product) is not Product or product.encoding or product.options.demand_for_kernels():
        return False
    atoms = variables(view.atom for view in fusion.operands.values())
    if len(atoms) < len(fusion.operands) or any(role in MATRICES for role, _ in fusion.casts):
        return False
    return not any(
        atom in quantized
        or has_shards(atom.aval.sharding.mesh)
        or jax.dtypes.itemsize_bits(atom.aval.dtype) < 8
        or not all(isinstance(size, int) and size > 0 for size in atom.aval.shape)
        for atom in atoms
    )


def _preparation(graph: Graph, step: Step, invariants: Invariants) -> Preparation | None:
    fusion: Fusion = step.fusion
    turns = {role: invariants.turns_of(view.atom) for role, view in fusion.operands.items()}
    if turns["a"] == turns["b"] == 1:
        return None
    casts = dict(fusion.casts)
    types = {
        role: jax.ShapeDtypeStruct(view.shape, casts.get(role, view.dtype))
        for role, view in fusion.operands.items()
    }
    product = dataclasses.replace(product_of(fusion, graph.is_used), context=_context(step))
    return preparation(product, types, turns, invariants.loops.most_bytes)


def _context(step: Step) -> Context | None:
    return context_of(step) if is_lax_product(step.eqn) else None


@functools.lru_cache(maxsize=1024)  # so that JAX gives equal copies one jaxpr
def _function(copy: Copy, lasts: bool) -> Callable[[Any], Any]:
    def function(value: Any) -> Any:
        return copy(value)

    function.__name__ = COPY if lasts else "jaxgemm_matched"
    return function
