"""`load_quantized`'s `shardings`: which one each tensor gets, and putting it there."""

import difflib
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec, Sharding

from jaxgemm._base.tracing import Shape
from jaxgemm._quant.array import QuantizedArray

Placement = Sharding | PartitionSpec | None
Shardings = Placement | Mapping[str, Placement] | Callable[[str, Shape], Placement]

_PLACEMENTS = "a Sharding, a PartitionSpec, a Device or None"


def check_type(shardings: Any) -> None:
    if not (_is_placement(shardings) or isinstance(shardings, Mapping) or callable(shardings)):
        raise TypeError(
            f"shardings must be {_PLACEMENTS}, a mapping from keys to those, or a function of "
            f"(key, shape) that returns one, not {shardings!r}."
        )


def resolve(shardings: Any, shapes: Mapping[str, Shape]) -> dict[str, Any]:
    """A Sharding, a Device or None for each key."""
    if _is_placement(shardings):
        chosen = dict.fromkeys(shapes, shardings)
    elif isinstance(shardings, Mapping):
        _check_keys(shardings, shapes)
        chosen = {key: shardings.get(key) for key in shapes}
    else:
        chosen = {key: shardings(key, shape) for key, shape in shapes.items()}
    return {key: _sharding(key, shapes[key], placement) for key, placement in chosen.items()}


def place(value: np.ndarray | QuantizedArray, sharding: Any) -> Any:
    """Returns when the copy is over, so that only one tensor is ever on the host."""
    if not isinstance(sharding, Sharding):
        placed = jax.device_put(value, sharding)
    elif isinstance(value, QuantizedArray):
        placed = value.shard(sharding)
    else:
        # Unlike device_put, this does not gather the whole array from every process to compare it.
        placed = jax.make_array_from_callback(value.shape, sharding, value.__getitem__)
    return jax.block_until_ready(placed)


def _is_placement(value: Any) -> bool:
    return value is None or isinstance(value, Sharding | PartitionSpec | jax.Device)


def _check_keys(shardings: Mapping[Any, Any], shapes: Mapping[str, Shape]) -> None:
    unknown = [key for key in shardings if key not in shapes]
    if unknown:
        nearest = difflib.get_close_matches(str(unknown[0]), shapes, n=1, cutoff=0)
        others = f" (and {len(unknown) - 1} more)" if len(unknown) > 1 else ""
        raise ValueError(
            f"shardings has the key {unknown[0]!r}{others}, which the result does not have."
            + "".join(f" The nearest is {key!r}." for key in nearest)
        )


def _sharding(key: str, shape: Shape, placement: Any) -> Any:
    if not _is_placement(placement):
        raise TypeError(f"shardings gives {placement!r} for {key}, but must give {_PLACEMENTS}.")
    if placement is None or isinstance(placement, jax.Device):
        return placement
    if isinstance(placement, PartitionSpec) and jax.sharding.get_mesh().empty:
        raise ValueError(
            f"shardings gives {placement} for {key}, but there is no mesh. Load under "
            "jax.set_mesh(mesh), or give a NamedSharding."
        )
    try:
        if isinstance(placement, PartitionSpec):
            placement = NamedSharding(jax.sharding.get_mesh(), placement)
        if isinstance(placement, NamedSharding) and len(placement.spec) > len(shape):
            raise ValueError(f"it names {len(placement.spec)} axes")
        placement.shard_shape(shape)
    except ValueError as error:
        raise ValueError(
            f"shardings gives {getattr(placement, 'spec', placement)} for {key}, which does not "
            f"fit its shape {list(shape)}: {error}"
        ) from None
    return placement
