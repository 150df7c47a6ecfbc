"""Auto mesh axes: XLA propagates shardings through the product, then calls back to split it.

Inside a partly manual `shard_map`, the callback sees one manual group, whose devices XLA numbers
afresh for each operation, while collectives need the true numbers. So there the product gets an
extra operand, the compass: a tiny array split over every other mesh axis in order, whose tiling
shows how XLA has numbered them. Nothing reads its values.

XLA propagates through elementwise ops before all others, so an addition ties a product's result to
its addend: a residual stream keeps one sharding. To keep that tie once it is a step's array,
the result is `select(flag, result, array)`. The flag is an extra result of the product, which
turns into a constant only when the product is split. XLA then drops the `select`.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.experimental.custom_partitioning import (
    ArrayMapping,
    CompoundFactor,
    SdyShardingRule,
    custom_partitioning,
)
from jax.interpreters import mlir
from jax.sharding import AbstractMesh, AxisType, NamedSharding

from jaxgemm._base.compat import with_stand_in_devices
from jaxgemm._base.meshes import explicit_sharding, without_mesh
from jaxgemm._base.tracing import Arrays
from jaxgemm._primitives.per_device import multiply_on_device
from jaxgemm._primitives.sharding.placement import MeshAxes, inferred_splits, place
from jaxgemm._primitives.sharding.tilings import auto_mesh, mesh_axes, mesh_that_fits
from jaxgemm._product.arrays import Labels, spread
from jaxgemm._product.product import Product, Shape


def lower(ctx: mlir.LoweringRuleContext, *values: Any, product: Product, devices: int) -> Any:
    """`devices` counts those that XLA may split over: all of them, or one manual group."""
    partly_manual = _partly_manual_mesh(ctx)
    avals, compass_rank = list(ctx.avals_in), 0
    if partly_manual is not None:
        aval = ShapedArray(_compass_shape(partly_manual), jnp.float32)
        alone = ctx.replace(avals_in=[], avals_out=[aval])
        values += tuple(_emit(lambda: [_compass(partly_manual)], alone))
        avals.append(aval)
        compass_rank = aval.ndim
    flags = [ShapedArray((), jnp.bool_) for _ in _flags(product)]

    @custom_partitioning
    def partitioned(arrays: Sequence[jax.Array]) -> Arrays:
        operands = product.named(arrays[: len(product.labels)])
        return *multiply_on_device(product, operands), *_flags(product)

    partitioned.def_partition(
        functools.partial(_partition, product, devices, partly_manual),
        infer_sharding_from_operands=functools.partial(_infer_for_gspmd, product, devices),
        sharding_rule=_sharding_rule(
            product, product.named(ctx.avals_in), compass_rank, len(flags)
        ),
        decode_shardings=False,
    )
    module = with_stand_in_devices(ctx.module_context, devices)
    unplaced = ctx.replace(
        module_context=module, avals_in=avals, avals_out=[*ctx.avals_out, *flags]
    )
    outputs = list(_emit(lambda *arrays: partitioned(arrays), unplaced, *values))
    if flags:
        tie, result = functools.partial(_tied_to_steps, product), ctx.avals_out[0]
        on_result = ctx.replace(avals_in=[*flags, result, *ctx.avals_in], avals_out=[result])
        flag, operands = outputs.pop(), values[: len(product.labels)]
        outputs[:1] = _emit(tie, on_result, flag, outputs[0], *operands)

    shardings = tuple(map(explicit_sharding, ctx.avals_out))
    if shardings[0] is None:
        return outputs
    on_outputs = ctx.replace(avals_in=ctx.avals_out)
    return _emit(lambda *results: jax.reshard(results, shardings), on_outputs, *outputs)


def _flags(product: Product) -> list[Any]:
    """One if a step reads an array, else none."""
    return [np.True_] if product.step_arrays else []


def _tied_to_steps(
    product: Product, flag: jax.Array, result: jax.Array, *operands: jax.Array
) -> Arrays:
    for role in product.step_arrays:
        array = spread(product.named(operands)[role], product.axes[role], jax.typeof(result))
        result = lax.select(flag, result, array)
    return (result,)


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


def _whole_mesh(
    user_mesh: AbstractMesh, compass: jax.ShapeDtypeStruct, group: AbstractMesh
) -> AbstractMesh | None:
    """All devices in their true order, with the group's axes in place of the user's Auto ones."""
    factors = dict(zip(user_mesh.auto_axes, mesh_axes(compass, group), strict=True))
    sizes: dict[Any, int] = {}
    for index, (axis, size) in enumerate(user_mesh.shape.items()):
        if axis in factors:
            sizes |= {factor: group.shape[factor] for factor in factors[axis] or ()}
        else:
            sizes[f"manual{index}"] = size
    return auto_mesh(sizes) if set(group.axis_names) <= set(sizes) else None


def _infer_for_gspmd(
    product: Product,
    devices: int,
    _: Any,
    arguments: Sequence[Sequence[jax.ShapeDtypeStruct]],
    results: Sequence[jax.ShapeDtypeStruct],
) -> tuple[NamedSharding, ...]:
    """With Shardy turned off, XLA asks for the result's sharding, and aborts without an answer."""
    a, b = arguments[0][:2]
    mesh = mesh_that_fits([a, b], devices)
    labels, axes = product.axes["a"] + product.axes["b"], mesh_axes(a, mesh) + mesh_axes(b, mesh)
    splits = inferred_splits(product.result, zip(labels, axes, strict=True))
    specs = [jax.P(*(splits[x] or None for x in result.labels)) for result in product.results]
    return _result_shardings(product, mesh, specs)


def _result_shardings(
    product: Product, mesh: AbstractMesh, specs: Sequence[jax.P]
) -> tuple[NamedSharding, ...]:
    specs = [*specs, *(jax.P() for _ in _flags(product))]
    return tuple(NamedSharding(mesh, each) for each in specs)


def _partition(
    product: Product,
    devices: int,
    partly_manual: AbstractMesh | None,
    _: Any,
    arguments: Sequence[Sequence[jax.ShapeDtypeStruct]],
    results: Sequence[jax.ShapeDtypeStruct],
) -> tuple[Any, ...]:
    (arrays,), result = arguments, results[0]
    count = len(product.labels)
    operands, compass = product.named(arrays[:count]), arrays[count:]
    group = mesh_that_fits([*arrays, result], devices)
    whole = group if partly_manual is None else _whole_mesh(partly_manual, compass[0], group)

    def splits(array: jax.ShapeDtypeStruct, labels: Labels) -> dict[int, MeshAxes]:
        # What cannot be read is gathered, and so is what needs a mesh if there is none.
        needs_mesh = (*product.reduced, *product.positional)
        return {
            label: (axes or ()) if whole is not None or label not in needs_mesh else ()
            for label, axes in zip(labels, mesh_axes(array, group), strict=True)
        }

    placement = place(
        product,
        product.sizes(operands),
        group.shape,
        a=splits(operands["a"], product.axes["a"]),
        b=splits(operands["b"], product.axes["b"]),
        result=splits(result, product.result),
    )

    def on_each_device(shards: Sequence[jax.Array]) -> Arrays:
        with without_mesh():  # the user's has other axes
            return *placement.multiply(*shards[:count]), *_flags(product)

    shardings = [NamedSharding(group, spec) for spec in placement.operand_specs()]
    return (
        whole or group,
        on_each_device,
        _result_shardings(product, group, placement.result_specs()),
        ((*shardings, *(array.sharding for array in compass)),),
    )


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
    results = [mapping(x.labels, tuple(sizes[y] for y in x.labels)) for x in product.results]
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
