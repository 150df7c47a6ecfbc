"""Replaces each product of a graph, and the steps around it, by a `Fusion`."""

import dataclasses
import itertools
import math
import weakref
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jax.extend.core import Var

from jaxgemm._accelerate import packed
from jaxgemm._accelerate.fold import views
from jaxgemm._accelerate.fold.codes import with_codes_read
from jaxgemm._accelerate.fold.epilogues import Epilogues
from jaxgemm._accelerate.fold.fusion import Fusion, View, kernel_takes
from jaxgemm._accelerate.fold.gating import gated_pairs
from jaxgemm._accelerate.fold.names import with_operands_named_early
from jaxgemm._accelerate.fold.partial_sums import with_groups_summed
from jaxgemm._accelerate.graph import Atom, Graph, Step, is_lax_product, is_product
from jaxgemm._base import dtypes
from jaxgemm._base.compat import PLAIN_CALLS, closed_form
from jaxgemm._base.options import Options
from jaxgemm._base.precision import is_for_fp8, is_full_f32, rounded_by_lax
from jaxgemm._kinds.ragged.product import SIZES, RaggedProduct, labelled_product
from jaxgemm._product.exchange import Exchange
from jaxgemm._product.product import Product, known_size
from jaxgemm._product.steps import Factor
from jaxgemm._product.steps.activation import Activation
from jaxgemm._route.exactness import HIGHEST, must_be_exact

RAGGED_NUMBERS = "ragged_dot_dimension_numbers"
DOT_PARAMS = {
    "dimension_numbers",
    RAGGED_NUMBERS,
    "precision",
    "preferred_element_type",
    "out_sharding",
}
BODIES = {  # each takes the last of its step's inputs
    **dict.fromkeys(("jit", "remat2", "scan", "shard_map"), "jaxpr"),
    **dict.fromkeys(PLAIN_CALLS, "call_jaxpr"),
    "while": "body_jaxpr",
    "cond": "branches",
}
_quantized_results: weakref.WeakKeyDictionary[Any, dict[Any, list[bool]]]
_quantized_results = weakref.WeakKeyDictionary()


def folded(graph: Graph, quantized: Collection[Var], options: Mapping[Step, Options]) -> Graph:
    """Of the products that have `options`. `quantized` are all the values that are so."""
    folder = _Folder(quantized, options)
    graph, names = with_operands_named_early(graph, quantized)
    # Operands first: a transpose between two products then belongs to the second alone.
    graph = graph.with_steps([folder.with_operands(graph, step) for step in graph.steps])
    graph = with_groups_summed(graph, quantized)
    return with_codes_read(graph.with_steps(folder.with_epilogues(graph, names)), quantized)


def stays_quantized(steps: Iterable[Step], inputs: Collection[Var]) -> set[Var]:
    """Those that are, unless a step refuses their layout. It only steers what is folded."""
    found = set(inputs)
    for step in steps if found else ():
        given = [isinstance(atom, Var) and atom in found for atom in step.inputs]
        if any(given):
            found.update(itertools.compress(step.outputs, _quantized_outputs(step, given)))
    return found


def _quantized_outputs(step: Step, given: list[bool]) -> list[bool]:
    if step.name in packed.LEAFWISE:
        return given
    if step.name in packed.RULES:
        return [not packed.is_lookup(step)] * len(step.outputs)
    if step.name not in BODIES:
        return []
    body = step.params[BODIES[step.name]]
    body = body[0] if step.name == "cond" else body
    known, key = _quantized_results.setdefault(body, {}), tuple(reversed(given))
    if key not in known:  # each level of nested calls asks about all those below it
        jaxpr = closed_form(body).jaxpr
        steps = (Step(eqn, eqn.invars, eqn.outvars) for eqn in jaxpr.eqns)
        found = stays_quantized(steps, list(itertools.compress(reversed(jaxpr.invars), key)))
        known[key] = [isinstance(atom, Var) and atom in found for atom in jaxpr.outvars]
    return known[key]


@dataclasses.dataclass(frozen=True)
class _Folder:
    quantized: Collection[Var]
    options: Mapping[Step, Options]

    def with_operands(self, graph: Graph, step: Step) -> Step:
        fusion = self._as_written(step)
        if fusion is None:
            return step
        product = fusion.product
        if not product.encoding and product.branch_count == 1:
            can_split = not (product.steps or isinstance(product, RaggedProduct))
            split = views.with_repeats_split(graph, fusion) if can_split else fusion
            viewed = self._through_views(graph, split)
            fusion = _as_exact_as(fusion, viewed) if viewed else fusion
        return fusion.as_step(step.eqn)

    def with_epilogues(self, graph: Graph, kept: Collection[Step]) -> list[Step]:
        """No epilogue takes in a step that is `kept`."""
        taken = set(kept)
        fusions: dict[Step, Fusion] = {}
        epilogues: dict[Step, Epilogues] = {}
        # Backwards, so that the later of two products takes their sum.
        for step in reversed(graph.steps):
            if step.fusion and step.outputs[0] not in graph.twins and self._can_grow(step.fusion):
                epilogues[step] = Epilogues(graph, self._types(step.fusion), taken)
                chain = epilogues[step].extended(step.fusion)
                taken.update(filter(None, (graph.producer(x.result.atom) for x in chain)))
                fusions[step] = chain[-1]
        for gate, up, joined in list(gated_pairs(graph, fusions)):
            fusions[gate] = epilogues[gate].finished(joined)[-1]
            del fusions[up]
        # Each runs where its result was made, or earlier if what it saves is needed before that.
        moved = {
            graph.producer(x.result.atom): _with_types_of(step, x).as_step(step.eqn)
            for step, x in fusions.items()
        }
        return [moved.get(x, x) for x in graph.steps if x in moved or x not in epilogues]

    def _as_written(self, step: Step) -> Fusion | None:
        if not (is_product(step.eqn) and step in self.options):
            return None
        if not is_lax_product(step.eqn):
            product = dataclasses.replace(step.params["product"], options=self.options[step])
        elif any(value is not None for x, value in step.params.items() if x not in DOT_PARAMS):
            return None  # such as a reduction_order
        else:
            product = self._lax_product(step)
        inputs = product.named(step.inputs[: len(product.labels)])
        result, *saved = (View.of(var, product.result) for var in step.outputs)
        operands = {role: View.of(inputs[role], labels) for role, labels in product.labels}
        fusion = Fusion(product, operands, result, tuple(saved))
        return self._as_lax_means(fusion) if is_lax_product(step.eqn) else fusion

    def _lax_product(self, step: Step) -> Product:
        avals, params = [atom.aval for atom in step.inputs], step.params
        dtype = step.outputs[0].aval.dtype
        fields = {"dtype": dtype, "precision": params["precision"], "options": self.options[step]}
        fields["exchange"] = Exchange.of_dot(step.eqn)
        (a, b, *sizes), numbers = avals, params.get("dimension_numbers", ())
        if ragged := params.get(RAGGED_NUMBERS):
            numbers = ragged.dot_dimension_numbers
            if ragged.lhs_ragged_dimensions[0] not in numbers[1][0]:  # a batch axis ignores groups
                return labelled_product({"a": a, "b": b, SIZES: sizes[0]}, ragged, **fields)
        return Product.from_dimension_numbers(a.ndim, b.ndim, numbers, **fields)

    def _as_lax_means(self, fusion: Fusion) -> Fusion:
        a, b = self._types(fusion)
        if self._would_wrap(fusion):
            return fusion.replace(casts=(("a", dtypes.BFLOAT16),))  # exact
        if role := rounded_by_lax(fusion.product.precision, a, b, fusion.result.dtype):
            return fusion.replace(casts=((role, fusion.result.dtype),))
        return fusion

    def _through_views(self, graph: Graph, fusion: Fusion) -> Fusion | None:
        """With the narrowest pair of views that a kernel takes, if there is one."""
        a, b = fusion.operands["a"], fusion.operands["b"]
        batch = set(a.labels) & set(b.labels) & set(fusion.result.labels)
        b_views = _views(graph, fusion, "b", batch)
        a_views = _views(graph, fusion, "a", batch & set(b_views[-1].labels))
        pairs = sorted(itertools.product(reversed(a_views), reversed(b_views)), key=_bytes)
        candidates = [fusion.with_operands(a=a, b=b) for a, b in pairs]
        if not self._is_fp8(fusion):  # those kernels sum less exactly than the wide types ask
            candidates = [x for x in candidates if not self._is_fp8(x)]
        if is_full_f32(fusion.product.precision, a.dtype, b.dtype):
            candidates = list(filter(self._sums_as_f32, candidates))
        taken = (x for x in candidates if self._is_taken(x) and not self._would_wrap(x))
        return min(taken, key=lambda x: dtypes.FLOAT32 in self._types(x), default=None)

    def _sums_as_f32(self, fusion: Fusion) -> bool:
        """Or exactly. The 16-bit kernels multiply exactly too, but truncate their sums."""
        views = [fusion.operands[role] for role in ("a", "b")]
        if any(x.dtype == dtypes.FLOAT32 and not self._is_quantized(x.atom) for x in views):
            return True
        types = {x.dtype for x in views}
        return types == {dtypes.FLOAT32} or types <= set(dtypes.INT8_TYPES)

    def _is_fp8(self, fusion: Fusion) -> bool:
        return all(dtype in dtypes.FP8_TYPES for dtype in self._types(fusion))

    def _would_wrap(self, fusion: Fusion) -> bool:
        """Whether a kernel's int32 sum could overflow, where JAX's own is a float."""
        a, b = self._types(fusion)
        sizes, kept = fusion.operands["a"].sizes, fusion.result.labels
        depth = math.prod(size for label, size in sizes.items() if label not in kept)
        return dtypes.wraps_before_float(a, b, fusion.result.dtype, depth)

    def _types(self, fusion: Fusion) -> list[np.dtype]:
        """In which a kernel reads `a` and `b`. int8 stands for any QuantizedArray's codes."""
        a, b = (fusion.operands[role] for role in ("a", "b"))
        types = [dict(fusion.casts).get(role, fusion.operands[role].dtype) for role in ("a", "b")]
        for index, view in enumerate((a, b)):
            if self._is_quantized(view.atom) and is_for_fp8(fusion.product.precision):
                types[index] = dtypes.FP8_TYPES[0]  # the algorithm says what the codes are
            elif self._is_quantized(view.atom) and dtypes.is_wide_float(types[1 - index]):
                types[index] = dtypes.INT8
        return types

    def _is_quantized(self, atom: Atom) -> bool:
        return isinstance(atom, Var) and atom in self.quantized

    def _is_taken(self, fusion: Fusion) -> bool:
        a, b = self._types(fusion)
        return kernel_takes(fusion.product, a, b, fusion.result.dtype)

    def _can_grow(self, fusion: Fusion) -> bool:
        product, aval = fusion.product, fusion.result.atom.aval
        if product.steps or product.output.finished_as is not None:
            return False
        return not (aval.sharding.spec.unreduced or aval.weak_type) and self._is_taken(fusion)


def _as_exact_as(written: Fusion, viewed: Fusion) -> Fusion:
    """A folded broadcast makes one wide product of what XLA sees as many thin, exact ones."""
    if dtypes.FLOAT32 not in (viewed.operands[role].dtype for role in ("a", "b")):
        return viewed
    before, after = (must_be_exact(x.labelled_product(), x.operands) for x in (written, viewed))
    exact = viewed.replace(product=dataclasses.replace(viewed.product, precision=HIGHEST))
    return exact if before and not after else viewed


def _with_types_of(step: Step, fusion: Fusion) -> Fusion:
    """Folded casts change the result's type, but derivatives keep the types that were written."""
    written, result = step.outputs[0].aval.dtype, fusion.result.dtype
    is_recast = any(view.dtype != written for view in (fusion.result, *fusion.saved))
    product = fusion.product
    keeps_sum = any(factor.keeps_sum_as for factor in product.steps_of(Factor))
    if written in dtypes.KERNEL_INPUTS and (is_recast or keeps_sum):
        product = product.writing(finished_as=written)
    if any(view.dtype == dtypes.FLOAT32 != result for view in fusion.saved):
        (activation,) = product.steps_of(Activation)
        product = product.then(dataclasses.replace(activation, is_wide=True))
    return fusion.replace(product=product)


def _views(graph: Graph, fusion: Fusion, role: str, batch: Collection[int]) -> list[View]:
    own, product = fusion.operands[role], fusion.product
    if not (isinstance(product, RaggedProduct) and role in product.ragged_operands):
        return views.views_of(graph, own, batch)
    # A kernel reads what the groups divide neither as a broadcast nor widened.
    found = views.views_of(graph, own, ())
    return [x for x in found if x.dtype == own.dtype or not dtypes.is_narrow(x.dtype)]


def _bytes(pair: Sequence[View]) -> int:
    return sum(view.dtype.itemsize * known_size(view) for view in pair)
