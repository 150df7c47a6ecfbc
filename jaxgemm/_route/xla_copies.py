"""Which arrays XLA copies for a dot of its own, as seen in what its GPU pipeline compiles."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Collection, Mapping

from jaxgemm._product.arrays import RESULT, Labels
from jaxgemm._product.context import Context
from jaxgemm._product.product import Product
from jaxgemm._route.call import Types, bytes_of

SPLIT_STEP = 32  # a K that is a multiple of this is split with no padding
_TILE = 128
_SPLITS = ((48, 1024), (108, 2048))  # up to that many tiles, from that K
_LARGEST_REDUCED = 12e6  # elements of a matrix whose product with a vector is no dot any more
_SHORT_ROW = 32  # a pass may transpose longer ones for nothing
_CACHE_COPIES = 3  # XLA transposes it, copies that to update it, and transposes it back


@dataclasses.dataclass(frozen=True)
class XlaCopies:
    """The bytes of the arrays, for each sort of copy."""

    roles: frozenset[str]  # that it pads or transposes
    layers: float
    padded: float  # for cuBLAS, or to split K
    transposed: tuple[float, ...]  # one for each pass
    joined: float  # transposed by a pass that runs anyway. Such a pass pads for nothing.
    shuffled: float  # that it might transpose, between two dots
    padded_in_passes: tuple[tuple[int, float], ...]  # the elements and the bytes of each

    @property
    def pads(self) -> bool:
        return bool(self.padded or self.padded_in_passes)

    @classmethod
    def of(
        cls,
        product: Product,
        types: Types,
        sizes: Mapping[int, int],
        padded: set[str],
        ends_in_a_pass: bool,
    ) -> XlaCopies:
        def size_of(roles: Collection[str]) -> float:
            result = math.prod(product.result_sizes(sizes)) * product.dtype.itemsize
            return sum(result if x == RESULT else bytes_of(types[x]) for x in roles if x in known)

        def has_short_rows(role: str) -> bool:
            labels = product.result if role == RESULT else product.axes[role]
            return next(sizes[x] for x in reversed(labels) if sizes[x] != 1) < _SHORT_ROW

        # A direct call's neighbours are not known, but those of a drop-in are likely to be passes.
        assumed = Context(product.dtype, beside_passes=tuple(padded) if product.as_called else ())
        known, context = {*product.axes, RESULT}, product.context or assumed
        beside = {*context.beside_passes, *[RESULT] * ends_in_a_pass}
        transposed = _transposed_roles(product, sizes) if product.context else set()
        transposed -= {*context.shuffled, *context.looped}
        counts = {x: _CACHE_COPIES if x in context.updated else 1 for x in transposed - beside}
        padded_in_passes = (padded & beside) - transposed  # no pass does both
        return cls(
            roles=frozenset(padded | transposed),
            layers=size_of(context.layers),
            padded=size_of(padded - padded_in_passes),
            transposed=tuple(size_of([x]) for x in sorted(counts) for _ in range(counts[x])),
            joined=size_of(list(filter(has_short_rows, transposed & beside))),
            shuffled=size_of(context.shuffled),
            padded_in_passes=tuple(
                (math.prod(types[x].shape), size_of([x])) for x in sorted(padded_in_passes)
            ),
        )


def splits_k(batch: int, m: int, n: int, k: int) -> bool:
    """In doubt it does not."""
    if min(m, n) == 1 and (batch > 1 or m * n * k <= _LARGEST_REDUCED):
        return False
    tiles = batch * math.ceil(m / _TILE) * math.ceil(n / _TILE)
    return any(tiles <= most and k >= least for most, least in _SPLITS)


def _transposed_roles(product: Product, sizes: Mapping[int, int]) -> set[str]:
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
