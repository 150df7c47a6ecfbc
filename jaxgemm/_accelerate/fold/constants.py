"""Finds the values that are one number everywhere, such as `jnp.sqrt(2 / jnp.pi)`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Literal

from jaxgemm._accelerate.graph import Atom, Graph

DEEPEST = 6  # steps from a literal
_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("broadcast_in_dim", "convert_element_type", "pvary", "reshard"), np.positive),
    "neg": np.negative,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
}


def constant(graph: Graph, atom: Atom, depth: int = DEEPEST) -> float | None:
    """The finite real number that `atom` holds in every element, if that is known."""
    dtype = atom.aval.dtype if isinstance(atom.aval, ShapedArray) else bool  # not a Ref
    is_float = jnp.issubdtype(dtype, jnp.floating)
    if not (is_float or jnp.issubdtype(dtype, jnp.integer)):
        return None
    value = atom.val if isinstance(atom, Literal) else graph.consts.get(atom)
    with np.errstate(all="ignore"):
        if value is None and is_float and depth:
            value = _computed(graph, atom, depth - 1)
        if value is None or isinstance(value, jax.core.Tracer) or np.ndim(value):
            return None
        number = float(np.asarray(value).astype(dtype))
    return number if np.isfinite(number) else None


def _computed(graph: Graph, atom: Atom, depth: int) -> Any:
    step = graph.producer(atom)
    if step is None or step.name not in _RULES:
        return None
    inputs = [constant(graph, each, depth) for each in step.inputs]
    return None if None in inputs else _RULES[step.name](*inputs)
