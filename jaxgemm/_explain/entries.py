"""Describes one product for `explain`, from the route that lowering would follow."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import jax
from jax.extend.core import JaxprEqn

from jaxgemm._base.dtypes import FLOAT32
from jaxgemm._base.meshes import shard_count
from jaxgemm._base.options import Options
from jaxgemm._explain.report import XLA, Dequantization, Entry, describe_product
from jaxgemm._kinds.conv.product import Convolution
from jaxgemm._primitives.sharding.placement import Placement, placement_of, splits_of
from jaxgemm._product.product import Product
from jaxgemm._route.call import Call, Types
from jaxgemm._route.exactness import Sides, why_xla_keeps_f32
from jaxgemm._route.reasons import Dequantizes, Lack, Note, Reason, all_of
from jaxgemm._route.rewrites import Dequantize, Transpose
from jaxgemm._route.route import Route, route, router_for, target_device

_MOST_TINY_WORK = 2**20  # multiply-adds, which take less time than a launch
_MOST_THIN_SIDE = 8  # with two such sides, a product only moves memory


def platform_for(options: Options, platform: str) -> str:
    """A named card is planned for, wherever the call would run."""
    return "cuda" if options.device else platform


def of_our_product(
    eqn: JaxprEqn, product: Product, platform: str, sibling_call: Call | None
) -> Iterator[Entry | Dequantization]:
    """One entry, or one for each weight that takes a kernel, and what is dequantized for it."""
    types: Types = product.named(var.aval for var in eqn.invars)
    notes, fused = list(product.notes), tuple(step.name for step in product.steps)
    count = len(product.branches(types))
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
                yield Dequantization(f"an operand of {entry.product}", str(note))


def _entry(
    product: Product, types: Types, found: Route, notes: list[Reason], fused: tuple[str, ...]
) -> Entry:
    sizes = product.sizes(types)
    a, b = (
        jax.ShapeDtypeStruct(product.shape(role, sizes), product.element_type(role, types))
        for role in ("a", "b")
    )
    shapes = describe_product(
        a, b, jax.ShapeDtypeStruct(product.result_shape(types), product.dtype)
    )
    if found.call is None:
        assert found.cause is not None
        on_purpose = found.cause.is_choice or not _could_gain(product, types)
        reason = "; ".join(map(str, [found.cause, *notes]))
        return Entry(shapes, XLA, reason, fused=fused, on_purpose=on_purpose)
    plan = found.call.plan
    return Entry(
        shapes,
        plan.kernel,
        "; ".join(map(str, [plan.reason, *notes])),
        dict(plan.rejected),
        workspace_bytes=plan.workspace_bytes,
        split_k=plan.split_k,
        fused=fused,
    )


def _route_notes(found: Route) -> Iterator[Reason]:
    # The last two may carry the planner's long reasons.
    for rewrite in sorted(found.rewrites, key=lambda x: isinstance(x, Dequantize | Transpose)):
        yield from rewrite.notes()
    if found.call and found.call.share < 1:
        yield Note.SHARE(found.call.share)
    if found.call and found.call.stacks.roles:
        yield Note.FROM_STACK(", ".join(found.call.stacks.roles))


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


def of_jax_product(eqn: JaxprEqn, platform: str, barrier: str) -> Entry:
    """With the parameters of a dot, a ragged dot or a convolution."""
    avals: list[Any] = [atom.aval for atom in (*eqn.invars[:2], eqn.outvars[0])]
    cause = Lack.JAX_PRODUCT(eqn.primitive.name)
    if fallback := eqn.params.get("fallback"):
        fallback.refuse_if_kernels_are_demanded(platform_for(fallback.options, platform))
        cause = fallback.reason
    elif eqn.params.get("reduction_order") is not None:
        cause = Lack.REDUCTION_ORDER()
    elif barrier:
        cause = Lack.OUT_OF_REACH(cause, barrier)
    on_purpose = cause.is_choice or not _equation_could_gain(eqn.params, avals)
    return Entry(describe_product(*avals), XLA, str(cause), on_purpose=on_purpose)


def _could_gain(product: Product, types: Types) -> bool:
    """Whether it is of a size and shape that any kernel could gain on, whatever its types."""
    result = product.result_shape(types)
    if isinstance(product, Convolution):
        numbers = product.lax_params(types, None)["dimension_numbers"]
        return _convolution_could_gain(types["a"].shape, types["b"].shape, result, numbers)
    sizes, (_, m, n) = product.sizes(types), product.groups()
    sides = (_size(sizes[label] for label in labels) for labels in (m, n, product.contracted))
    return _is_substantial(*sides, results=_size(result))


def _equation_could_gain(params: Any, avals: list[Any]) -> bool:
    a, b, result = (aval.shape for aval in avals)
    numbers = params.get("dimension_numbers")
    if "window_strides" in params:
        return _convolution_could_gain(a, b, result, numbers)
    if ragged := params.get("ragged_dot_dimension_numbers"):
        numbers = ragged.dot_dimension_numbers
    if numbers is None:  # `jax.nn.scaled_matmul`, of [B, M, K] and [B, N, K]
        numbers = ((2,), (2,)), ((0,), (0,))
    contracted, batch = numbers
    m, n = (
        _size(size for axis, size in enumerate(shape) if axis not in (*summed, *shared))
        for shape, summed, shared in zip((a, b), contracted, batch, strict=True)
    )
    count, k = (_size(a[axis] for axis in axes[0]) for axes in (batch, contracted))
    is_f32 = all(aval.dtype == FLOAT32 for aval in avals)
    if is_f32 and why_xla_keeps_f32(Sides(count, m, n, k), params.get("precision")):
        return False
    return _is_substantial(m, n, k, results=_size(result))


def _convolution_could_gain(x: Any, w: Any, result: Any, numbers: Any) -> bool:
    features, *depth = (w[axis] for axis in numbers.rhs_spec)
    pixels = (size for axis, size in enumerate(result) if axis != numbers.out_spec[1])
    sides = map(_size, (pixels, [features], depth))
    return _size(x) > 0 and _is_substantial(*sides, results=_size(result))


def _is_substantial(m: int, n: int, k: int, *, results: int) -> bool:
    """Not if it is empty, an outer product, thin or tiny. Inner and elementwise ones are thin."""
    is_thin = sorted((m, n, k))[1] <= _MOST_THIN_SIDE
    return k > 1 and not is_thin and results * k > _MOST_TINY_WORK


def _size(lengths: Iterable[Any]) -> int:
    """A symbolic length may be large."""
    return math.prod(x if isinstance(x, int) else 2**31 for x in lengths)
