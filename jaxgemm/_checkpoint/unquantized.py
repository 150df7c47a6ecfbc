"""The tensors that no quantized weight has claimed. None of them is dropped."""

from collections.abc import Collection

import jax.numpy as jnp
import numpy as np

from jaxgemm._checkpoint import roles, tensors
from jaxgemm._checkpoint.inventory import Inventory, Weight
from jaxgemm._checkpoint.tensors import Tensor


def check(inventory: Inventory, weights: Collection[Weight]) -> None:
    codes_of = {weight.key: weight.codes for weight in weights}
    for key, tensor in inventory.unclaimed.items():
        module, _, name = key.rpartition(".")
        if key in codes_of:
            raise ValueError(f"{tensor} is also there quantized, as {codes_of[key].key}.")
        if roles.quantizes_activations(key):
            continue
        if roles.is_weight_part(key) or _holds_codes(tensor):
            settings = inventory.config.quantization
            cause = (
                f"the format that {settings} names has no use for it, or its other parts are gone"
                if settings.sources
                else "the folder has no quantize_config.json, and no config.json with a "
                "quantization_config, to name the format"
            )
            raise ValueError(
                f"{tensor} ({tensor.dtype.name}) is part of a quantized weight, but {cause}."
            )
        if name == "scales" and codes_of:
            raise ValueError(
                f"{tensor} seems to hold AWQ's activation scales, but no AWQ weight is known to "
                "follow that activation function, and without them the results would be wrong. "
                "Use a checkpoint of this model in another format."
            )
        is_the_models_own = name == "bias" or roles.is_sensitive(key, inventory.unclaimed)
        if f"{module}.weight" in codes_of and not is_the_models_own:
            raise ValueError(
                f"{tensor} lies beside a quantized weight, and may change what it means, but is "
                "no part of its format. If the model does not need it, save the file without it."
            )


def read(tensor: Tensor, dtype: np.dtype) -> np.ndarray:
    if roles.quantizes_activations(tensor.key) and jnp.issubdtype(tensor.dtype, jnp.floating):
        return _cast(tensor, tensor.read_scales(), dtype)
    if dtype == tensor.dtype:
        return tensor.read()
    values = np.empty(tensor.size, dtype)
    step = max(1, tensors.CHUNK // tensor.dtype.itemsize)
    for start in range(0, tensor.size, step):
        values[start : start + step] = _cast(tensor, tensor.read_range(start, start + step), dtype)
    return values.reshape(tensor.shape)


def _holds_codes(tensor: Tensor) -> bool:
    if jnp.issubdtype(tensor.dtype, jnp.floating):
        return tensor.dtype.itemsize == 1
    return tensor.key.endswith(".weight") and jnp.issubdtype(tensor.dtype, jnp.integer)


def _cast(tensor: Tensor, values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        cast = values.astype(dtype)
        if jnp.issubdtype(dtype, jnp.integer):
            overflowed, remedy = cast != values, "Turn on jax_enable_x64."
        else:
            overflowed, remedy = np.isinf(cast) & np.isfinite(values), "Pass a wider dtype."
    if overflowed.any():
        raise ValueError(
            f"{tensor} holds {values[overflowed][0]}, which overflows {dtype.name}. {remedy}"
        )
    return cast
