"""A quantized array as it lies in memory: what products read, and what loaders write."""

import dataclasses
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class Storage:
    """Everything here but `axes` is in the order of the stored axes, leading ones included."""

    codes: Any  # of `code_type`, or uint8 if there is a `packed_axis`
    scale: Any  # of the same rank, with ceil(length / block) entries along each axis
    zero_point: Any | None  # of the scale's shape
    code_type: np.dtype
    shape: tuple[int, ...]  # of the codes once unpacked
    block: tuple[int | None, ...]  # for every axis; None for the whole of it
    packed_axis: int | None  # see packing.py
    axes: tuple[int, ...]  # the array that it stands for is `stored.transpose(axes)`
    dtype: np.dtype  # of that array
    # Stored index i along `order_axis` is index `order[..., i]` of that array. The other axes of
    # `order` are the first stored ones.
    order: Any | None = None
    order_axis: int | None = None
