"""Finds the jaxprs that an equation runs, also where it holds them only as Python."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Primitive

from jaxgemm._base.compat import expansion, hijax_name, lowered_function
from jaxgemm._base.tracing import nested_equations

KERNELS = ("pallas_call", "core_map", "mpmd_map")  # whose dots are their own


def scope_of(eqn: JaxprEqn) -> str:
    """What `inside` calls the equation."""
    if eqn.primitive.name == "jit":
        return eqn.params["name"]
    if name := hijax_name(eqn):
        return name
    mapped = eqn.params.get("prim")  # Equinox wraps a primitive in another under vmap
    return (mapped if isinstance(mapped, Primitive) else eqn.primitive).name.removesuffix("2")


def bodies_of(eqn: JaxprEqn) -> list[Jaxpr]:
    if eqn.primitive.name in KERNELS:
        return []
    if eqn.primitive.name == "custom_linear_solve":  # its other jaxprs serve derivatives
        return _jaxprs_in(eqn.params["jaxprs"].solve)
    if (traced := _traced_definition(eqn)) is not None:
        return [traced]
    return _jaxprs_in(list(eqn.params.values()))


def _jaxprs_in(tree: Any) -> list[Jaxpr]:
    found = (x for x in jax.tree.leaves(tree) if isinstance(x, ClosedJaxpr | Jaxpr))
    return [x.jaxpr if isinstance(x, ClosedJaxpr) else x for x in found]


def _traced_definition(eqn: JaxprEqn) -> Jaxpr | None:
    """Of a primitive that another library defines by a function of JAX's operations."""
    primitive = eqn.primitive
    definition = expansion(eqn)
    if definition is None:
        definition = lowered_function(primitive) or primitive.impl
        if _package_of(definition) in ("jax", "jaxgemm"):
            return None
    with eqn.ctx.manager:
        mesh = jax.sharding.get_abstract_mesh()
        axes = [(axis, mesh.shape[axis]) for axis in mesh.manual_axes]
        trace = jax.make_jaxpr(functools.partial(definition, **eqn.params), axis_env=axes)
        try:
            jaxpr = trace(*(atom.aval for atom in eqn.invars)).jaxpr
        except Exception:  # it is anyone's code, and may need values
            return None
    # One that only compiles its primitive defines nothing.
    holds_itself = any(inner.primitive is primitive for inner in nested_equations(jaxpr))
    return None if primitive.impl is definition and holds_itself else jaxpr


def _package_of(fn: Callable[..., Any]) -> str:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return (getattr(fn, "__module__", None) or "").partition(".")[0]
