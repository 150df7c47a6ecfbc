"""The only place that uses private JAX names."""

from typing import Any

import numpy as np


def tile_of_each_device(sharding: Any, rank: int, devices: int) -> np.ndarray:
    """`[devices, rank]`: along each axis of an array, the index of the tile that a device holds."""
    tiles = np.zeros((devices, rank), np.int64)
    hlo = None if sharding is None else sharding._to_xla_hlo_sharding(rank)
    if hlo is not None and hlo.is_tiled():
        grid = hlo.tile_assignment_dimensions()
        tiles[hlo.tile_assignment_devices()] = np.indices(grid).reshape(len(grid), -1)[:rank].T
    return tiles
