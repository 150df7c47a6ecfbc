"""A convolution on XLA's own op."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from jax import lax

from jaxgemm._base import dtypes
from jaxgemm._base.compat import SPLITS_IMAGES_RIGHTLY
from jaxgemm._base.meshes import explicit_sharding, shard_count, varying_alike
from jaxgemm._base.tracing import Arrays
from jaxgemm._kinds.conv.product import Convolution
from jaxgemm._primitives.per_device import on_xla


def oriented(w: jax.Array, flips: bool) -> jax.Array:
    return lax.rev(w, (0, 1)) if flips else w


def lax_convolution(x: jax.Array, w: jax.Array, params: Mapping[str, Any]) -> jax.Array:
    """With an equation's parameters. JAX's function refuses the padding that "SAME" may give."""
    if any(jax.export.is_symbolic_dim(size) for pair in params["padding"] for size in pair):
        return lax.conv_general_dilated_p.bind(*varying_alike(x, w), **params)
    return lax.conv_general_dilated(x, w, **params)


def convolve_as_lax(x: jax.Array, w: jax.Array, params: Mapping[str, Any], platform: str) -> Arrays:
    direct = functools.partial(_summed_in_full, params=params, platform=platform)
    if SPLITS_IMAGES_RIGHTLY:
        return (direct(x, w),)
    x_axes, w_axes, y_axes = (spec[2:] for spec in params["dimension_numbers"])

    def of_whole_images(x: jax.Array, w: jax.Array) -> jax.Array:
        unplaced = {**params, "out_sharding": None}
        y = _summed_in_full(_gathered(x, x_axes), _gathered(w, w_axes), unplaced, platform)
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


def _summed_in_full(
    x: jax.Array, w: jax.Array, params: Mapping[str, Any], platform: str
) -> jax.Array:
    if platform != "cpu" or x.dtype not in dtypes.KERNEL_INPUTS:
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
    return convolve_as_lax(x, oriented(w, product.flips), params, platform)
