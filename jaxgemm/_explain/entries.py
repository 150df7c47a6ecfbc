"""Describes one product for `explain`, from the route that lowering would follow."""

import math
from collections.abc import Iterator
from typing import Any

import jax
from jax import lax
from jax.extend.core import JaxprEqn

from jaxgemm._base import extension
from jaxgemm._base.devices import planning_device
from jaxgemm._base.meshes import shard_count
from jaxgemm._base.options import Options
from jaxgemm._explain.report import XLA, Dequantization, Entry
from jaxgemm._explain.scopes import Scope, reason_on
from jaxgemm._explain.sites import Written
from jaxgemm._primitives.sharding.placement import Placement, placement_of, splits_of
from jaxgemm._product.product import Product
from jaxgemm._route.call import Call, Types
from jaxgemm._route.estimate import Work, XlaWork
from jaxgemm._route.reasons import Dequantizes, Lack, Note, Reason, all_of
from jaxgemm._route.rewrites import Dequantize, Transpose
from jaxgemm._route.route import Route, route, router_for, target_device


def platform_for(options: Options, platform: str) -> str:
    """A named card is planned for, wherever the call would run."""
    return "cuda" if options.device else platform


def of_our_product(
    eqn: JaxprEqn, product: Product, platform: str, sibling_call: Call | None
) -> Iterator[Entry | Dequantization]:
    """One entry, or one for each weight that takes a kernel, and what is dequantized for it."""
    types: Types = product.named(var.aval for var in eqn.invars)
    notes, fused = list(product.notes), tuple(step.name for step in product.steps)
    count, sizes = len(product.branches(types)), product.sizes(types)
    codes = tuple(
        (product.element_type(role, types), math.prod(product.shape(role, sizes)))
        for role in product.quantized_roles
    )
    device = target_device(product.options, platform_for(product.options, platform))
    cause = router_for(product, types, device).screen() if device else Lack.GPU(platform.upper())
    found, why_apart = Route(cause=cause), None
    if device and not cause:
        result: Any = eqn.outvars[0].aval
        mesh = result.sharding.mesh
        if mesh.explicit_axes:
            placement = placement_of(product, types, result)
            notes += _placement_notes(placement, types)
            product, types = _on_one_device(placement, types)
            why_apart = Lack.GATE_PARTIAL_SUMS() if placement.summed_over else None
        if any(mesh.shape[axis] > 1 for axis in mesh.auto_axes):
            notes.append(Note.AUTO_AXES())
        found = Route(call=sibling_call) if sibling_call else route(product, types, device)

    notes += _route_notes(found)
    if found.cause and product.encoding:
        notes.append(Dequantizes.FOR_ITSELF(all_of(product.quantized_roles)))
    if any(isinstance(rewrite, Dequantize) for rewrite in found.rewrites):
        why_apart = why_apart or Lack.GATE_DEQUANTIZED()
    if found.call and why_apart and count > 1:
        entries = [
            _entry(product, types, found, [*notes, Note.TWO_PRODUCTS(why_apart)], ())
        ] * count
    else:
        entries = [_entry(product, types, found, notes, fused)]
    for entry in entries:
        yield entry
        # Without a card XLA dequantizes for every product, and those would hide the rest.
        for note in notes if device else product.notes:
            if isinstance(note.kind, Dequantizes):
                yield Dequantization(f"an operand of {entry.product}", str(note), _codes=codes)


def _entry(
    product: Product, types: Types, found: Route, notes: list[Reason], fused: tuple[str, ...]
) -> Entry:
    written = Written.of_product(product, types)
    facts = {**vars(written.site()), **_times(product, types, found), "fused": fused}
    if found.call is None:
        assert found.cause is not None
        on_purpose = found.cause.is_choice or not written.could_gain()
        reason = "; ".join(map(str, [found.cause, *notes]))
        return Entry(**facts, kernel=XLA, reason=reason, on_purpose=on_purpose)
    plan = found.call.plan
    return Entry(
        **facts,
        kernel=plan.kernel,
        reason="; ".join(map(str, [plan.reason, *notes])),
        rejected=dict(plan.rejected),
        workspace_bytes=plan.workspace_bytes,
        split_k=plan.split_k,
    )


def _times(product: Product, types: Types, found: Route) -> dict[str, Any]:
    if type(product) is not Product or not (extension.is_built() and product.is_static(types)):
        return {}
    device = planning_device(product.options.device)
    if found.call:
        ours, _, plain = Work.of(product, types, found.rewrites, found.call).estimate(device)
    else:
        ours = plain = XlaWork.of(product, types).time(product.dtype, device)
    return {"microseconds": ours, "plain_microseconds": plain}


def _route_notes(found: Route) -> Iterator[Reason]:
    # The last two may carry the planner's long reasons.
    for rewrite in sorted(found.rewrites, key=lambda x: isinstance(x, Dequantize | Transpose)):
        yield from rewrite.notes()
    if found.call and found.call.share < 1:
        yield Note.SHARE(found.call.share)
    if found.call and found.call.stacks.roles:
        yield Note.FROM_STACK(", ".join(found.call.stacks.roles))
    if found.call and found.call.presplit:
        yield Note.HOISTS_SPLIT(found.call.presplit)


def _on_one_device(placement: Placement, types: Types) -> tuple[Product, Types]:
    product, sizes = placement.device_product(types), placement.shard_sizes
    return product, {
        role: jax.ShapeDtypeStruct(product.buffer_shape(role, sizes), types[role].dtype)
        for role in product.axes
    }


def _placement_notes(placement: Placement, types: Types) -> Iterator[Reason]:
    product = placement.product
    for role in product.quantized_roles:
        sharding = types[role].sharding
        for label, axes in splits_of(sharding.spec, product.axes[role]).items():
            size, shards = placement.sizes[label], shard_count(sharding.mesh, axes)
            if label not in product.positional and not product.can_split(label, size, shards):
                yield Note.GATHERS_CODES(role, shards, size)
    if placement.summed_over:
        is_k = any(placement.splits[label] for label in product.contracted)
        names = ", ".join(map(repr, placement.summed_over))
        dtype = placement.device_product(types).dtype
        yield (Note.SPLIT_K if is_k else Note.SPLIT_GROUPS)(names, dtype)


def of_jax_product(eqn: JaxprEqn, platform: str, device: str | None, scope: Scope) -> Entry:
    """With the parameters of a dot, a ragged dot or a convolution."""
    cause, written = Lack.JAX_PRODUCT(eqn.primitive.name), Written.of_equation(eqn)
    if fallback := eqn.params.get("fallback"):
        fallback.refuse_if_kernels_are_demanded(platform_for(fallback.options, platform))
        cause = fallback.reason
    elif eqn.params.get("reduction_order") is not None:
        cause = Lack.REDUCTION_ORDER()
    elif marked := reason_on(eqn) or scope.left_for:
        cause = marked
    elif scope.barrier:
        cause = Lack.OUT_OF_REACH(cause, scope.barrier)
    facts = vars(written.site())
    if eqn.primitive is lax.dot_general_p:
        a, b, result = written.arrays
        fields = {"dtype": result.dtype, "precision": eqn.params["precision"]}
        product = Product.from_dimension_numbers(
            a.ndim,
            b.ndim,
            eqn.params["dimension_numbers"],
            options=Options(device=device),
            **fields,
        )
        facts = facts | _times(product, {"a": a, "b": b}, Route())
    on_purpose = cause.is_choice or written.is_kept_exact() or not written.could_gain()
    return Entry(**facts, kernel=XLA, reason=str(cause), on_purpose=on_purpose)
