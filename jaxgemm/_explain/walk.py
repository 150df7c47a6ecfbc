"""`explain` and `strict`: they walk a traced function for its products and dequantizations."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax.extend.core import Jaxpr, JaxprEqn

from jaxgemm._base.devices import platform_of_call
from jaxgemm._base.meshes import has_shards
from jaxgemm._base.options import options
from jaxgemm._base.places import Place
from jaxgemm._base.tracing import nested_equations
from jaxgemm._explain.advice import with_advice
from jaxgemm._explain.bodies import bodies_of
from jaxgemm._explain.entries import of_jax_product, of_our_product, platform_for
from jaxgemm._explain.report import XLA, Dequantization, Entry, Explanation, describe_array
from jaxgemm._explain.scopes import Scope, is_explaining
from jaxgemm._kinds.conv.reference import fallback_p
from jaxgemm._ops.trees import as_pytree, is_array_or_shape, taken_apart
from jaxgemm._primitives import siblings
from jaxgemm._primitives.primitive import product_p
from jaxgemm._product.product import Product
from jaxgemm._quant.decoding import dequantizes_p
from jaxgemm._route.call import Call
from jaxgemm._route.conversion import Split
from jaxgemm._route.estimate import Work
from jaxgemm._route.route import Route, Router, router_for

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
      (the other kernels' names, and why not), `.fused`, `.place`, `.scope`, `.inside`,
      `.on_purpose` and more. Its `.dequantizations` lists what XLA dequantizes. It prints as a
      summary and a table.
    """
    if not callable(fn):
        raise TypeError(
            f"fn must be a function, got {type(fn).__name__}. Pass it uncalled, followed by its "
            "arguments: explain(jaxgemm.gemm, a, b)."
        )
    skeleton, arrays = taken_apart((as_pytree(fn), args), is_array_or_shape)

    def of_arrays(*traced: Any) -> None:
        copy, arguments = skeleton.rebuilt(traced)
        copy(*arguments)

    with options(device=device), is_explaining(True):
        jaxpr = jax.make_jaxpr(of_arrays)(*arrays).jaxpr
    return _explained(jaxpr, platform_of_call(jax.tree.leaves(arrays)), device)


def check_strictly(jaxpr: Jaxpr) -> None:
    """For `strict=True`. It judges as for a GPU, to give the same answer in tests without one."""
    explanation = _explained(jaxpr, "cuda", None)
    faults = [
        f"{x.product} at {x.place} is left to XLA: {x.reason}"
        for x in explanation
        if x.kernel == XLA and not x.on_purpose
    ]
    faults += [
        f"{x.array} at {x.place} is dequantized: {x.reason}" for x in explanation.dequantizations
    ]
    if faults:
        listed = "".join(f"\n  {fault}" for fault in dict.fromkeys(faults))
        raise ValueError(
            f"accelerate(strict=True) found work that no kernel does:{listed}\n"
            "Change these, or pass strict=False to let XLA run them."
        )


def _explained(jaxpr: Jaxpr, platform: str, device: str | None) -> Explanation:
    found = list(_findings(jaxpr, platform, device, Scope()))
    if not all(x.place for x in found):  # the function has no line of its own, as `gemm` has none
        here = Place.here().text
        found = [dataclasses.replace(x, place=x.place or here) for x in found]
    return Explanation(
        (x for x in found if isinstance(x, Entry)),
        with_advice([x for x in found if isinstance(x, Dequantization)], jaxpr),
    )


def _findings(
    jaxpr: Jaxpr, platform: str, device: str | None, scope: Scope
) -> Iterator[Entry | Dequantization]:
    for eqn in jaxpr.eqns:
        for own, place, call in _members(eqn, platform, device):
            for found in _in_equation(own, platform, device, call, scope):
                fields = scope.locate(own, place).items()
                yield dataclasses.replace(found, **{x: y for x, y in fields if hasattr(found, x)})
        for body in bodies_of(eqn):
            yield from _findings(body, platform, device, scope.within(eqn))


def _members(
    eqn: JaxprEqn, platform: str, device: str | None
) -> list[tuple[JaxprEqn, Place, Call | None]]:
    """The equation, or the siblings in it, each with its place and any special call."""
    if eqn.primitive is not siblings.siblings_p:
        return [(eqn, Place.of(eqn.source_info), None)]
    members = tuple(
        dataclasses.replace(x, product=_planned_for(x.product, device))
        for x in eqn.params["members"]
    )
    avals: list[Any] = [atom.aval for atom in eqn.invars]
    calls: list[Call | None] = [None] * len(members)
    if not any(has_shards(aval.sharding.mesh) for aval in avals):
        calls = siblings.calls_of(
            members, avals, platform_for(members[0].product.options, platform)
        )
    places = [member.place for member in members]
    return list(zip(siblings.member_equations(eqn), places, calls, strict=True))


def _planned_for(product: Product, device: str | None) -> Product:
    if device is None:
        return product
    return dataclasses.replace(product, options=dataclasses.replace(product.options, device=device))


def _in_equation(
    eqn: JaxprEqn, platform: str, device: str | None, call: Call | None, scope: Scope
) -> Iterator[Entry | Dequantization]:
    if eqn.primitive is product_p:
        yield from of_our_product(eqn, _planned_for(eqn.params["product"], device), platform, call)
    elif eqn.primitive is dequantizes_p:
        array = eqn.params["array"]
        codes = ((array.dtype, array.size),)
        yield Dequantization(describe_array(array), eqn.params["reason"], _codes=codes)
    elif eqn.primitive.name in JAX_PRODUCTS or eqn.primitive is fallback_p:
        yield of_jax_product(eqn, platform, device, scope)


def first_router(fn: Callable[..., Any], types: Sequence[Any], device: Any) -> Router[Any]:
    """For the profiler: that of the first product in `fn`, under the current options."""
    eqns = nested_equations(jax.make_jaxpr(fn)(*types).jaxpr)
    eqn = next(x for x in eqns if x.primitive is product_p)
    product = eqn.params["product"]
    return router_for(product, product.named(var.aval for var in eqn.invars), device)


def work_in(fn: Callable[..., Any], types: Sequence[Any], device: Any) -> Work | None:
    """For the fitter: of that product on the kernels. None unless its time is weighed."""
    router = first_router(fn, types, device)
    found = Route() if router.screen() else router.best()
    return router.work(found) if found.call else None


def verdicts(
    fn: Callable[..., Any], types: Sequence[Any], device: Any
) -> tuple[dict[str, float], dict[str, str]]:
    """On that product's operands as they lie: each able kernel's time, and why not each other."""
    found = first_router(fn, types, device).unmoved()
    if found is None or found.call is None:
        return {}, {}
    plan, able = found.call.plan, dict[str, float]()
    if any(isinstance(rewrite, Split) for rewrite in found.rewrites):
        # A tf32 kernel, if forced, gets widened operands in place of the two bf16 terms.
        with options(kernel="*_tf32_*"):
            able, _ = verdicts(fn, types, device)
    return plan.estimates | able, {x: why for x, why in plan.rejected.items() if x not in able}
