"""Tells the backward pass of a gradient from the rest, by the names that JAX gives equations."""

from jax.extend.core import JaxprEqn


def is_backward(eqn: JaxprEqn, caller_is: bool) -> bool:
    """A nested jaxpr starts its names afresh, so it needs the answer for its caller."""
    backward = caller_is
    for entry in eqn.source_info.name_stack.stack:
        if entry.name == "rematted_computation":
            backward = False
        elif entry.name == "transpose" and type(entry).__name__ == "Transform":
            backward = True
    return backward
