"""Checks the constructor's arguments, and packs them into a `Storage`."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgemm._base import dtypes
from jaxgemm._base.tracing import broadcasts_to
from jaxgemm._quant.blocks import checked_block, grouped_axis, scale_shape
from jaxgemm._quant.layout import check_leaves
from jaxgemm._quant.packing import packed
from jaxgemm._quant.storage import Storage


def storage_from(
    qvalue: Any, scale: Any, zero_point: Any, block: Any, order: Any, dtype: Any
) -> Storage:
    qvalue, scale = as_array("qvalue", qvalue), as_array("scale", scale)
    advice = "Pass one code an element, or let jaxgemm.quantize make them."
    code_type = dtypes.one_of("qvalue's type", qvalue.dtype, dtypes.CODE_TYPES, advice)
    dtypes.one_of("scale's type", scale.dtype, dtypes.SCALE_TYPES, "Convert it with astype.")
    if qvalue.ndim == 0 and (code_type in dtypes.PACKED_TYPES or order is not None):
        raise ValueError("qvalue is a scalar, but 4-bit codes and an order need an axis. Add one.")
    block = checked_block(block, qvalue.shape)
    needed = scale_shape(qvalue.shape, block)
    if scale.shape != needed == (1,) * (len(needed) - scale.ndim) + scale.shape:
        scale = scale.reshape(needed)
    dtype = dtypes.default_value_type(scale.dtype) if dtype is None else dtype
    advice = "It is the type that the array stands for."
    dtype = dtypes.one_of("dtype", dtype, dtypes.VALUE_TYPES, advice)
    storage = Storage.as_given(qvalue, scale, None, block, dtype)
    if order is not None:
        order, axis = as_array("order", order), grouped_axis(block)
        storage = dataclasses.replace(storage, order=order, order_axis=axis)
    check_leaves(storage)
    if zero_point is not None:
        storage = dataclasses.replace(storage, zero_point=_zero_point(zero_point, storage))
    if storage.order is not None:
        _check_is_permutation(storage.order)
        storage = dataclasses.replace(storage, order=storage.order.astype(np.int32))
    return packed(storage)


def as_array(name: str, value: Any) -> Any:
    """A JAX or NumPy array of a type that JAX holds. Host data stays on the host."""
    if isinstance(value, jax.Array):
        return value
    if hasattr(value, "__jax_array__"):
        return value.__jax_array__()
    if isinstance(value, int | float):
        return np.asarray(value, np.float32 if isinstance(value, float) else None)
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value, jax.dtypes.canonicalize_dtype(value.dtype))
    advice = "Convert it with jnp.asarray."
    if isinstance(value, jax.ShapeDtypeStruct):
        advice = "For an abstract QuantizedArray, make this call under jax.eval_shape."
    elif hasattr(value, "dequantize"):
        advice = "Call its .dequantize() first."
    raise TypeError(f"{name} must be a JAX or NumPy array, got {type(value).__name__}. {advice}")


def _zero_point(given: Any, storage: Storage) -> Any:
    if type(given) is int:
        byte = dtypes.byte_type(storage.code_type)
        given = np.array(given, byte if np.iinfo(byte).min <= given <= np.iinfo(byte).max else "i4")
    zero_point = as_array("zero_point", given)
    if zero_point.dtype in (dtypes.INT4, dtypes.UINT4):
        zero_point = zero_point.astype(dtypes.byte_type(zero_point.dtype))
    elif zero_point.dtype == dtypes.FLOAT4:
        zero_point = zero_point.astype(jnp.bfloat16)
    elif not any(jnp.issubdtype(zero_point.dtype, kind) for kind in (jnp.integer, jnp.floating)):
        raise TypeError(
            f"zero_point must hold integers or floats, got {zero_point.dtype}. "
            "For symmetric codes, pass None."
        )
    shape = storage.scale.shape
    if zero_point.shape == shape:
        return zero_point
    if not broadcasts_to(zero_point.shape, shape):
        raise ValueError(
            f"zero_point has shape {zero_point.shape}, which does not broadcast to the scale's "
            f"{shape}. Give one for each scale, or one for all."
        )
    if isinstance(zero_point, np.ndarray) and isinstance(storage.scale, np.ndarray):
        return np.broadcast_to(zero_point, shape).copy()
    return jnp.zeros_like(storage.scale, zero_point.dtype) + zero_point  # sharded as the scale is


def _check_is_permutation(order: Any) -> None:
    if isinstance(order, jax.core.Tracer) or not getattr(order, "is_fully_addressable", True):
        return
    length = order.shape[-1]
    if (np.sort(np.asarray(order)) != np.arange(length)).any():
        raise ValueError(
            f"order must hold each of 0 to {length - 1} once, got {np.asarray(order)}. "
            "If that is a g_idx, pass order=argsort(g_idx), and qvalue sorted by it."
        )
