"""A convolution on XLA's own op."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
from jax import lax
from jax.sharding import NamedSharding

from jaxgemm import _dtypes
from jaxgemm._conv.product import Convolution
from jaxgemm._primitives.activations import Arrays
from jaxgemm._quant.explicit_axes import shard_count

# Earlier partitioners can give wrong numbers where a spatial axis is split over devices.
SPLITS_IMAGES_RIGHTLY = jax.__version_info__ >= (0, 12, 2)


def oriented(w: jax.Array, flips: bool) -> jax.Array:
    return lax.rev(w, (0, 1)) if flips else w


def convolve_as_lax(x: jax.Array, w: jax.Array, params: Mapping[str, Any], platform: str) -> Arrays:
    if SPLITS_IMAGES_RIGHTLY:
        return (_summed_in_full(x, w, params, platform),)
    x_axes, w_axes, y_axes = (spec[2:] for spec in params["dimension_numbers"])
    x, w = _gathered(x, x_axes), _gathered(w, w_axes)
    wanted = params["out_sharding"]
    whole = {**params, "out_sharding": wanted and _unsplit(wanted, y_axes)}
    y = _gathered(_summed_in_full(x, w, whole, platform), y_axes)
    return (jax.reshard(y, wanted) if wanted else y,)


def _unsplit(sharding: NamedSharding, axes: Sequence[int]) -> NamedSharding:
    entries = enumerate(sharding.spec.partitions)
    return sharding.update(spec=jax.P(*(None if i in axes else x for i, x in entries)))


def _gathered(array: jax.Array, axes: Sequence[int]) -> jax.Array:
    """Whole along `axes`, as far as the mesh allows, and split as before along the others."""
    sharding = jax.typeof(array).sharding
    if sharding.mesh.explicit_axes:  # beside those, a constraint would gather the batch too
        return jax.reshard(array, _unsplit(sharding, axes))
    if shard_count(sharding.mesh, sharding.mesh.auto_axes) == 1:
        return array
    free = sharding.update(spec=jax.P(*[jax.P.UNCONSTRAINED] * array.ndim))
    return lax.with_sharding_constraint(array, _unsplit(free, axes))


def _summed_in_full(
    x: jax.Array, w: jax.Array, params: Mapping[str, Any], platform: str
) -> jax.Array:
    if platform != "cpu" or x.dtype not in _dtypes.KERNEL_INPUTS:
        return lax.conv_general_dilated(x, w, **params)
    # A CPU would sum f16 in f16.
    dtype = params["preferred_element_type"] or x.dtype
    wide = _dtypes.epilogue_type(x.dtype, w.dtype, dtype)
    in_full = {**params, "preferred_element_type": wide}
    return lax.conv_general_dilated(x.astype(wide), w.astype(wide), **in_full).astype(dtype)


def convolve_on_xla(
    x: jax.Array, w: jax.Array, *, product: Convolution, platform: str, out_sharding: Any
) -> Arrays:
    operands = product.named((x, w))
    if product.is_empty(operands):
        return (lax.full(product.result_shape(operands), 0, product.dtype, sharding=out_sharding),)
    params = product.lax_params(operands, out_sharding)
    return convolve_as_lax(x, oriented(w, product.flips), params, platform)
