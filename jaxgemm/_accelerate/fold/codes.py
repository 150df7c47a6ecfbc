"""Has a product read the codes that the program decodes for it, where a kernel can."""

import dataclasses
import functools
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax.extend.core import Var

from jaxgemm._accelerate.fold.coded import Coded, Reading, encoded, scaling_the_sum
from jaxgemm._accelerate.fold.decodings import Decoding, decodings
from jaxgemm._accelerate.fold.fusion import MATRICES, Fusion, View, context_of, product_of
from jaxgemm._accelerate.graph import Atom, Graph, Step, is_lax_product
from jaxgemm._base import dtypes, extension
from jaxgemm._base.devices import planning_device
from jaxgemm._base.precision import is_algorithm, is_full_f32
from jaxgemm._product.context import Context
from jaxgemm._product.product import Product
from jaxgemm._product.steps import Addend
from jaxgemm._route.call import Types
from jaxgemm._route.exactness import why_xla_is_more_exact
from jaxgemm._route.reasons import Refusal
from jaxgemm._route.route import Route, route


def with_codes_read(graph: Graph, quantized: Collection[Var]) -> Graph:
    """Of a folded graph. The steps that decode stay, for any other use of the values."""
    found = decodings(graph) if extension.is_built() else {}
    if not found:
        return graph
    return graph.with_steps(
        [x for step in graph.steps for x in _read(graph, step, found, quantized)]
    )


def _read(
    graph: Graph, step: Step, found: Mapping[Var, Decoding], quantized: Collection[Var]
) -> list[Step]:
    fusion: Fusion | None = step.fusion
    if fusion is None or not is_lax_product(step.eqn) or fusion.product.encoding:
        return [step]
    matrices = {x: fusion.operands[x] for x in MATRICES if x in fusion.operands}
    matrices = {role: view for role, view in matrices.items() if isinstance(view.atom, Var)}
    if any(x.atom in quantized for x in matrices.values()) or dict(fusion.casts).keys() & matrices:
        return [step]
    written: list[Atom] = step.eqn.invars[:2]
    widest = max(atom.aval.dtype.itemsize for atom in written)
    coded: dict[str, Coded] = {}
    for role, view in matrices.items():
        decoding = found.get(view.atom)
        # A cast down and up again asks for the rounding, which a kernel may skip.
        if decoding and not (decoding.rounded_to and decoding.rounded_to.itemsize < widest):
            coded |= {role: parts} if (parts := Coded.of(decoding, view)) else {}
    context = context_of(step)
    if coded and _xla_may_sum_fp8(fusion, coded):
        context = dataclasses.replace(context, multiplies_as=dtypes.E4M3)
        step = dataclasses.replace(step, fusion=in_context(fusion, context))
    for read, steps in filter(None, _readings(graph, step, coded)):
        roles = [x for x in ("a", "b") if read.operands[x].atom is not fusion.operands[x].atom]
        own = dataclasses.replace(
            context,
            multiplies_as=context.multiplies_as or _widest(fusion),
            decoded=tuple((x, _share(graph, matrices[x])) for x in roles if coded[x].has_groups),
        )
        if suits_a_kernel(graph, fusion, read := in_context(read, own)):
            return [*steps, read.as_step(step.eqn)]
    return [step]


def in_context(fusion: Fusion, context: Context) -> Fusion:
    return fusion.replace(product=dataclasses.replace(fusion.product, context=context))


def _widest(fusion: Fusion) -> np.dtype:
    return max((fusion.operands[role].dtype for role in ("a", "b")), key=lambda x: x.itemsize)


def _share(graph: Graph, values: View) -> float:
    """Of the pass that makes them: none, if anything but a product needs them too."""
    users = graph.users(values.atom)
    is_spared = values.atom not in graph.returned and all(step.fusion for step in users)
    return 1 / len(users) if is_spared else 0


def _readings(graph: Graph, step: Step, coded: Mapping[str, Coded]) -> Iterator[Reading | None]:
    """Those that are as accurate as the program, with the most codes first."""
    fusion: Fusion = step.fusion
    product = product_of(fusion, graph.is_used)
    larger = sorted(coded, key=lambda x: (math.prod(coded[x].codes.shape), x), reverse=True)
    for roles in [["b", "up"]] if product.gated else [["a", "b"], *([x] for x in larger)]:
        if not coded.keys() >= set(roles):
            continue
        own = {role: coded[role] for role in roles}
        a, b = (own[x].codes.dtype if x in own else fusion.operands[x].dtype for x in ("a", "b"))
        if dtypes.is_narrow(a) and dtypes.is_narrow(b):
            if _pair_is_as_accurate(step, product, own):
                yield encoded(step, fusion, own)
            continue
        first, other = own[roles[0]], a if dtypes.is_narrow(b) else b
        if first.dtype == dtypes.FLOAT32:
            if is_full_f32(product.precision, other, first.dtype):
                continue  # the 16-bit kernels truncate their sums
            yield scaling_the_sum(step, fusion, roles[0], first)
        if all(_may_round(product, x.dtype, other) for x in own.values()):
            yield encoded(step, fusion, own)


def _may_round(product: Product, values: np.dtype, other: np.dtype) -> bool:
    """Whether a kernel may round decoded values of that type to the other operand's."""
    if values == dtypes.FLOAT32:
        is_free = not is_algorithm(product.precision)
        return other == dtypes.BFLOAT16 and _is_rounded_to_bf16(product) and is_free
    return values == other or (values, other) == (dtypes.BFLOAT16, dtypes.FLOAT32)


def _is_rounded_to_bf16(product: Product) -> bool:
    """Which hides an error of that size in the sum, unless an addend cancels."""
    is_early = product.output.finished_as == dtypes.BFLOAT16
    return is_early or (product.dtype == dtypes.BFLOAT16 and not product.steps_of(Addend))


def _pair_is_as_accurate(step: Step, product: Product, coded: Mapping[str, Coded]) -> bool:
    """Integers are summed exactly. XLA may sum fp8 as we do if each tensor has one scale.

    Its autotuner decides that, so the result's own rounding must hide the short sums too.
    """
    if len({x.dtype for x in coded.values()}) > 1:
        return False
    if all(dtypes.is_integer(x.codes.dtype) for x in coded.values()):
        return True
    is_bf16 = context_of(step).sums_as == dtypes.BFLOAT16 or _is_rounded_to_bf16(product)
    return is_bf16 and _xla_may_sum_fp8(step.fusion, coded)


def _xla_may_sum_fp8(fusion: Fusion, coded: Mapping[str, Coded]) -> bool:
    types = {coded[x].codes.dtype if x in coded else fusion.operands[x].dtype for x in ("a", "b")}
    is_fp8 = dtypes.E4M3 in types and types <= set(dtypes.FP8_TYPES)
    is_dense = type(fusion.product) is Product
    return is_fp8 and is_dense and not any(x.counts or x.zero for x in coded.values())


def suits_a_kernel(graph: Graph, written: Fusion, read: Fusion) -> bool:
    """Whether a fast one takes the codes as they are, and loses nothing by that."""
    types, found = _types(read), _route(graph, read)
    if found.call is None or not found.call.is_fast:
        return False
    left = found.rewrites[-1].left()[1] if found.rewrites else types
    if any(dtypes.is_narrow(types[x].dtype) != dtypes.is_narrow(left[x].dtype) for x in "ab"):
        return False
    dense = product_of(written, graph.is_used)
    # A scale that is a power of two leaves the program no error but that of its sums.
    shows_sums = type(dense) is Product and dense.stays_f32
    if shows_sums and why_xla_is_more_exact(dense, _types(written), found.call.plan.split_k):
        return False
    return not (dense.options.weighs_time and _is_slower_than_decoding(graph, written, read, found))


def _is_slower_than_decoding(graph: Graph, written: Fusion, read: Fusion, found: Route) -> bool:
    """Where XLA writes the values out in any case, a dense kernel may have them.

    That pass would also serve a gradient's product, so half of it counts.
    """
    assert read.product.context is not None
    if not (read.product.context.decoded and found.work and (dense := _route(graph, written).work)):
        return False
    device = planning_device(read.product.options.device)
    decoding = found.work.xla.decoding_time(device)
    return found.work.estimate(device).ours > dense.estimate(device).ours + decoding / 2


def _route(graph: Graph, fusion: Fusion) -> Route:
    product = product_of(fusion, graph.is_used).untimed()
    card = planning_device(product.options.device).name
    return _route_on(card, product, tuple(_types(fusion).items()))


@functools.lru_cache(maxsize=1024)  # every layer of a model asks the same
def _route_on(card: str, product: Product, types: tuple[tuple[str, Any], ...]) -> Route:
    try:
        return route(product, dict(types), planning_device(product.options.device))
    except Refusal:  # of a kernel that the options name
        return Route()


def _types(fusion: Fusion) -> Types:
    casts = dict(fusion.casts)
    return {
        role: jax.ShapeDtypeStruct(view.shape, casts.get(role, view.dtype))
        for role, view in fusion.operands.items()
    }
