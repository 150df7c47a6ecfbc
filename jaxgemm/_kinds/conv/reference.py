"""A convolution on XLA's own op.

One that has no kernel on any GPU is `fallback_p`: `lax.conv_general_dilated_p` with the reason. Its
rules are JAX's own, and each convolution that they make inherits the reason.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from jaxgemm._base import dtypes
from jaxgemm._base.compat import SPLITS_IMAGES_RIGHTLY
from jaxgemm._base.meshes import explicit_sharding, shard_count, varying_alike
from jaxgemm._base.options import Options
from jaxgemm._base.tracing import Arrays, compiled_primitive, devices_sharing, register_lowering
from jaxgemm._kinds.conv.product import Convolution
from jaxgemm._primitives import remat
from jaxgemm._product.reference import on_xla
from jaxgemm._route.reasons import Reason, refuse_if_kernels_are_demanded

LAX_P = lax.conv_general_dilated_p


def oriented(w: jax.Array, flips: bool) -> jax.Array:
    return lax.rev(w, (0, 1)) if flips else w


def lax_convolution(x: jax.Array, w: jax.Array, params: Mapping[str, Any]) -> jax.Array:
    """With an equation's parameters. JAX's function refuses the padding that "SAME" may give."""
    if any(jax.export.is_symbolic_dim(size) for pair in params["padding"] for size in pair):
        return lax.conv_general_dilated_p.bind(*varying_alike(x, w), **params)
    return lax.conv_general_dilated(x, w, **params)


def convolve_as_lax(
    x: jax.Array, w: jax.Array, params: Mapping[str, Any], platform: str, partitioned: bool = False
) -> Arrays:
    # Devices would exchange whatever is widened.
    convolve = _summed_in_full if platform == "cpu" and not partitioned else lax_convolution
    direct = functools.partial(convolve, params=params)
    if SPLITS_IMAGES_RIGHTLY:
        return (direct(x, w),)
    x_axes, w_axes, y_axes = (spec[2:] for spec in params["dimension_numbers"])

    def of_whole_images(x: jax.Array, w: jax.Array) -> jax.Array:
        unplaced = {**params, "out_sharding": None}
        y = convolve(_gathered(x, x_axes), _gathered(w, w_axes), unplaced)
        return _gathered(y, y_axes)

    (result,) = jax.make_jaxpr(direct)(x, w).out_avals
    if (sharding := explicit_sharding(result)) is None:
        return (of_whole_images(x, w),)
    # Beside an Explicit axis, a constraint would gather the batch too.
    with jax.sharding.use_abstract_mesh(sharding.mesh.abstract_mesh):
        axes = sharding.mesh.explicit_axes
        return (jax.sharding.auto_axes(of_whole_images, axes=axes, out_sharding=sharding)(x, w),)


def _gathered(array: jax.Array, axes: Sequence[int]) -> jax.Array:
    """Whole along `axes`, and split as before along the others."""
    sharding = jax.typeof(array).sharding
    if shard_count(sharding.mesh, sharding.mesh.auto_axes) == 1:
        return array
    entries = (None if axis in axes else jax.P.UNCONSTRAINED for axis in range(array.ndim))
    return lax.with_sharding_constraint(array, sharding.update(spec=jax.P(*entries)))


def _summed_in_full(x: jax.Array, w: jax.Array, params: Mapping[str, Any]) -> jax.Array:
    if x.dtype not in dtypes.KERNEL_INPUTS:
        return lax_convolution(x, w, params)
    # A CPU would sum f16 in f16.
    dtype = params["preferred_element_type"] or x.dtype
    wide = dtypes.epilogue_type(x.dtype, w.dtype, dtype)
    in_full = {**params, "preferred_element_type": wide}
    return lax_convolution(x.astype(wide), w.astype(wide), in_full).astype(dtype)


@on_xla.register
def _convolve_on_xla(
    product: Convolution,
    operands: Mapping[str, jax.Array],
    platform: str,
    out_sharding: Any = None,
    partitioned: bool = False,
) -> Arrays:
    x, w = product.ordered(operands)
    if product.is_empty(operands):
        return (lax.full(product.result_shape(operands), 0, product.dtype, sharding=out_sharding),)
    params = product.lax_params(operands, out_sharding)
    return convolve_as_lax(x, oriented(w, product.flips), params, platform, partitioned)


fallback_p = compiled_primitive("jaxgemm_conv_on_xla")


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
        if self.options.has_handler(platform):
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
    convolve = functools.partial(
        convolve_as_lax, params=params, platform=platform, partitioned=devices_sharing(ctx) > 1
    )
    return mlir.lower_fun(convolve, multiple_results=True)(ctx, *values)


fallback_p.def_abstract_eval(_abstract_eval)
ad.primitive_jvps[fallback_p] = _jvp
ad.primitive_transposes[fallback_p] = _transpose
batching.fancy_primitive_batchers[fallback_p] = _batch
remat.register(fallback_p, _verdict)
register_lowering(fallback_p, _lower)
