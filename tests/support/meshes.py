"""Meshes of CPU devices, and random ways to split an array over one."""

import math

import jax
import numpy as np
from hypothesis import strategies as st
from jax import P
from jax.sharding import AxisType, Mesh, NamedSharding

AUTO, EXPLICIT = AxisType.Auto, AxisType.Explicit
MESH_TYPES = {"auto": (AUTO, AUTO), "explicit": (EXPLICIT, EXPLICIT), "mixed": (EXPLICIT, AUTO)}


def cpu_mesh(types, **sizes):
    sizes = sizes or {"x": 2, "y": 4}
    devices = jax.devices("cpu")[: math.prod(sizes.values())]
    return Mesh(np.reshape(devices, tuple(sizes.values())), tuple(sizes), axis_types=tuple(types))


def put(mesh, array, *entries):
    return jax.device_put(np.asarray(array), NamedSharding(mesh, P(*entries)))


def typed(mesh, spec):
    """The `out_sharding` that asks for `spec`: the part of it on Explicit axes."""
    entries = [(entry,) if isinstance(entry, str) else entry or () for entry in spec]
    kept = [tuple(x for x in entry if x in mesh.explicit_axes) or None for entry in entries]
    return P(*kept) if mesh.explicit_axes else None


@st.composite
def specs(draw, rank):
    entries = [[] for _ in range(rank + 1)]  # the last holds the axes that split nothing
    for axis in ("x", "y"):
        entries[draw(st.integers(0, rank))].append(axis)
    return P(*(tuple(entry) or None for entry in entries[:rank]))
