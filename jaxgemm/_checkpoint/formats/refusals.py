"""Formats that are known and not read, and why. The config or the index tells them."""

from collections.abc import Collection
from pathlib import Path

from jaxgemm._checkpoint.config import Config, Settings

_REMEDY = (
    "Use a GPTQ, AWQ, fp8 or MXFP4 checkpoint of the model, or load the unquantized one and call "
    "jaxgemm.quantize."
)
_TABLES = "its codes index tables"
_ROTATED = "its weights need rotated activations"
_UNKNOWN_LAYOUT = "there is no reader for its layout"

_REASONS = {
    "NVFP4": "it has fp8 scales under a global one",
    "bitsandbytes' NF4 or FP4": "its codes index a table",
    "AQLM": _TABLES,
    "VPTQ": _TABLES,
    "HIGGS": _TABLES,
    "EXL2 or EXL3": "its codes have other widths than 4 and 8 bits",
    "BitNet": "its weights are ternary",
    "SpQR": "it keeps outliers in a sparse matrix",
    "SINQ": "it has scales along both axes",
    "MLX": "it adds a bias to each group, which no zero point equals exactly",
    "FP-Quant": _ROTATED,
    "A rotated checkpoint": _ROTATED,
    "ModelOpt's AWQ or SmoothQuant": "it scales each input before the product",
    "EETQ": "its codes are shuffled for one GPU's kernels",
    "GGUF": "its files are not safetensors",
    "HQQ": _UNKNOWN_LAYOUT,
    "Humming": _UNKNOWN_LAYOUT,
    "Mistral's own fp8": _UNKNOWN_LAYOUT,
    "Quanto": _UNKNOWN_LAYOUT,
    "TorchAO": _UNKNOWN_LAYOUT,
}

METHODS = {
    "aqlm": "AQLM",
    "bitnet": "BitNet",
    "eetq": "EETQ",
    "exl2": "EXL2 or EXL3",
    "exl3": "EXL2 or EXL3",
    "fouroversix": "NVFP4",
    "fp_quant": "FP-Quant",
    "gguf": "GGUF",
    "higgs": "HIGGS",
    "hqq": "HQQ",
    "humming": "Humming",
    "metal": "MLX",
    "modelopt_fp4": "NVFP4",
    "nvfp4": "NVFP4",
    "quanto": "Quanto",
    "sinq": "SINQ",
    "spqr": "SpQR",
    "torchao": "TorchAO",
    "vptq": "VPTQ",
}

# Endings of keys, for formats that are mixed into a checkpoint whose config does not say so.
_PARTS = {
    "weight_scale_2": "NVFP4",
    ".weight_global_scale": "NVFP4",
    ".weight.absmax": "bitsandbytes' NF4 or FP4",
    ".qscale_weight": "Mistral's own fp8",
}

# Their experts are [E, in, out] when unquantized, and each writer stores them in its own way.
FUSED_EXPERTS = ("gpt-oss", "llama4", "llama4-text")


def because(format: str) -> str:
    return f"{format} is not loaded: {_REASONS[format]}. {_REMEDY}"


def check_labels(settings: Settings, key: str, formats: dict[str, str]) -> None:
    """`formats` names the format of each value that is refused."""
    for label, format in formats.items():
        settings.refuse(key, because(format), only=label)


def check_index(index: Path, keys: Collection[str]) -> None:
    for ending, format in _PARTS.items():
        if key := next((key for key in keys if key.endswith(ending)), None):
            raise ValueError(f"{index} lists {key}. {because(format)}")


def check_models(config: Config, model_types: Collection[str], format: str) -> None:
    for model_type in model_types:
        config.model.refuse(
            "model_type",
            f"{format} is not loaded for it: the file does not say which axis of a weight is the "
            f"input. {_REMEDY}",
            only=model_type,
        )


def check_mlx(config: Config) -> None:
    """Its settings name no method, and would pass for GPTQ's."""
    own = config.model.get("quantization", "", lambda _: True, None)
    if isinstance(own, dict) and {"bits", "group_size"} <= own.keys():
        config.model.refuse("quantization", because("MLX"))
