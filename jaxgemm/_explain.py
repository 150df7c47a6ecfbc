"""`explain`: walks a traced function, and asks the questions that lowering would ask."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import jax
from jax.extend import source_info_util
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from jaxgemm._accelerate.trees import as_pytree, is_array, taken_apart
from jaxgemm._conv import routing as conv_routing
from jaxgemm._conv.fallback import fallback_p
from jaxgemm._conv.primitive import conv_p
from jaxgemm._devices import platform_of_call
from jaxgemm._explanation import XLA, Dequantization, Entry, Explanation
from jaxgemm._jax_private import hidden_jaxprs
from jaxgemm._options import options
from jaxgemm._primitives import Product, routing, siblings
from jaxgemm._primitives.outer import PRODUCTS
from jaxgemm._primitives.rearrangement import RESULT, keeps_k_whole
from jaxgemm._primitives.sharding import explicit
from jaxgemm._primitives.sharding.placement import Placement, splits_of
from jaxgemm._quant.explicit_axes import shard_count
from jaxgemm._quant.marker import dequantizes_p
from jaxgemm._ragged import routing as ragged_routing
from jaxgemm._ragged.primitive import ragged_p

if TYPE_CHECKING:
    from jaxgemm._native import Device

JAX_PRODUCTS = ("dot_general", "dot_general_ext", "ragged_dot_general", "conv_general_dilated")
ROUTERS: dict[Any, Any] = {
    **dict.fromkeys(PRODUCTS, routing),
    ragged_p: ragged_routing,
    conv_p: conv_routing,
}


def explain(fn: Callable[..., Any], *args: Any, device: str | None = None) -> Explanation:
    """Says which kernel runs each product in `fn(*args)` and why, without running anything.

    Args:
      fn: any traceable function. To see the backward products, pass its `jax.grad`.
      *args: pytrees of arrays or `jax.ShapeDtypeStruct`s, `QuantizedArray`s and NNX or Equinox
        models among them. Other leaves stay static, and no state changes.
      device: "T4", "A100", "L4", "H100", "H200" or "B200", to plan for a card that need not be
        present. By default the answer is for where the call would run on this machine.

    Returns:
      A sequence with one entry a product: `.kernel` (a name, or "xla"), `.reason`, `.rejected`
      (the other kernels' names, and why not), `.fused`, `.place`, `.workspace_bytes` and
      `.split_k`. Its `.dequantizations` lists what XLA dequantizes. It prints as a table.
    """
    if not callable(fn):
        raise TypeError(
            f"fn must be a function, got {type(fn).__name__}. Pass it uncalled, followed by its "
            "arguments: explain(jaxgemm.gemm, a, b)."
        )
    skeleton, arrays = taken_apart((as_pytree(fn), args), _is_traced)

    def of_arrays(*traced: Any) -> None:
        copy, arguments = skeleton.rebuilt(traced)
        copy(*arguments)

    with options(device=device):
        jaxpr = jax.make_jaxpr(of_arrays)(*arrays).jaxpr
    return explain_jaxpr(jaxpr, platform_of_call(jax.tree.leaves(arrays)), device)


def _is_traced(leaf: Any) -> bool:
    return is_array(leaf) or isinstance(leaf, jax.ShapeDtypeStruct)


def explain_jaxpr(jaxpr: Jaxpr, platform: str, device: str | None) -> Explanation:
    found = list(_findings(jaxpr, platform, device, inside=()))
    return Explanation(
        (x for x in found if isinstance(x, Entry)),
        (x for x in found if isinstance(x, Dequantization)),
    )


def _findings(
    jaxpr: Jaxpr, platform: str, device: str | None, inside: tuple[str, ...]
) -> Iterator[Entry | Dequantization]:
    for eqn in jaxpr.eqns:
        for own, place, route in _members(eqn, platform, device):
            for found in _in_equation(own, platform, device, route):
                yield dataclasses.replace(found, inside=inside, place=place)
        name = eqn.primitive.name
        if name != "pallas_call":  # its dots belong to its own kernel
            scope = eqn.params["name"] if name == "jit" else name.removesuffix("2")
            for inner in (*jaxprs_in_params(eqn.params), *hidden_jaxprs(eqn.params)):
                yield from _findings(inner, platform, device, (*inside, scope))


def _members(
    eqn: JaxprEqn, platform: str, device: str | None
) -> list[tuple[JaxprEqn, str, routing.Route | None]]:
    """The equation, or the siblings in it, each with its place and any special route."""
    if eqn.primitive is not siblings.siblings_p:
        return [(eqn, source_info_util.summarize(eqn.source_info), None)]
    members = tuple(
        dataclasses.replace(x, product=_planned_for(x.product, device))
        for x in eqn.params["members"]
    )
    avals: list[Any] = [atom.aval for atom in eqn.invars]
    routes: list[routing.Route | None] = [None] * len(members)
    if not any(map(_is_on_many_devices, avals)):
        routes = siblings.routes_of(
            members, avals, "cuda" if members[0].product.options.device else platform
        )
    places = [member.place for member in members]
    return list(zip(siblings.member_equations(eqn), places, routes, strict=True))


def _is_on_many_devices(aval: Any) -> bool:
    mesh = aval.sharding.mesh
    return any(mesh.shape[axis] > 1 for axis in (*mesh.auto_axes, *mesh.explicit_axes))


def _planned_for(product: Product, device: str | None) -> Product:
    if device is None:
        return product
    return dataclasses.replace(product, options=dataclasses.replace(product.options, device=device))


def _in_equation(
    eqn: JaxprEqn, platform: str, device: str | None, route: routing.Route | None
) -> Iterator[Entry | Dequantization]:
    name = eqn.primitive.name
    if eqn.primitive in ROUTERS:
        product = _planned_for(eqn.params["product"], device)
        card = routing.target_device(product, "cuda" if product.options.device else platform)
        for entry in _our_entries(eqn, product, platform, card, route):
            yield entry
            # Without a card XLA dequantizes for every product, and those would hide the rest.
            for clause in product.notes if card is None else entry.reason.split("; "):
                if clause.startswith("XLA dequantizes"):
                    yield Dequantization(f"an operand of {entry.product}", clause)
    elif eqn.primitive is dequantizes_p:
        yield Dequantization(_short(eqn.params["array"]), eqn.params["reason"])
    elif name in JAX_PRODUCTS or eqn.primitive is fallback_p:
        shapes = _describe(*(var.aval for var in (*eqn.invars[:2], *eqn.outvars)))
        reason = f"this is JAX's own {name}, not a jaxgemm product"
        if eqn.params.get("reduction_order") is not None:
            reason = "no kernel follows a given reduction_order"
        if fallback := eqn.params.get("fallback"):
            fallback.refuse_if_kernels_are_demanded("cuda" if fallback.options.device else platform)
            reason = fallback.reason
        yield Entry(shapes, XLA, reason)


def _fused(product: Product) -> tuple[str, ...]:
    parts = {
        "alpha": "alpha" in product.axes or product.alpha != 1,
        "c": "c" in product.axes,
        "bias": "bias" in product.axes,
        product.activation or "": product.activation is not None,
        "gate": product.gated,
        "saved": product.saves,
    }
    return tuple(name for name, is_fused in parts.items() if is_fused)


def _our_entries(
    eqn: JaxprEqn,
    product: Product,
    platform: str,
    device: "Device | None",
    route: routing.Route | None,
) -> list[Entry]:
    """One, or two for a gated product that takes a kernel for each weight."""
    operands: Mapping[str, Any] = product.named(var.aval for var in eqn.invars)
    result: Any = eqn.outvars[0].aval
    notes, fused, why_two = list(product.notes), _fused(product), None
    router = ROUTERS[eqn.primitive]

    def left_to_xla(reason: str) -> list[Entry]:
        if product.encoding:
            notes.append(f"XLA dequantizes {' and '.join(product.encoding.roles)}")
        reason = "; ".join([reason, *notes])
        return [Entry(_describe_ours(product, operands), XLA, reason, fused=fused)]

    if device is None:
        return left_to_xla(
            f"it runs on the {platform.upper()} here; pass device='H100' to plan for a GPU"
        )
    if reason_for_xla := router.reason_for_xla(product, operands, device):
        return left_to_xla(reason_for_xla)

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
        return left_to_xla(route.why_xla)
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
    return _describe(a, b, jax.ShapeDtypeStruct(product.result_shape(operands), product.dtype))


def _describe(*arrays: Any) -> str:
    a, b, result = map(_short, arrays)
    return f"{a} x {b} -> {result}"


def _short(array: Any) -> str:
    dtype = array.dtype.name
    for word, letter in (("float", "f"), ("uint", "u"), ("int", "i"), ("complex", "c")):
        dtype = dtype.replace(word, letter)
    return f"{dtype}[{','.join(map(str, array.shape))}]"
