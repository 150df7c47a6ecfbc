"""Auto mesh axes: XLA propagates shardings through a call, and has the `partitioner` split it.

XLA propagates through elementwise ops before all others, so an addition ties a product's result to
its addend: a residual stream keeps one sharding. To keep that tie once it is a step's array,
the result is `select(flag, result, array)`. The flag is an extra result of the product, which
turns into a constant only when the product is split. XLA then drops the `select`.

The flag likewise chooses who gates the halves of one long axis. If XLA splits that axis, a shard
holds only one half, and XLA gates the whole product. It drops whichever product is not chosen.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import ShapedArray
from jax.experimental.custom_partitioning import ArrayMapping, CompoundFactor, SdyShardingRule
from jax.interpreters import mlir
from jax.sharding import AbstractMesh, AxisType

from jaxgemm._base.compat import set_sharding_rule
from jaxgemm._base.meshes import explicit_sharding
from jaxgemm._base.tracing import Arrays
from jaxgemm._primitives.primitive import multiply
from jaxgemm._primitives.sharding import partitioner
from jaxgemm._product.arrays import Labels, spread
from jaxgemm._product.product import Product, Shape


def lower(
    platform: str, ctx: mlir.LoweringRuleContext, *values: Any, product: Product, devices: int
) -> Any:
    """`devices` counts those that XLA may split over: all of them, or one manual group."""
    partitioner.register()
    job = partitioner.Job(product, _named(platform, ctx), devices, jax.config.jax_enable_x64)
    arguments, compass_rank = list(values), 0
    if (mesh := _partly_manual_mesh(ctx)) is not None:
        aval = ShapedArray(_compass_shape(mesh), jnp.float32)
        arguments += _emit(lambda: [_compass(mesh)], ctx.replace(avals_in=[], avals_out=[aval]))
        axes = tuple((size, axis in mesh.manual_axes) for axis, size in mesh.shape.items())
        job, compass_rank = dataclasses.replace(job, partly_manual=axes), aval.ndim
    flags = [ShapedArray((), jnp.bool_) for _ in partitioner.flags(product)]
    call = jax.ffi.ffi_lowering(
        partitioner.TARGET,
        backend_config=job.as_config(),
        skip_ffi_layout_processing=True,
        api_version=2,  # whose configuration is a string
    )
    outputs: list[Any] = list(call(ctx.replace(avals_out=[*ctx.avals_out, *flags]), *arguments))
    rule = _sharding_rule(product, product.named(ctx.avals_in), compass_rank, len(flags))
    set_sharding_rule(outputs[0].owner, rule)
    if flags:
        choose = functools.partial(_gated_apart if product.halves else _tied_to_steps, product)
        on_all = ctx.replace(avals_in=[*ctx.avals_in, *ctx.avals_out, *flags])
        count = len(values)
        outputs = _emit(
            lambda *xs: choose(xs[:count], xs[count:-1], xs[-1]), on_all, *values, *outputs
        )

    shardings = tuple(map(explicit_sharding, ctx.avals_out))
    if shardings[0] is None:
        return outputs
    on_outputs = ctx.replace(avals_in=ctx.avals_out)
    return _emit(lambda *results: jax.reshard(results, shardings), on_outputs, *outputs)


def _named(platform: str, ctx: mlir.LoweringRuleContext) -> str:
    """JAX's name for it. One rule lowers for all those that have no handlers."""
    platforms = ctx.platforms or ctx.module_context.platforms
    return platform if platform in platforms else platforms[0]


def _tied_to_steps(product: Product, operands: Arrays, results: Arrays, flag: jax.Array) -> Arrays:
    result, *others = results
    for role in product.step_arrays:
        array = spread(product.named(operands)[role], product.axes[role], jax.typeof(result))
        result = lax.select(flag, result, array)
    return result, *others


def _gated_apart(product: Product, operands: Arrays, results: Arrays, flag: jax.Array) -> Arrays:
    named = product.named(operands)
    assert product.halves is not None
    if product.sizes(named)[product.halves.label] == 2:  # which is taken to be whole
        return results
    whole = multiply(product.whole(named), named, explicit_sharding(jax.typeof(results[0])))
    apart = product.finish([whole], named)
    return tuple(lax.select(flag, *pair) for pair in zip(results, apart, strict=True))


def _emit(fn: Any, ctx: mlir.LoweringRuleContext, *values: Any) -> Any:
    return mlir.lower_fun(fn, multiple_results=True)(ctx, *values)


def _partly_manual_mesh(ctx: mlir.LoweringRuleContext) -> AbstractMesh | None:
    """The enclosing `shard_map`'s mesh, with every axis that is not Manual as Auto."""
    context = ctx.module_context.axis_context
    if not isinstance(context, mlir.SPMDAxisContext):
        return None
    names = context.mesh.axis_names
    types = tuple(AxisType.Manual if x in context.manual_axes else AxisType.Auto for x in names)
    return AbstractMesh(context.mesh.axis_sizes, names, types)


def _compass_shape(mesh: AbstractMesh) -> tuple[int, ...]:
    return tuple(mesh.shape[axis] for axis in mesh.auto_axes)


def _compass(mesh: AbstractMesh) -> jax.Array:
    with jax.sharding.use_abstract_mesh(mesh):
        zeros = jnp.zeros(_compass_shape(mesh), jnp.float32)
        return lax.with_sharding_constraint(zeros, jax.P(*mesh.auto_axes))


def _sharding_rule(
    product: Product, operands: Mapping[str, Any], compass_rank: int, flag_count: int
) -> SdyShardingRule:
    """By which Shardy carries a split from one of a product's arrays to the others.

    A label is one factor, unless it has blocks or packed codes. Then each array has its own length
    there: the number of granules, which is the factor that they share, times what one takes in it.
    """
    sizes = product.sizes(operands)
    factor_sizes: dict[str, int] = {}

    def factor(label: int, length: int) -> str | CompoundFactor:
        if product.halves and label == product.halves.label:
            return f"whole{label}_{length}"
        granule = product.encoding.granule(label) if product.encoding else 1
        if granule == 1:
            return f"axis{label}"
        count, rest = divmod(sizes[label], granule)
        if rest or count < 2:  # the quantized array cannot be split here
            return f"axis{label}" if length == sizes[label] else f"whole{label}_{length}"
        if length == count:
            return f"axis{label}"
        parts = {f"axis{label}": count, f"within{label}_{length}": length // count}
        factor_sizes.update(parts)
        return CompoundFactor(*parts)

    def mapping(labels: Labels, shape: Shape) -> ArrayMapping:
        return ArrayMapping(*map(factor, labels, shape))

    def argument(role: str, labels: Labels) -> ArrayMapping:
        # A broadcast one follows the result alone. With shared factors it would
        # take a weight's split even where the result does not, and then be gathered again.
        if role in product.step_arrays and len(labels) < product.rank:
            return ArrayMapping(*(f"{role}{label}" for label in labels))
        return mapping(labels, operands[role].shape)

    arguments = [argument(role, labels) for role, labels in product.labels]
    shape = product.result_sizes(sizes)
    results = [mapping(x.labels, tuple(shape[y] for y in x.labels)) for x in product.results]
    if compass_rank:
        arguments.append(ArrayMapping(*(f"compass{axis}" for axis in range(compass_rank))))
    whole_axes = {x for array in (*arguments, *results) for x in array if isinstance(x, str)}
    inner: dict[str, Any] = {x: size for x, size in factor_sizes.items() if x not in whole_axes}
    # Shardy wants just those that are used, in the order in which they first appear.
    reduced = {f"axis{label}" for label in product.reduced}
    used = (y for array in arguments for x in array for y in ([x] if isinstance(x, str) else x))
    return SdyShardingRule(
        tuple(arguments),
        (*results, *[ArrayMapping()] * flag_count),
        reduction_factors=tuple(x for x in dict.fromkeys(used) if x in reduced),
        **inner,
    )
