"""From a quantized weight on disk to the array that it stands for."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jaxgemm._base.dtypes import default_value_type
from jaxgemm._checkpoint.config import Config
from jaxgemm._checkpoint.inventory import Weight
from jaxgemm._checkpoint.tensors import BF16, F16, F32
from jaxgemm._quant.array import QuantizedArray
from jaxgemm._quant.storage import Storage


def read(weight: Weight, dtype: np.dtype | None, config: Config) -> np.ndarray | QuantizedArray:
    storage = weight.read()
    if dtype is None:
        dtype = _default_dtype(storage.scale.dtype, config.model_dtype)
    array = QuantizedArray._from_storage(dataclasses.replace(storage, dtype=dtype))
    if weight.input_divisors is not None:
        # They differ within a group, so no scale can take them, and the weight is unpacked.
        shape = [-1 if axis == 0 else 1 for axis in storage.axes]
        values = _times(array, weight.input_divisors.read_reciprocals().reshape(shape))
        _refuse_overflow(weight, values)
        return np.asarray(values)
    if _bound(storage) > float(jnp.finfo(dtype).max):
        _refuse_overflow(weight, array.dequantize())
    return array


def _default_dtype(scale: np.dtype, model: np.dtype | None) -> np.dtype:
    # Quantizers that convert a model to f16 often leave the original's type in its config.
    if scale in (F16, BF16):
        return scale
    return default_value_type(scale) if model is None else model


@jax.jit
def _times(array: QuantizedArray, factors: np.ndarray) -> jax.Array:
    return (array.astype(F32).dequantize() * factors).astype(array.dtype)


def _bound(storage: Storage) -> float:
    """On the magnitude of every value, without a look at the codes."""
    if jnp.issubdtype(storage.code_type, jnp.integer):
        steps = 2.0 ** jnp.iinfo(storage.code_type).bits
    else:
        steps = float(jnp.finfo(storage.code_type).max)
    return steps * max(float(storage.scale.max()), -float(storage.scale.min()))


def _refuse_overflow(weight: Weight, values: jax.Array) -> None:
    if jnp.isinf(values).any():
        remedy = "Pass a wider dtype." if values.dtype == F16 else "Its scales are damaged."
        raise ValueError(
            f"{weight.codes} stands for values that overflow {values.dtype.name}. {remedy}"
        )
