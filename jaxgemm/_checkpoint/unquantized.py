"""The tensors that no quantized weight has claimed. None of them is dropped."""

from collections.abc import Collection, Container, Mapping

import jax
import jax.numpy as jnp
import numpy as np

from jaxgemm._base.dtypes import FLOAT32
from jaxgemm._checkpoint import tensors
from jaxgemm._checkpoint.tensors import Tensor
from jaxgemm._checkpoint.weights import Inventory, Weight

# Endings of the keys of a quantized weight's parts, in the formats that are read and in others.
_WEIGHT_PARTS = (
    *(".g_idx", ".qweight", ".qzeros", "_scale_inv", "proj_blocks", "proj_scales"),
    *(".weight_g_idx", ".weight_global_scale", ".weight_packed", ".weight_scale"),
    *(".weight_scale_2", ".weight_shape", ".weight_zero_point", "weight.scales", ".SCB"),
)
_ACTIVATION_PARTS = (
    *(".input_global_scale", ".input_scale_ub", "activation_scale", ".kv_scale"),
    *("proj_input_scale", ".prob_output_scale", ".k_proj.k_bias", ".v_proj.v_bias"),
    *(
        f".{activation}_{part}"
        for activation in ("input", "output", "q", "k", "v")
        for part in ("scale", "zero_point")
    ),
)
_ROUTER_BIASES = ("e_score_correction_bias", "expert_bias")
_RATES = ("A_log", "dt_bias", "inv_freq", "time_decay", "time_first")


def _quantizes_activations(key: str) -> bool:
    """Or the KV cache. Such a tensor does not change what a weight means."""
    return key.endswith(_ACTIVATION_PARTS)


def _is_sensitive(key: str, keys: Container[str]) -> bool:
    """Whether models compute with it in f32, whatever their own type.

    Rounding a router picks other experts, and the error of a rate grows with the position.
    """
    name = key.rpartition(".")[2]
    if name == "weight":
        return any(key.removesuffix(name) + bias in keys for bias in _ROUTER_BIASES)
    return name in _ROUTER_BIASES + _RATES


def check(inventory: Inventory, weights: Collection[Weight]) -> None:
    codes_of = {weight.key: weight.codes for weight in weights}
    for key, tensor in inventory.unclaimed.items():
        module, _, name = key.rpartition(".")
        if key in codes_of:
            raise ValueError(f"{tensor} is also there quantized, as {codes_of[key].key}.")
        if _quantizes_activations(key):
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
            raise ValueError(
                f"{tensor} seems to hold AWQ's activation scales, but no AWQ weight is known to "
                "follow that activation function, and without them the results would be wrong. "
                "Use a checkpoint of this model in another format."
            )
        is_the_models_own = name == "bias" or _is_sensitive(key, inventory.unclaimed)
        if f"{module}.weight" in codes_of and not is_the_models_own:
            raise ValueError(
                f"{tensor} lies beside a quantized weight, and may change what it means, but is "
                "no part of its format. If the model does not need it, save the file without it."
            )


def read(tensor: Tensor, dtype: np.dtype) -> np.ndarray:
    if _quantizes_activations(tensor.key) and jnp.issubdtype(tensor.dtype, jnp.floating):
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


def result_types(
    inventory: Inventory, is_quantized: bool, dtype: np.dtype | None
) -> dict[str, np.dtype]:
    """`dtype` casts the checkpoint's own type, and not what it keeps wider than that."""
    tensors = inventory.unclaimed
    types = {key: tensor.dtype for key, tensor in tensors.items()}
    if dtype is not None:
        floats = [
            tensor
            for key, tensor in tensors.items()
            if jnp.issubdtype(tensor.dtype, jnp.floating) and not _quantizes_activations(key)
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
    needs_f32 = tensor.dtype != dtype and _is_sensitive(tensor.key, tensors)
    return FLOAT32 if needs_f32 else dtype
