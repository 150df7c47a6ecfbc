"""The readers, by their labels. Each checks the config and the headers, and leaves the data.

`rows` and `qweight` are layouts. A format's module says which its settings and names stand for.
"""

from collections.abc import Callable

from jaxgemm._checkpoint.config import Settings
from jaxgemm._checkpoint.formats import (
    auto_round,
    awq,
    bitsandbytes,
    compressed_tensors,
    fp8,
    gemma,
    gptq,
    modelopt,
    mxfp4,
    quark,
    refusals,
)
from jaxgemm._checkpoint.weights import Inventory, Weight

_READERS: dict[str, Callable[[Inventory], list[Weight]]] = {
    "gptq": gptq.claim_weights,
    "auto_gptq": gptq.claim_weights,
    "gptq_marlin": gptq.claim_weights,  # Marlin names the kernels, which repack as they load
    "awq": awq.claim_weights,
    "auto_awq": awq.claim_weights,
    "awq_marlin": awq.claim_weights,
    "compressed-tensors": compressed_tensors.claim_weights,
    "fp8": fp8.claim_weights,
    "deepseek_v4_fp8": fp8.claim_weights,
    "fbgemm_fp8": fp8.claim_fbgemm,
    "mxfp8": fp8.claim_mxfp8,
    "w4afp8": fp8.claim_with_int4_experts,
    "mxfp4": mxfp4.claim_weights,
    "gpt_oss_mxfp4": mxfp4.claim_weights,
    "modelopt": modelopt.claim_weights,
    "modelopt_int8": modelopt.claim_weights,
    "modelopt_mixed": modelopt.claim_weights,
    "modelopt_mxfp8": modelopt.claim_weights,
    "auto-round": auto_round.claim_weights,
    "inc": auto_round.claim_weights,
    "quark": quark.claim_weights,
    "bitsandbytes": bitsandbytes.claim_weights,
    "gemma": gemma.claim_weights,
}
# Some quantizers write no `quant_method`. The first of these keys that is there tells it.
_IMPLIED = {
    "quant_algo": "modelopt",
    "config_groups": "compressed-tensors",
    "load_in_4bit": "bitsandbytes",
    "load_in_8bit": "bitsandbytes",
    "zero_point": "awq",
    "bits": "gptq",
}


def claim_weights(inventory: Inventory) -> list[Weight]:
    settings = inventory.config.quantization
    if "quant_method" not in settings:
        refusals.check_mlx(inventory.config)
    if not settings.sources:
        # OpenAI's own files of gpt-oss name no method, but their tensors' names leave no doubt.
        return mxfp4.claim_original_weights(inventory)
    settings.refuse(
        "adapter",
        "The model needs this adapter, which is not loaded. To load the weights alone and apply "
        "it yourself, remove the key.",
    )
    return _READERS[_method(settings)](inventory)


def _method(settings: Settings) -> str:
    if "quant_method" not in settings:
        for key, method in _IMPLIED.items():
            if key in settings:
                return method
    refusals.check_labels(settings, "quant_method", refusals.METHODS)
    return settings.choice("quant_method", _READERS)
