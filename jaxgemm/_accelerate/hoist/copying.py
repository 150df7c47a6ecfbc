"""Has products read copies of their operands, where a loop or a pass makes those cheap."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
from jax.extend.core import Var

from jaxgemm._accelerate.fold.fusion import MATRICES, Fusion, View, product_of
from jaxgemm._accelerate.graph import Atom, Graph, Step, variables
from jaxgemm._accelerate.hoist.invariants import Invariants
from jaxgemm._accelerate.hoist.lifting import COPY
from jaxgemm._accelerate.neighbours import has_fusable_source, is_made_by_a_pass
from jaxgemm._accelerate.origins import Origins
from jaxgemm._accelerate.problems import problem_of
from jaxgemm._base import extension
from jaxgemm._base.meshes import has_shards
from jaxgemm._base.options import Options
from jaxgemm._primitives.presplit import presplit
from jaxgemm._primitives.remat import as_call
from jaxgemm._product.product import Product
from jaxgemm._route.preparation import Copy, Preparation, Source, preparation, presplitting


@dataclasses.dataclass(frozen=True)
class _Terms:
    """The copy of an operand that is its terms."""

    shape: tuple[int, ...]
    size: int
    options: Options

    def __call__(self, value: jax.Array) -> jax.Array:
        return presplit(value.reshape(self.shape), self.size, self.options)


@dataclasses.dataclass(frozen=True)
class Copier:
    """Each copy is a step that only fusions read, and so dies if those are left."""

    folded: Graph
    invariants: Invariants
    quantized: Collection[Var]
    # Products keep sharing an operand, if they want the same copy of it.
    made: dict[tuple[Atom, Copy | _Terms], Step] = dataclasses.field(default_factory=dict)

    def reading_copies(self, step: Step, fusion: Fusion, uses_passes: bool) -> Fusion:
        sources = {x: self._source(view.atom, uses_passes) for x, view in fusion.operands.items()}
        if not (sources["a"].is_cheap_to_pad or sources["b"].is_cheap_to_pad):
            return fusion
        if not _can_be_copied(fusion, self.quantized):
            return fusion
        if (found := self._preparation(fusion, sources)) is None:
            return fusion
        for role, copy in found.copies.items():
            atom, labels = fusion.operands[role].atom, fusion.operands[role].labels
            view = View.of(self._copied(step, atom, copy), copy.labels(labels))
            fusion = fusion.with_operands(**{role: view})
        product = functools.reduce(Product.noting, found.notes, fusion.product)
        context = product.context and dataclasses.replace(product.context, copying=found.copying)
        return fusion.replace(product=dataclasses.replace(product, context=context))

    def reading_terms(self, step: Step, fusion: Fusion, origins: Origins) -> Fusion:
        """It splits what `reading_copies` has left it. `origins` knows those copies too."""
        atoms = {role: fusion.operands[role].atom for role in ("a", "b")}
        unmapped = {
            x: self._turns(atom) for x, atom in atoms.items() if origins.copies_of(atom) == 1
        }
        turns = {role: count for role, count in unmapped.items() if count > 1}
        if not (turns and _can_be_copied(fusion, self.quantized)):
            return fusion
        problem, product = problem_of(self.folded, fusion, origins), fusion.product
        if (found := presplitting(*problem, turns, self.invariants.loops.most_bytes)) is None:
            return fusion
        if context := product.context:
            copying = context.copying._replace(making=context.copying.making + found.making)
            product = dataclasses.replace(
                product, context=dataclasses.replace(context, copying=copying)
            )
        terms = self._copied(
            step, atoms[found.role], _Terms(found.shape, found.size, product.options)
        )
        return fusion.replace(product=product, presplit=found.role, terms=(terms,))

    def _copied(self, step: Step, atom: Atom, copy: Copy | _Terms) -> Atom:
        if (atom, copy) not in self.made:
            eqn = as_call(step.eqn, _function(copy, self._turns(atom) > 1), [atom])
            self.made[atom, copy] = Step(eqn, [atom], eqn.outvars)
        return self.made[atom, copy].outputs[0]

    def _turns(self, atom: Atom) -> int:
        """A copy lasts as long as its original."""
        originals = (x.inputs[0] for x in self.made.values() if x.outputs[0] is atom)
        return self.invariants.turns_of(next(originals, atom))

    def _source(self, atom: Atom, uses_passes: bool) -> Source:
        graph, turns = self.folded, self.invariants.turns_of(atom)
        if turns > 1 or not uses_passes or not isinstance(atom, Var) or atom in graph.returned:
            return Source(turns)
        is_made = all(x.fusion for x in graph.users(atom)) and is_made_by_a_pass(graph, atom)
        return Source(is_made=is_made, is_chain=is_made and has_fusable_source(graph, atom))

    def _preparation(self, fusion: Fusion, sources: Mapping[str, Source]) -> Preparation | None:
        casts = dict(fusion.casts)
        types = {
            role: jax.ShapeDtypeStruct(view.shape, casts.get(role, view.dtype))
            for role, view in fusion.operands.items()
        }
        product = product_of(fusion, self.folded.is_used)
        return preparation(product, types, sources, self.invariants.loops.most_bytes)


def _can_be_copied(fusion: Fusion, quantized: Collection[Var]) -> bool:
    """Codes stay as they are packed, and padding would move the bounds of shards."""
    product = fusion.product
    if not extension.is_built():
        return False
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


@functools.lru_cache(maxsize=1024)  # so that JAX gives equal copies one jaxpr
def _function(copy: Copy | _Terms, lasts: bool) -> Callable[[Any], Any]:
    def function(value: Any) -> Any:
        return copy(value)

    function.__name__ = COPY if lasts else "jaxgemm_matched"
    return function
