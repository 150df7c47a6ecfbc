"""The parts of a weight that several formats have alike: its axes, scales and `g_idx`."""

import numpy as np

from jaxgemm._base.dtypes import INT32
from jaxgemm._checkpoint import repack
from jaxgemm._checkpoint.config import Config, Settings
from jaxgemm._checkpoint.tensors import INT64, Tensor
from jaxgemm._quant.blocks import block_count

# Unquantized, these models keep some weights as [K, N], unlike a Linear.
CONV1D_MODELS = ("gpt2", "imagegpt", "openai-gpt")
_CONV1D_MODULES = ("c_attn", "c_fc", "c_proj", "q_attn")


def is_conv1d(config: Config, module: str) -> bool:
    has_conv1d = config.model_text("model_type") in CONV1D_MODELS
    return has_conv1d and module.rpartition(".")[2] in _CONV1D_MODULES


def check_scale_shape(
    scale: Tensor, shape: tuple[int, ...], block: repack.Block, settings: Settings
) -> tuple[int, ...]:
    """For a weight that the file holds as [..., N, K].

    Returns the shape with every axis, which writers leave out where one scale covers it.
    """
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


def check_g_idx(g_idx: Tensor, k: int) -> None:
    g_idx.expect_dtype((INT32, INT64))
    g_idx.expect_shape((k,), f"a weight with {k} inputs")


def read_order(g_idx: Tensor, group_size: int | None, configured: bool) -> np.ndarray | None:
    """The act-order: the permutation that makes the groups of a `g_idx` contiguous.

    None if the rows are in order, unless `configured`: a model's layers must stack.
    """
    groups = g_idx.read()
    expected = np.arange(len(groups)) // (group_size or len(groups))
    if np.array_equal(groups, expected) and not (configured and expected[-1] > 0):
        return None
    order = np.argsort(groups, kind="stable")
    if not np.array_equal(groups[order], expected):
        first = np.argmax(groups[order] != expected)
        group = min(groups[order[first]], expected[first])
        raise ValueError(
            f"{g_idx} puts {np.sum(groups == group)} inputs in group {group}, but group_size "
            f"{group_size or -1} needs {np.sum(expected == group)} there."
        )
    return order.astype(INT32)
