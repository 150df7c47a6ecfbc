"""The shape of the scales of a weight that the file holds as [..., N, K]."""

from jaxgemm._checkpoint import repack
from jaxgemm._checkpoint.config import Settings
from jaxgemm._checkpoint.tensors import Tensor
from jaxgemm._quant.blocks import block_count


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


def _describe(block: repack.Block) -> str:
    match block:
        case None, None:
            return "no block or group size, and so one scale"
        case 1, None:
            return "a scale for each output"
        case 1, size:
            return f"group_size {size}"
    return f"blocks of {list(block)}"
