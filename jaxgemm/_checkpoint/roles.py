"""What a tensor is for, as far as its key tells."""

from collections.abc import Container

# Endings of the keys of a quantized weight's parts, in the formats that are read and in others.
_WEIGHT_PARTS = (
    *(".g_idx", ".qweight", ".qzeros", "_scale_inv", "proj_blocks", "proj_scales"),
    *(".weight_g_idx", ".weight_global_scale", ".weight_packed", ".weight_scale"),
    *(".weight_scale_2", ".weight_shape", ".weight_zero_point", "weight.scales"),
)
_ACTIVATION_PARTS = (
    *(".input_global_scale", ".input_scale_ub", "activation_scale", ".kv_scale"),
    *(
        f".{activation}_{part}"
        for activation in ("input", "output", "q", "k", "v")
        for part in ("scale", "zero_point")
    ),
)
_ROUTER_BIASES = ("e_score_correction_bias", "expert_bias")
_RATES = ("A_log", "dt_bias", "inv_freq", "time_decay", "time_first")


def is_weight_part(key: str) -> bool:
    return key.endswith(_WEIGHT_PARTS)


def quantizes_activations(key: str) -> bool:
    """Or the KV cache. Such a tensor does not change what a weight means."""
    return key.endswith(_ACTIVATION_PARTS)


def is_sensitive(key: str, keys: Container[str]) -> bool:
    """Whether models compute with it in f32, whatever their own type.

    Rounding a router picks other experts, and the error of a rate grows with the position.
    """
    name = key.rpartition(".")[2]
    if name == "weight":
        return any(key.removesuffix(name) + bias in keys for bias in _ROUTER_BIASES)
    return name in _ROUTER_BIASES + _RATES
