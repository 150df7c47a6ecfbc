"""The primitive that rounds to fp8: a kernel that reads `x` once on Hopper, XLA's ops elsewhere."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.export import is_symbolic_dim
from jax.interpreters import batching, mlir

from jaxgemm._base.devices import HOPPER, planning_device
from jaxgemm._base.dtypes import BFLOAT16, FLOAT16, FLOAT32
from jaxgemm._base.extension import is_built
from jaxgemm._base.meshes import decides_placement, partitions, shard_count, where_even
from jaxgemm._base.options import Options
from jaxgemm._base.tracing import (
    Arrays,
    Shape,
    compiled_primitive,
    devices_sharing,
    register_lowering,
)
from jaxgemm._quant.blocks import Block, scale_shape, without_leading_ones
from jaxgemm._quant.rounding import largest_fp8_scale, round_on_xla

FFI_TARGET = "jaxgemm_quantize"
# As in ffi/passes/quantize.h.
TILE_BLOCKS, LONGEST_RUN = ((128, 1), (128, 128)), 32768
# Runs, or sides of a matrix, that are shorter would leave most of a kernel's threads idle.
SHORTEST_SIDE = 32
# Runs or rows that are no multiple of it move an element at a time, more slowly than XLA's ops.
RUN_PIECE = 16

round_to_fp8_p = compiled_primitive("jaxgemm_round_to_fp8")


def round_to_fp8(x: jax.Array, code_type: np.dtype, block: Block, options: Options) -> Arrays:
    """The codes and the scales."""
    return tuple(round_to_fp8_p.bind(x, code_type=code_type, block=block, options=options))


def _abstract_eval(
    x: ShapedArray, *, code_type: np.dtype, block: Block, options: Options
) -> list[ShapedArray]:
    shape, mesh = scale_shape(x.shape, block), x.sharding.mesh
    spec = jax.P(*where_even(mesh, shape, partitions(x.sharding.spec, x.ndim)))
    scale_sharding = x.sharding.update(spec=spec)
    return [
        x.update(dtype=code_type, weak_type=False),
        x.update(shape=shape, dtype=FLOAT32, weak_type=False, sharding=scale_sharding),
    ]


def _batch(
    arrays: Arrays, axes: tuple[int], *, code_type: np.dtype, block: Block, options: Options
) -> tuple[Arrays, tuple[int, int]]:
    x = jnp.moveaxis(arrays[0], axes[0], 0)
    return round_to_fp8(x, code_type, (1, *block), options), (0, 0)


def _lower(
    platform: str,
    ctx: mlir.LoweringRuleContext,
    value: Any,
    *,
    code_type: np.dtype,
    block: Block,
    options: Options,
) -> Any:
    x: Any = ctx.avals_in[0]
    alone = devices_sharing(ctx) == 1
    shape = x.shape if alone else _shard_of_whole_blocks(x, block)
    kernel_block = None if shape is None else _kernel_block(shape, x.dtype, block)
    rounding: Callable[[jax.Array], Arrays]
    if kernel_block and _has_kernels(platform, options):
        rounding = functools.partial(_call_handler, code_type, block, kernel_block)
        if not alone:
            rounding = functools.partial(_on_each_shard, rounding)
    else:
        rounding = functools.partial(round_on_xla, code_type=code_type, block=block)
    return mlir.lower_fun(rounding, multiple_results=True)(ctx, value)


def _has_kernels(platform: str, options: Options) -> bool:
    has_handler = options.has_handler(platform) and is_built()
    return has_handler and planning_device(options.device).compute_capability == HOPPER


def _kernel_block(shape: Shape, dtype: np.dtype, block: Block) -> tuple[int, int] | None:
    """The block along the last two axes as the handler takes it, or None if no kernel does."""
    sizes = without_leading_ones(block)
    lengths = shape[len(shape) - len(sizes) :]
    if dtype not in (FLOAT16, BFLOAT16, FLOAT32) or 0 in shape:
        return None
    if any(is_symbolic_dim(length) or length < SHORTEST_SIDE for length in lengths):
        return None
    if len(sizes) == 1:
        run = min(sizes[0] or lengths[0], lengths[0])
        has_whole_pieces = run % RUN_PIECE == 0 and lengths[0] % RUN_PIECE == 0
        return (1, run) if has_whole_pieces and SHORTEST_SIDE <= run <= LONGEST_RUN else None
    return next((tile for tile in TILE_BLOCKS if tile == sizes), None)


def _shard_of_whole_blocks(x: ShapedArray, block: Block) -> Shape | None:
    """The shape on each device, if the type says it and no block lies on two.

    Otherwise XLA's ops run, which XLA splits as it likes and with the least communication.
    """
    if not decides_placement(x):
        return None
    counts = [shard_count(x.sharding.mesh, entry) for entry in partitions(x.sharding.spec, x.ndim)]
    shape = tuple(length // count for length, count in zip(x.shape, counts, strict=True))
    axes = zip(shape, counts, block, strict=True)
    is_cut = any(count > 1 and (size is None or length % size) for length, count, size in axes)
    return None if is_cut else shape


def _on_each_shard(rounding: Callable[[jax.Array], Arrays], x: jax.Array) -> Arrays:
    mesh, spec = jax.typeof(x).sharding.mesh, jax.typeof(x).sharding.spec
    axes = {*mesh.explicit_axes, *mesh.auto_axes}
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.shard_map(
            rounding, in_specs=spec, out_specs=spec, axis_names=axes, check_vma=False
        )(x)


def _call_handler(
    code_type: np.dtype, block: Block, kernel_block: tuple[int, int], x: jax.Array
) -> Arrays:
    codes = jax.ShapeDtypeStruct(x.shape, code_type)
    scales = jax.ShapeDtypeStruct(scale_shape(x.shape, block), FLOAT32)
    results = jax.ffi.ffi_call(FFI_TARGET, (codes, scales))(
        x,
        block_rows=np.int64(kernel_block[0]),
        block_columns=np.int64(kernel_block[1]),
        largest_scale=np.float32(largest_fp8_scale(x, code_type)),
    )
    return tuple(results)


round_to_fp8_p.def_abstract_eval(_abstract_eval)
batching.primitive_batchers[round_to_fp8_p] = _batch
register_lowering(round_to_fp8_p, _lower)
