"""Scales of a weight that the file holds as [..., N, K]."""

import numpy as np

from jaxgemm._quant.blocks import block_count
from jaxgemm._quant.checkpoint import repack
from jaxgemm._quant.checkpoint.config import Settings
from jaxgemm._quant.checkpoint.tensors import E8M0, U8, Tensor


def check_shape(
    scale: Tensor, shape: tuple[int, ...], block: repack.Block, settings: Settings
) -> tuple[int, ...]:
    """Returns the shape with every axis, which writers leave out where one scale covers it."""
    grid = (*shape[:-2], *map(block_count, shape[-2:], block))
    if not any(scale.shape == grid[:-left_out] for left_out in range(1, block.count(None) + 1)):
        scale.expect_shape(
            grid, f"a weight of shape {list(shape)} with {_describe(block)} ({settings})"
        )
    return grid


def read(scale: Tensor, grid: tuple[int, ...]) -> np.ndarray:
    values = scale.read().reshape(grid)
    return values.view(E8M0) if scale.dtype == U8 else values


def _describe(block: repack.Block) -> str:
    match block:
        case None, None:
            return "no block or group size, and so one scale"
        case 1, None:
            return "a scale for each output"
        case 1, size:
            return f"group_size {size}"
    return f"blocks of {list(block)}"
