"""Describes one of jaxgemm's products for `explain`, by asking what lowering would ask."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import jax
from jax.extend.core import JaxprEqn

from jaxgemm._base.meshes import shard_count
from jaxgemm._explain.gain import could_gain
from jaxgemm._explain.report import XLA, Entry
from jaxgemm._kinds.conv import routing as conv_routing
from jaxgemm._kinds.conv.primitive import conv_p
from jaxgemm._kinds.ragged import routing as ragged_routing
from jaxgemm._kinds.ragged.primitive import ragged_p
from jaxgemm._primitives.outer import PRODUCTS
from jaxgemm._primitives.sharding import explicit
from jaxgemm._primitives.sharding.placement import Placement, splits_of
from jaxgemm._product.product import Product
from jaxgemm._route import kernel_types, routing
from jaxgemm._route.rearrangement import RESULT, keeps_k_whole

if TYPE_CHECKING:
    from jaxgemm._native import Device

ROUTERS: dict[Any, Any] = {
    **dict.fromkeys(PRODUCTS, routing),
    ragged_p: ragged_routing,
    conv_p: conv_routing,
}


def entries_of(
    eqn: JaxprEqn,
    product: Product,
    platform: str,
    device: "Device | None",
    route: routing.Route | None,
) -> list[Entry]:
    """One, or two for a gated product that takes a kernel for each weight."""
    operands: Mapping[str, Any] = product.named(var.aval for var in eqn.invars)
    result: Any = eqn.outvars[0].aval
    notes, fused, why_two = list(product.notes), tuple(x.name for x in product.steps), None
    router = ROUTERS[eqn.primitive]

    def left_to_xla(reason: str, *, is_chosen: bool) -> list[Entry]:
        if product.encoding:
            notes.append(f"XLA dequantizes {' and '.join(product.encoding.roles)}")
        reason = "; ".join([reason, *notes])
        on_purpose = is_chosen or not could_gain(product, operands)
        shapes = _describe_ours(product, operands)
        return [Entry(shapes, XLA, reason, fused=fused, on_purpose=on_purpose)]

    if device is None:
        here = f"it runs on the {platform.upper()} here; pass device='H100' to plan for a GPU"
        return left_to_xla(here, is_chosen=False)
    if reason_for_xla := router.reason_for_xla(product, operands, device):
        # Every card has kernels for such a dense product, but they are not the default on all.
        has_kernels = router is routing and not kernel_types.why_unsupported(product, operands)
        return left_to_xla(reason_for_xla, is_chosen=has_kernels)

    mesh = result.sharding.mesh
    if mesh.explicit_axes:
        placement = explicit.placement_of(product, operands, result)
        notes += _gathers_for_blocks(placement, operands)
        product = placement.device_product(operands)
        operands = {
            role: jax.ShapeDtypeStruct(
                product.buffer_shape(role, placement.shard_sizes), operands[role].dtype
            )
            for role in product.axes
        }
        if placement.summed_over:
            axes = ", ".join(map(repr, placement.summed_over))
            is_k = any(placement.splits[label] for label in product.contracted)
            notes.append(
                f"{'K is' if is_k else 'the groups are'} split over {axes}, so {product.dtype} "
                "partial sums are added afterwards"
            )
            why_two = "the gate needs whole sums"
    if any(mesh.shape[axis] > 1 for axis in mesh.auto_axes):
        notes.append("XLA splits over Auto mesh axes later, so a shard may get another kernel")

    route = route or router.choose_route(product, operands, device)
    if route.why_xla:
        return left_to_xla(route.why_xla, is_chosen=not route.lacks_kernel)
    if route.conversion:
        notes.append(route.conversion)
    if route.share < 1:
        notes.append(f"it runs beside its siblings, on {route.share:.0%} of the GPU")
    if route.stacks.roles:
        notes.append(f"it reads its layer of {', '.join(route.stacks.roles)} from the stack")
    if route.dequantization:
        notes.append(route.dequantization)
        why_two = why_two or "an operand is dequantized"
    if route.transposes:
        moved = " and ".join("the result" if x == RESULT else x for x in route.transposes)
        why = "whose axes suit no tiled kernel as they lie"
        is_whole = keeps_k_whole(product, {}, product.sizes(operands))
        if routing.fixes_the_order(product, operands) and not is_whole:
            why = "since batch invariance needs the contracted axes side by side"
        notes.append(f"XLA transposes {moved}, {why}")
    is_two = "gate" in fused and why_two is not None
    if is_two:
        notes.append(f"XLA gates two products, as {why_two}")
    entry = Entry(
        _describe_ours(product, operands),
        route.plan.kernel,
        "; ".join([route.plan.reason, *notes]),
        dict(route.plan.rejected),
        workspace_bytes=route.plan.workspace_bytes,
        split_k=route.plan.split_k,
        fused=() if is_two else fused,
    )
    return [entry, entry] if is_two else [entry]


def _gathers_for_blocks(placement: Placement, operands: Mapping[str, Any]) -> Iterator[str]:
    product = placement.product
    for role in product.quantized_roles:
        sharding = operands[role].sharding
        for label, axes in splits_of(sharding.spec, product.axes[role]).items():
            size, shards = placement.sizes[label], shard_count(sharding.mesh, axes)
            if label not in product.positional and not product.can_split(label, size, shards):
                yield (
                    f"the codes of {role} are gathered, as {shards} shards of an axis of {size} "
                    "would cut a block or a run of 16 packed codes"
                )


def _describe_ours(product: Product, operands: Mapping[str, Any]) -> str:
    sizes = product.sizes(operands)
    a, b = (
        jax.ShapeDtypeStruct(product.shape(role, sizes), product.element_type(role, operands))
        for role in ("a", "b")
    )
    return describe_product(
        a, b, jax.ShapeDtypeStruct(product.result_shape(operands), product.dtype)
    )


def describe_product(*arrays: Any) -> str:
    a, b, result = map(describe_array, arrays)
    return f"{a} x {b} -> {result}"


def describe_array(array: Any) -> str:
    dtype = array.dtype.name
    for word, letter in (("float", "f"), ("uint", "u"), ("int", "i"), ("complex", "c")):
        dtype = dtype.replace(word, letter)
    return f"{dtype}[{','.join(map(str, array.shape))}]"
