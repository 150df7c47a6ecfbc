"""Quantized weights: claimed from a checkpoint's tensors, then read as arrays."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxgemm._base.dtypes import BFLOAT16, FLOAT16, FLOAT32, default_value_type
from jaxgemm._checkpoint.config import Config
from jaxgemm._checkpoint.tensors import Tensor
from jaxgemm._quant.array import QuantizedArray
from jaxgemm._quant.storage import Storage


@dataclasses.dataclass(frozen=True)
class Weight:
    """A quantized weight whose headers have been checked, and whose data is still on disk."""

    key: str
    shape: tuple[int, ...]
    codes: Tensor
    read: Callable[[], Storage]  # with NumPy leaves, standing for the scale's type
    input_divisors: Tensor | None = None  # one for each index of the first stored axis


@dataclasses.dataclass(frozen=True)
class Inventory:
    """A checkpoint's tensors while a format sorts them into weights."""

    config: Config
    unclaimed: dict[str, Tensor]

    def claim_all(self, *suffixes: str) -> list[Tensor]:
        return [self.unclaimed.pop(key) for key in list(self.unclaimed) if key.endswith(suffixes)]

    def claim(self, key: str, owner: Tensor) -> Tensor:
        if key not in self.unclaimed:
            raise ValueError(f"{owner} needs {key}, which the checkpoint does not have.")
        return self.unclaimed.pop(key)

    def claim_if_present(self, key: str) -> Tensor | None:
        return self.unclaimed.pop(key, None)


def read_weight(
    weight: Weight, dtype: np.dtype | None, config: Config
) -> np.ndarray | QuantizedArray:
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
    if scale in (FLOAT16, BFLOAT16):
        return scale
    return default_value_type(scale) if model is None else model


@jax.jit
def _times(array: QuantizedArray, factors: np.ndarray) -> jax.Array:
    return (array.astype(FLOAT32).dequantize() * factors).astype(array.dtype)


def _bound(storage: Storage) -> float:
    """On the magnitude of every value, without a look at the codes."""
    if jnp.issubdtype(storage.code_type, jnp.integer):
        steps = 2.0 ** jnp.iinfo(storage.code_type).bits
    else:
        steps = float(jnp.finfo(storage.code_type).max)
    return steps * max(float(storage.scale.max()), -float(storage.scale.min()))


def _refuse_overflow(weight: Weight, values: jax.Array) -> None:
    if jnp.isinf(values).any():
        remedy = "Pass a wider dtype." if values.dtype == FLOAT16 else "Its scales are damaged."
        raise ValueError(
            f"{weight.codes} stands for values that overflow {values.dtype.name}. {remedy}"
        )
