"""Meshes of CPU devices, and random ways to split an array over one."""

import math

import jax
import numpy as np
from hypothesis import strategies as st
from jax import P
from jax.sharding import Mesh


def cpu_mesh(types, **sizes):
    sizes = sizes or {"x": 2, "y": 4}
    devices = jax.devices("cpu")[: math.prod(sizes.values())]
    return Mesh(np.reshape(devices, tuple(sizes.values())), tuple(sizes), axis_types=tuple(types))


@st.composite
def specs(draw, rank):
    entries = [[] for _ in range(rank + 1)]  # the last holds the axes that split nothing
    for axis in ("x", "y"):
        entries[draw(st.integers(0, rank))].append(axis)
    return P(*(tuple(entry) or None for entry in entries[:rank]))
