"""`explain`: walks a traced function, and asks the questions that lowering would ask."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from jaxgemm._devices import platform_of_call
from jaxgemm._explanation import XLA, Entry, Explanation
from jaxgemm._options import options
from jaxgemm._primitives import Product, routing
from jaxgemm._primitives.outer import dot_p, fused_p
from jaxgemm._primitives.rearrangement import RESULT, keeps_k_whole
from jaxgemm._primitives.sharding import explicit

JAX_PRODUCTS = ("dot_general", "dot_general_ext", "ragged_dot_general", "conv_general_dilated")


def explain(fn: Callable[..., Any], *args: Any, device: str | None = None) -> Explanation:
    """Says which kernel runs each product in `fn(*args)` and why, without running anything.

    Args:
      fn: any traceable function. To see the backward products, pass its `jax.grad`.
      *args: pytrees of arrays or `jax.ShapeDtypeStruct`s. Other leaves stay static.
      device: "H100", "H200" or "A100", to plan for a card that need not be present. By default
        the answer is for where the call would run on this machine.

    Returns:
      A sequence with one entry a product: `.kernel` (a name, or "xla"), `.reason`, `.rejected`
      (the other kernels' names, and why not), `.workspace_bytes` and `.split_k`. It prints as a
      table.
    """
    if not callable(fn):
        raise TypeError(
            f"fn must be a function, got {type(fn).__name__}. Pass it uncalled, followed by its "
            "arguments: explain(jaxgemm.gemm, a, b)."
        )
    leaves, tree = jax.tree.flatten(args)
    arrays = {
        index: leaf
        for index, leaf in enumerate(leaves)
        if isinstance(leaf, jax.Array | np.ndarray | jax.ShapeDtypeStruct)
    }

    def of_arrays(traced: dict[int, jax.Array]) -> None:
        fn(
            *jax.tree.unflatten(
                tree, [traced.get(index, leaf) for index, leaf in enumerate(leaves)]
            )
        )

    with options(device=device):
        jaxpr = jax.make_jaxpr(of_arrays)(arrays).jaxpr
    return Explanation(_entries(jaxpr, platform_of_call(arrays.values()), device, inside=()))


def _entries(
    jaxpr: Jaxpr, platform: str, device: str | None, inside: tuple[str, ...]
) -> Iterator[Entry]:
    for eqn in jaxpr.eqns:
        name = eqn.primitive.name
        if eqn.primitive in (dot_p, fused_p):
            yield dataclasses.replace(_our_entry(eqn, platform, device), inside=inside)
        elif name in JAX_PRODUCTS:
            shapes = _describe(*(var.aval for var in (*eqn.invars[:2], *eqn.outvars)))
            reason = f"this is JAX's own {name}, not a jaxgemm product"
            if eqn.params.get("reduction_order") is not None:
                reason = "no kernel follows a given reduction_order"
            yield Entry(shapes, XLA, reason, inside=inside)
        elif name != "pallas_call":  # its dots belong to its own kernel
            scope = eqn.params["name"] if name == "jit" else name.removesuffix("2")
            for inner in jaxprs_in_params(eqn.params):
                yield from _entries(inner, platform, device, (*inside, scope))


def _our_entry(eqn: JaxprEqn, platform: str, device_name: str | None) -> Entry:
    product: Product = eqn.params["product"]
    if device_name is not None:
        settings = dataclasses.replace(product.options, device=device_name)
        product = dataclasses.replace(product, options=settings)
    operands: Mapping[str, Any] = product.named(var.aval for var in eqn.invars)
    result: Any = eqn.outvars[0].aval
    whole = _describe(operands["a"], operands["b"], result)

    device = routing.target_device(product, "cuda" if product.options.device else platform)
    if device is None:
        reason = f"it runs on the {platform.upper()} here; pass device='H100' to plan for a GPU"
        return Entry(whole, XLA, reason)
    if reason_for_xla := routing.reason_for_xla(product, operands, device):
        return Entry(whole, XLA, reason_for_xla)

    notes = []
    mesh = result.sharding.mesh
    if mesh.explicit_axes:
        placement = explicit.placement_of(product, operands, result)
        product = placement.device_product
        operands = {
            role: jax.ShapeDtypeStruct(
                [placement.sizes[x] // placement.shards(x) for x in labels], operands[role].dtype
            )
            for role, labels in product.axes.items()
        }
        if placement.summed_over:
            axes = ", ".join(map(repr, placement.summed_over))
            notes.append(f"K is split over {axes}, so float32 partial sums are added afterwards")
    if any(mesh.shape[axis] > 1 for axis in mesh.auto_axes):
        notes.append("XLA splits over Auto mesh axes later, so a shard may get another kernel")

    route = routing.choose_route(product, operands, device)
    if route.transposes:
        moved = " and ".join("the result" if x == RESULT else x for x in route.transposes)
        why = "whose axes suit no tensor-core kernel as they lie"
        if product.options.batch_invariant and not keeps_k_whole(
            product, {}, product.sizes(operands)
        ):
            why = "since batch invariance needs the contracted axes side by side"
        notes.append(f"XLA transposes {moved}, {why}")
    shard = jax.ShapeDtypeStruct(product.result_shape(operands), product.dtype)
    return Entry(
        _describe(operands["a"], operands["b"], shard),
        route.plan.kernel,
        "; ".join([route.plan.reason, *notes]),
        dict(route.plan.rejected),
        workspace_bytes=route.plan.workspace_bytes,
        split_k=route.plan.split_k,
    )


def _describe(*arrays: Any) -> str:
    def short(array: Any) -> str:
        dtype = array.dtype.name
        for word, letter in (("float", "f"), ("uint", "u"), ("int", "i"), ("complex", "c")):
            dtype = dtype.replace(word, letter)
        return f"{dtype}[{','.join(map(str, array.shape))}]"

    a, b, result = map(short, arrays)
    return f"{a} x {b} -> {result}"
