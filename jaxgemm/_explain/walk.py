"""`explain`: walks a traced function, and finds its products and dequantizations."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.extend.core import Jaxpr, JaxprEqn

from jaxgemm._base.compat import KNOWN_CALLS
from jaxgemm._base.devices import platform_of_call
from jaxgemm._base.options import options
from jaxgemm._base.places import Place
from jaxgemm._explain.bodies import bodies_of, scope_of
from jaxgemm._explain.entries import ROUTERS, describe_array, describe_product, entries_of
from jaxgemm._explain.gain import equation_could_gain
from jaxgemm._explain.report import XLA, Dequantization, Entry, Explanation
from jaxgemm._kinds.conv.fallback import fallback_p
from jaxgemm._ops.trees import as_pytree, is_array, taken_apart
from jaxgemm._primitives import siblings
from jaxgemm._product.product import Product
from jaxgemm._quant.decoding import dequantizes_p
from jaxgemm._route import routing

JAX_PRODUCTS = (
    *("dot_general", "dot_general_ext", "ragged_dot_general", "conv_general_dilated"),
    *("scaled_dot", "scaled_matmul_wrapper"),
)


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
      (the other kernels' names, and why not), `.fused`, `.place`, `.inside`, `.on_purpose`,
      `.workspace_bytes` and `.split_k`. Its `.dequantizations` lists what XLA dequantizes. It
      prints as a table.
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
    found = list(_findings(jaxpr, platform, device, _Scope()))
    if not all(x.place for x in found):  # the function has no line of its own, as `gemm` has none
        here = Place.here().text
        found = [dataclasses.replace(x, place=x.place or here) for x in found]
    return Explanation(
        (x for x in found if isinstance(x, Entry)),
        (x for x in found if isinstance(x, Dequantization)),
    )


@dataclasses.dataclass(frozen=True)
class _Scope:
    """What encloses a jaxpr."""

    inside: tuple[str, ...] = ()
    caller: Place = dataclasses.field(default_factory=Place)
    barrier: str = ""  # the outermost of `inside` that `accelerate` does not rewrite

    def within(self, eqn: JaxprEqn) -> "_Scope":
        name = scope_of(eqn)
        is_rewritten = eqn.primitive.name in KNOWN_CALLS
        return _Scope(
            (*self.inside, name),
            Place.of(eqn.source_info).called_from(self.caller),
            self.barrier or ("" if is_rewritten else name),
        )


def _findings(
    jaxpr: Jaxpr, platform: str, device: str | None, scope: _Scope
) -> Iterator[Entry | Dequantization]:
    for eqn in jaxpr.eqns:
        for own, place, route in _members(eqn, platform, device):
            for found in _in_equation(own, platform, device, route, scope.barrier):
                text = place.called_from(scope.caller).text
                yield dataclasses.replace(found, inside=scope.inside, place=text)
        for body in bodies_of(eqn):
            yield from _findings(body, platform, device, scope.within(eqn))


def _members(
    eqn: JaxprEqn, platform: str, device: str | None
) -> list[tuple[JaxprEqn, Place, routing.Route | None]]:
    """The equation, or the siblings in it, each with its place and any special route."""
    if eqn.primitive is not siblings.siblings_p:
        return [(eqn, Place.of(eqn.source_info), None)]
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
    eqn: JaxprEqn, platform: str, device: str | None, route: routing.Route | None, barrier: str
) -> Iterator[Entry | Dequantization]:
    if eqn.primitive in ROUTERS:
        product = _planned_for(eqn.params["product"], device)
        card = routing.target_device(product, "cuda" if product.options.device else platform)
        for entry in entries_of(eqn, product, platform, card, route):
            yield entry
            # Without a card XLA dequantizes for every product, and those would hide the rest.
            for clause in product.notes if card is None else entry.reason.split("; "):
                if clause.startswith("XLA dequantizes"):
                    yield Dequantization(f"an operand of {entry.product}", clause)
    elif eqn.primitive is dequantizes_p:
        yield Dequantization(describe_array(eqn.params["array"]), eqn.params["reason"])
    elif eqn.primitive.name in JAX_PRODUCTS or eqn.primitive is fallback_p:
        yield _on_jax_product(eqn, platform, barrier)


def _on_jax_product(eqn: JaxprEqn, platform: str, barrier: str) -> Entry:
    shapes = describe_product(*(var.aval for var in (*eqn.invars[:2], eqn.outvars[0])))
    reason = f"this is JAX's own {eqn.primitive.name}, not a jaxgemm product"
    on_purpose = not equation_could_gain(eqn)
    if barrier:
        reason += f"; accelerate does not reach inside {barrier}"
    if eqn.params.get("reduction_order") is not None:
        reason = "no kernel follows a given reduction_order"
    if fallback := eqn.params.get("fallback"):
        fallback.refuse_if_kernels_are_demanded("cuda" if fallback.options.device else platform)
        reason, on_purpose = fallback.reason, on_purpose or fallback.on_purpose
    return Entry(shapes, XLA, reason, on_purpose=on_purpose)
