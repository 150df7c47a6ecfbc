"""The tensors that no quantized weight has claimed. None of them is dropped."""

from collections.abc import Collection

import jax
import jax.numpy as jnp
import numpy as np

from jaxgemm._quant.checkpoint import tensors
from jaxgemm._quant.checkpoint.inventory import Inventory, Weight
from jaxgemm._quant.checkpoint.tensors import Tensor

# Endings of the keys of a quantized weight's parts, in the formats that are read and in others.
_WEIGHT_PARTS = (
    *(".g_idx", ".qweight", ".qzeros", "_scale_inv", "proj_blocks", "proj_scales"),
    *(".weight_g_idx", ".weight_global_scale", ".weight_packed", ".weight_scale"),
    *(".weight_scale_2", ".weight_shape", ".weight_zero_point", "weight.scales"),
)
# These serve to quantize activations or the KV cache, and do not change what a weight means.
_ACTIVATION_PARTS = (
    *(".input_global_scale", "activation_scale", ".kv_scale"),
    *(
        f".{activation}_{part}"
        for activation in ("input", "output", "q", "k", "v")
        for part in ("scale", "zero_point")
    ),
)


def check(inventory: Inventory, weights: Collection[Weight]) -> None:
    codes_of = {weight.key: weight.codes for weight in weights}
    for key, tensor in inventory.unclaimed.items():
        module, _, name = key.rpartition(".")
        if key in codes_of:
            raise ValueError(f"{tensor} is also there quantized, as {codes_of[key].key}.")
        if key.endswith(_ACTIVATION_PARTS):
            continue
        if key.endswith(_WEIGHT_PARTS) or _holds_codes(tensor):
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
            inventory.warn(
                "activation scales",
                f"{tensor} and its like are returned as they are. AWQ models must divide that "
                "activation function's output by them, or their results are wrong.",
            )
        elif f"{module}.weight" in codes_of and name != "bias":
            inventory.warn(
                f"unknown {name}",
                f"{tensor} and its like are returned as they are, and not applied to the "
                "quantized weights beside them. The model may need them.",
            )


def read(tensor: Tensor, dtype: np.dtype | None) -> np.ndarray:
    is_scale = tensor.key.endswith((*_ACTIVATION_PARTS, ".scales"))
    if dtype is None or is_scale or not jnp.issubdtype(tensor.dtype, jnp.floating):
        dtype = jax.dtypes.canonicalize_dtype(tensor.dtype)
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
