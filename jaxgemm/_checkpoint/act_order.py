"""Act-order: the permutation that makes the groups of a `g_idx` contiguous."""

import numpy as np

from jaxgemm._checkpoint.tensors import I32, I64, Tensor


def check_header(g_idx: Tensor, k: int) -> None:
    g_idx.expect_dtype((I32, I64))
    g_idx.expect_shape((k,), f"a weight with {k} inputs")


def read_order(g_idx: Tensor, group_size: int | None, configured: bool) -> np.ndarray | None:
    """None if the rows are in order, unless `configured`: a model's layers must stack."""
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
    return order.astype(I32)
