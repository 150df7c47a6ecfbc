"""4-bit codes in bytes. It takes JAX and NumPy arrays alike, and returns the same kind.

Along the packed axis, each run of 16 codes becomes 8 bytes: byte j has code j in its low half and
code j + 8 in its high half. A tensor-core operand pairs its elements in just that way, so the
kernels shuffle nothing, whichever axis they contract. A short last run is filled with zeros.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

RUN = 16
RUN_BYTES = RUN // 2


def packed_length(length: int) -> int:
    return -(-length // RUN) * RUN_BYTES


def pack(nibbles: Any, axis: int) -> Any:
    """`nibbles` is uint8, with each code's bits in the low half and zeros above."""
    xp: Any = np if isinstance(nibbles, np.ndarray) else jnp
    axis %= nibbles.ndim
    before, length, after = nibbles.shape[:axis], nibbles.shape[axis], nibbles.shape[axis + 1 :]
    if length % RUN:
        filling = [(0, -length % RUN if i == axis else 0) for i in range(nibbles.ndim)]
        nibbles = xp.pad(nibbles, filling)
    runs = nibbles.reshape(*before, -(-length // RUN), 2, RUN_BYTES, *after)
    low, high = (runs[(slice(None),) * (axis + 1) + (half,)] for half in (0, 1))
    return (low | high << 4).reshape(*before, packed_length(length), *after)


def unpack(packed: Any, axis: int, length: int) -> Any:
    """The inverse of `pack`."""
    xp: Any = np if isinstance(packed, np.ndarray) else jnp
    axis %= packed.ndim
    before, count, after = packed.shape[:axis], packed.shape[axis], packed.shape[axis + 1 :]
    runs = packed.reshape(*before, count // RUN_BYTES, RUN_BYTES, *after)
    nibbles = xp.stack([runs & 15, runs >> 4], axis + 1).reshape(*before, 2 * count, *after)
    return nibbles if length == 2 * count else nibbles[(slice(None),) * axis + (slice(length),)]


def nibbles_of(codes: Any) -> Any:
    """The bits of a JAX array of one of `PACKED_TYPES`, as uint8."""
    return lax.bitcast_convert_type(codes, jnp.uint4).astype(jnp.uint8)


def codes_of(nibbles: Any, code_type: np.dtype) -> Any:
    """The inverse of `nibbles_of`."""
    return lax.bitcast_convert_type(nibbles.astype(jnp.uint4), code_type)
