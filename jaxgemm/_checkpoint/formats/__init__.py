"""One module a format. Each checks the config and the headers, and leaves the data for later."""

from collections.abc import Callable

from jaxgemm._checkpoint.config import Settings
from jaxgemm._checkpoint.formats import awq, compressed_tensors, fp8, gptq, mxfp4
from jaxgemm._checkpoint.weights import Inventory, Weight

_FORMATS: dict[str, Callable[[Inventory], list[Weight]]] = {
    "gptq": gptq.claim_weights,
    "awq": awq.claim_weights,
    "compressed-tensors": compressed_tensors.claim_weights,
    "fp8": fp8.claim_weights,
    "mxfp4": mxfp4.claim_weights,
}


def claim_weights(inventory: Inventory) -> list[Weight]:
    settings = inventory.config.quantization
    if not settings.sources:
        # OpenAI's own files of gpt-oss name no method, but their tensors' names leave no doubt.
        return mxfp4.claim_original_weights(inventory)
    settings.refuse(
        "adapter",
        "The model needs this adapter, which is not loaded. To load the weights alone and apply "
        "it yourself, remove the key.",
    )
    return _FORMATS[_method(settings)](inventory)


def _method(settings: Settings) -> str:
    if "quant_method" not in settings:  # older quantizers do not write it
        if "config_groups" in settings:
            return "compressed-tensors"
        if "bits" in settings:
            return "awq" if "zero_point" in settings else "gptq"
    return settings.choice("quant_method", _FORMATS)
