"""What the public functions and the primitives need of tracing and lowering."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import mlir

from jaxgemm._base.compat import INLINE_WHILE_TRACING

Shape = tuple[int, ...]
Arrays = tuple[jax.Array, ...]


def traced_dot_general(lhs: ShapedArray, rhs: ShapedArray, *args: Any, **kwargs: Any) -> JaxprEqn:
    """The equation that `lax.dot_general` would bind, or the error that it would raise.

    Its parameters have the default matmul precision resolved and `out_sharding` on its mesh.
    """
    traced = jax.make_jaxpr(lambda lhs, rhs: lax.dot_general(lhs, rhs, *args, **kwargs))(lhs, rhs)
    return next(eqn for eqn in traced.eqns if eqn.primitive is lax.dot_general_p)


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


def register_lowering(primitive: Primitive, rule: Any) -> None:
    """Registers `rule(platform, ctx, ...)`: a module may be lowered for several platforms."""
    mlir.register_lowering(primitive, functools.partial(rule, "other"))
    for platform in ("cuda", "cpu"):
        mlir.register_lowering(primitive, functools.partial(rule, platform), platform=platform)
