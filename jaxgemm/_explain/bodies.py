"""Finds the jaxprs that an equation runs, also as Python, and says which `accelerate` reaches."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.ad_checkpoint import Recompute
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Primitive
from jax.interpreters import ad, batching

from jaxgemm._base import compat
from jaxgemm._base.tracing import nested_equations

KERNELS = ("pallas_call", "core_map", "mpmd_map")  # whose dots are their own
SOLVER = "jaxgemm_solver"  # the primitive that holds a solver's rewritten definition
DEFINED, REMAT3 = "defined", "remat3"  # kinds of call that no primitive is named for


def kind_of_call(eqn: JaxprEqn) -> str | None:
    """The name of `accelerate`'s rule for it. None if that does not look inside."""
    if eqn.primitive.name in compat.KNOWN_CALLS:
        return eqn.primitive.name
    if (name := compat.hijax_name(eqn)) == compat.REMAT3_CALL:
        # JAX would recompute a product of ours, whatever the policy says.
        return None if _saves_products(compat.hijax_parameters(eqn.params)["policy"]) else REMAT3
    return DEFINED if name in compat.ROOT_CALLS or _is_lineax_solve(eqn) else None


def is_reached(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name == SOLVER or kind_of_call(eqn) is not None


def _saves_products(policy: Callable[..., Any] | None) -> bool:
    if policy is None:
        return False
    (dot,) = jax.make_jaxpr(lax.dot)(*[jax.ShapeDtypeStruct((1, 1), "float32")] * 2).eqns
    verdict = policy(dot.primitive, *(atom.aval for atom in dot.invars), **dot.params)
    return bool(verdict) and verdict is not Recompute


def _is_lineax_solve(eqn: JaxprEqn) -> bool:
    """In the form that is known: Equinox has made its lowering and its rules from functions."""
    primitive = eqn.primitive
    if scope_of(eqn) != "linear_solve":
        return False
    tables = ad.primitive_jvps, ad.primitive_transposes, batching.fancy_primitive_batchers
    definition = compat.lowered_function(primitive)
    is_of_equinox = definition is not None and _package_of(definition) == "equinox"
    return is_of_equinox and all(primitive in table for table in tables)


def scope_of(eqn: JaxprEqn) -> str:
    """What `inside` calls the equation."""
    if eqn.primitive.name in ("jit", SOLVER):
        return eqn.params["name"]
    if name := compat.hijax_name(eqn):
        return name
    primitive, params = eqn.primitive, eqn.params
    while isinstance(params.get("prim"), Primitive):  # Equinox wraps it in another for each vmap
        primitive, params = params["prim"], dict(params.get("params", ()))
    return primitive.name.removesuffix("2")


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


def definition_of(eqn: JaxprEqn) -> Callable[..., Any]:
    """The function of its operands and its parameters that it stands for, if any does."""
    return compat.expansion(eqn) or compat.lowered_function(eqn.primitive) or eqn.primitive.impl


def _traced_definition(eqn: JaxprEqn) -> Jaxpr | None:
    """Of a hijax call, or a primitive that another library defines by JAX's operations."""
    primitive, definition = eqn.primitive, definition_of(eqn)
    if not compat.hijax_name(eqn) and _package_of(definition) in ("jax", "jaxgemm"):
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
