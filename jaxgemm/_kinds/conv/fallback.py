"""`lax.conv_general_dilated_p` under a name of ours, with the reason why no kernel runs it.

Its rules are JAX's own, and each convolution that they make inherits the reason.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir, xla

from jaxgemm._base.options import Options
from jaxgemm._base.tracing import Arrays, register_lowering
from jaxgemm._kinds.conv.xla_ops import convolve_as_lax, lax_convolution
from jaxgemm._primitives import remat
from jaxgemm._route.reasons import Reason, refuse_if_kernels_are_demanded
from jaxgemm._route.route import has_handler

LAX_P = lax.conv_general_dilated_p

fallback_p = Primitive("jaxgemm_conv_on_xla")
fallback_p.multiple_results = True


@dataclasses.dataclass(frozen=True)
class Fallback:
    reason: Reason
    options: Options

    def convolve(self, x: jax.Array, w: jax.Array, params: Mapping[str, Any]) -> jax.Array:
        return self.call(functools.partial(lax_convolution, params=params), x, w)

    def call(self, fn: Callable[..., jax.Array], *values: jax.Array) -> jax.Array:
        """`fn(*values)`, with this reason on each convolution that it binds."""
        closed = jax.make_jaxpr(fn)(*map(jax.typeof, values))
        jaxpr = closed.jaxpr.replace(eqns=list(map(self._marked, closed.eqns)))
        return jaxpr_as_fun(closed.replace(jaxpr=jaxpr))(*values)[0]

    def _marked(self, eqn: JaxprEqn) -> JaxprEqn:
        if eqn.primitive is not LAX_P:
            return eqn
        return eqn.replace(primitive=fallback_p, params={**eqn.params, "fallback": self})

    def refuse_if_kernels_are_demanded(self, platform: str) -> None:
        if has_handler(self.options, platform):
            refuse_if_kernels_are_demanded(self.options, self.reason)


def _jvp(primals: Arrays, tangents: Sequence[Any], **params: Any) -> tuple[Any, list[Any]]:
    """That of `ad.defbilinear`, which takes no primitive whose result comes in a list."""
    (x, w), (dx, dw) = primals, tangents
    results = fallback_p.bind(x, w, **params)
    pairs = [pair for pair in ((dx, w), (x, dw)) if ad.Zero not in map(type, pair)]
    tangent = jax.typeof(results[0]).to_tangent_aval()
    if not pairs or tangent.dtype == jax.dtypes.float0:
        return results, [ad.Zero(tangent)]
    terms = (fallback_p.bind(*pair, **params)[0] for pair in pairs)
    return results, [functools.reduce(lax.add, terms)]


def _transpose(
    cotangents: Sequence[Any], *values: Any, fallback: Fallback, **params: Any
) -> list[jax.Array | None]:
    (cotangent,), index = cotangents, int(ad.is_undefined_primal(values[1]))
    if isinstance(cotangent, ad.Zero) or 0 in cotangent.shape:
        return [None, None]

    def by_jax(cotangent: jax.Array, other: jax.Array) -> jax.Array:
        operands = (other, values[1]) if index else (values[0], other)
        return ad.primitive_transposes[LAX_P](cotangent, *operands, **params)[index]

    found = fallback.call(by_jax, cotangent, values[1 - index])
    return [None, found] if index else [found, None]


def _batch(
    axis_data: Any,
    values: Arrays,
    mapped_axes: Sequence[int | None],
    *,
    fallback: Fallback,
    **params: Any,
) -> tuple[Arrays, list[int | None]]:
    result_axes: list[int | None] = []

    def by_jax(*values: jax.Array) -> jax.Array:
        rule = batching.fancy_primitive_batchers[LAX_P]
        result, axis = rule(axis_data, values, mapped_axes, **params)
        result_axes.append(axis)
        return result

    return (fallback.call(by_jax, *values),), result_axes


def _verdict(policy: Callable[..., Any], eqn: JaxprEqn) -> Any:
    params = {name: value for name, value in eqn.params.items() if name != "fallback"}
    return policy(LAX_P, *(atom.aval for atom in eqn.invars), **params)


def _abstract_eval(*avals: ShapedArray, fallback: Fallback, **params: Any) -> list[ShapedArray]:
    return [LAX_P.abstract_eval(*avals, **params)[0]]


def _lower(
    platform: str, ctx: mlir.LoweringRuleContext, *values: Any, fallback: Fallback, **params: Any
) -> Any:
    fallback.refuse_if_kernels_are_demanded(platform)
    on_xla = functools.partial(convolve_as_lax, params=params, platform=platform)
    return mlir.lower_fun(on_xla, multiple_results=True)(ctx, *values)


fallback_p.def_abstract_eval(_abstract_eval)
fallback_p.def_impl(functools.partial(xla.apply_primitive, fallback_p))
ad.primitive_jvps[fallback_p] = _jvp
ad.primitive_transposes[fallback_p] = _transpose
batching.fancy_primitive_batchers[fallback_p] = _batch
remat.register(fallback_p, _verdict)
register_lowering(fallback_p, _lower)
