"""The only place that uses private JAX names."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jax._src.interpreters.partial_eval import convert_constvars_jaxpr as convert_constvars_jaxpr
from jax._src.sharding_impls import UNSPECIFIED as UNSPECIFIED  # a jit's sharding, if none is given


def scan_counts(params: Mapping[str, Any]) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many are carried."""
    if "num_consts" in params:  # jax 0.10
        return params["num_consts"], params["num_carry"]
    consts, carry, _ = params["ft_in"].unpack()
    return len(consts), len(carry)


def hidden_jaxprs(params: Mapping[str, Any]) -> list[Any]:
    """The body of a checkpoint under `jax_remat3`, which `jaxprs_in_params` does not find."""
    closed: Any = getattr(params.get("_prim"), "jaxpr", None)
    return [closed.jaxpr] if hasattr(closed, "jaxpr") else []


def tile_of_each_device(sharding: Any, rank: int, devices: int) -> np.ndarray:
    """`[devices, rank]`: along each axis of an array, the index of the tile that a device holds."""
    tiles = np.zeros((devices, rank), np.int64)
    hlo = None if sharding is None else sharding._to_xla_hlo_sharding(rank)
    if hlo is not None and hlo.is_tiled():
        grid = hlo.tile_assignment_dimensions()
        tiles[hlo.tile_assignment_devices()] = np.indices(grid).reshape(len(grid), -1)[:rank].T
    return tiles
