"""What the public functions and the primitives need of tracing and lowering."""

import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr, JaxprEqn, Primitive, jaxprs_in_params
from jax.interpreters import mlir, xla

from jaxgemm._base.compat import INLINE_WHILE_TRACING, held_jaxprs

Shape = tuple[int, ...]
Arrays = tuple[jax.Array, ...]


def traced_equation(
    fn: Callable[..., Any], types: Sequence[Any], *args: Any, **kwargs: Any
) -> JaxprEqn:
    """The equation that this function of `jax.lax` would bind, or the error that it would raise.

    Its parameters have the default matmul precision resolved and `out_sharding` on its mesh.
    """
    traced = jax.make_jaxpr(lambda *arrays: fn(*arrays, *args, **kwargs))(*types)
    return next(eqn for eqn in traced.eqns if "precision" in eqn.params)


def nested_equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    for eqn in jaxpr.eqns:
        yield eqn
        for inner in jaxprs_in_params(eqn.params):
            yield from nested_equations(inner)


def at_any_depth(test: Callable[[JaxprEqn], bool]) -> Callable[[JaxprEqn], bool]:
    """Whether an equation passes, or one inside it does. Each jaxpr is searched once."""
    known: weakref.WeakKeyDictionary[Jaxpr, bool] = weakref.WeakKeyDictionary()

    def search(eqn: JaxprEqn) -> bool:
        if test(eqn):
            return True
        for jaxpr in held_jaxprs(eqn.params):
            if jaxpr not in known:
                known[jaxpr] = any(map(search, jaxpr.eqns))
            if known[jaxpr]:
                return True
        return False

    return search


def as_flag(name: str, value: Any) -> bool:
    if isinstance(value, int | np.bool_) and value in (0, 1):
        return bool(value)
    raise TypeError(
        f"{name} must be True or False, got {value!r}. Under jax.jit, name it in static_argnames."
    )


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, full) for size, full in pairs)


def hashable(value: Any) -> Any:
    """`value` with its lists and arrays as tuples, so that it can be a static argument."""
    if isinstance(value, lax.DotAlgorithm):  # a named tuple, which must keep its type
        return value
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return tuple(hashable(item) for item in value)
    return value


def cached_trace(*, static_argnums: Sequence[int]) -> Callable[[Callable[..., Any]], Any]:
    """A `jax.jit` that leaves no mark in an enclosing trace. Repeated eager calls skip tracing."""
    return lambda fn: jax.jit(fn, static_argnums=static_argnums, inline=INLINE_WHILE_TRACING)


def devices_sharing(ctx: mlir.LoweringRuleContext) -> int:
    """How many devices an array may be spread over here."""
    context = ctx.module_context.axis_context
    if isinstance(context, mlir.SPMDAxisContext):
        devices = context.mesh.size
        for axis in context.manual_axes:
            devices //= context.mesh.shape[axis]
        return devices
    return getattr(context, "num_devices", 1)


def compiled_primitive(name: str) -> Primitive:
    """One with a list of results, whose eager call compiles it."""
    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_impl(functools.partial(xla.apply_primitive, primitive))
    return primitive


def register_lowering(primitive: Primitive, rule: Any) -> None:
    """Registers `rule(platform, ctx, ...)`: a module may be lowered for several platforms."""
    mlir.register_lowering(primitive, functools.partial(rule, "other"))
    for platform in ("cuda", "cpu"):
        mlir.register_lowering(primitive, functools.partial(rule, platform), platform=platform)
