"""Which arrays XLA copies for a dot of its own, as seen in what its GPU pipeline compiles."""

import itertools
import math
from collections.abc import Mapping

from jaxgemm._product.arrays import RESULT, Labels
from jaxgemm._product.product import Product

SPLIT_STEP = 32  # a K that is a multiple of this is split with no padding
_TILE = 128
_SPLITS = ((48, 1024), (108, 2048))  # up to that many tiles, from that K
_LARGEST_REDUCED = 12e6  # elements of a matrix whose product with a vector is no dot any more


def splits_k(batch: int, m: int, n: int, k: int) -> bool:
    """In doubt it does not."""
    if min(m, n) == 1 and (batch > 1 or m * n * k <= _LARGEST_REDUCED):
        return False
    tiles = batch * math.ceil(m / _TILE) * math.ceil(n / _TILE)
    return any(tiles <= most and k >= least for most, least in _SPLITS)


def transposed_roles(product: Product, sizes: Mapping[int, int]) -> set[str]:
    """Those that are no matrices as they lie. A reduction or an outer product reads any order."""

    def long(labels: Labels) -> Labels:
        return tuple(label for label in labels if sizes[label] != 1)

    batch, m, n, k = groups = [long(x) for x in (*product.groups(), product.contracted)]
    if not (m and n and k):
        return set()
    a, b, result = map(long, (product.axes["a"], product.axes["b"], product.result))

    def is_matrix(labels: Labels, in_order: tuple[Labels, ...]) -> bool:
        side = {label: index for index, group in enumerate(groups) for label in group}
        runs = [tuple(run) for _, run in itertools.groupby(labels, side.get)]
        is_whole = len(runs) == len({side[run[0]] for run in runs})
        return is_whole and labels[-1] not in batch and all(x in runs for x in in_order if x)

    matrices = {
        "a": is_matrix(a, ()),
        "b": is_matrix(b, (k,)),
        RESULT: is_matrix(result, (m, n)) and result[: len(batch)] == batch,
    }
    return {role for role, is_one in matrices.items() if not is_one}
