"""What `dtype` casts: the checkpoint's own type, and not what it keeps wider than that."""

from collections.abc import Collection, Mapping

import jax
import jax.numpy as jnp
import numpy as np

from jaxgemm._checkpoint import roles
from jaxgemm._checkpoint.inventory import Inventory
from jaxgemm._checkpoint.tensors import F32, Tensor


def result_types(
    inventory: Inventory, is_quantized: bool, dtype: np.dtype | None
) -> dict[str, np.dtype]:
    """For each tensor that is no part of a quantized weight."""
    tensors = inventory.unclaimed
    types = {key: tensor.dtype for key, tensor in tensors.items()}
    if dtype is not None:
        floats = [
            tensor
            for key, tensor in tensors.items()
            if jnp.issubdtype(tensor.dtype, jnp.floating) and not roles.quantizes_activations(key)
        ]
        # Unquantized, the tensors speak for themselves, and a config's type is often stale.
        own_size = _own_size(floats, inventory.config.model_dtype if is_quantized else None)
        for tensor in floats:
            if tensor.dtype.itemsize <= own_size:
                types[tensor.key] = _cast_type(tensor, tensors, dtype)
    return {key: jax.dtypes.canonicalize_dtype(type) for key, type in types.items()}


def _own_size(floats: Collection[Tensor], stated: np.dtype | None) -> int:
    """Bytes of the type that the model was saved in."""
    # Some quantizers save f16 biases whatever the model's type.
    telling = [tensor for tensor in floats if not tensor.key.endswith("bias")] or floats
    types = [tensor.dtype for tensor in telling] + ([] if stated is None else [stated])
    return min((type.itemsize for type in types), default=0)


def _cast_type(tensor: Tensor, tensors: Mapping[str, Tensor], dtype: np.dtype) -> np.dtype:
    needs_f32 = tensor.dtype != dtype and roles.is_sensitive(tensor.key, tensors)
    return F32 if needs_f32 else dtype
