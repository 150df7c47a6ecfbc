"""NVIDIA's ModelOpt: `quant_algo` names a layout, for the model or for each of its layers."""

import dataclasses
from collections.abc import Callable

from jaxgemm._base.dtypes import E4M3
from jaxgemm._checkpoint.config import Config, Settings
from jaxgemm._checkpoint.formats import parts, refusals, rows
from jaxgemm._checkpoint.tensors import Tensor
from jaxgemm._checkpoint.weights import Inventory, Weight


def _fp8_squares(settings: Settings) -> rows.Layout:
    size = settings.size("group_size", 128)
    return rows.Layout(E4M3, (size, size))


def _groups(layout: rows.Layout, usual: int | None) -> Callable[[Settings], rows.Layout]:
    return lambda own: dataclasses.replace(layout, block=(1, own.size("group_size", usual)))


_LAYOUTS: dict[str, Callable[[Settings], rows.Layout]] = {
    "FP8": lambda _: rows.FP8_TENSOR,
    "W8A16_FP8": lambda _: rows.FP8_TENSOR,
    "FP8_PER_CHANNEL_PER_TOKEN": lambda _: rows.FP8_CHANNEL,
    "FP8_PB_WO": _fp8_squares,
    "FP8_BLOCK_SCALES": _fp8_squares,
    "MXFP8": _groups(rows.MXFP8, 32),
    "MXFP4": _groups(rows.MXFP4, 32),
    "W4A16_MXFP4": _groups(rows.MXFP4, 32),
    "W4A8_MXFP4_FP8": _groups(rows.MXFP4, 32),
    "W8A16": lambda _: rows.INT8_CHANNEL,
    "INT8_PB_WO": _groups(rows.INT8_CHANNEL, None),
}
_MIXED = "MIXED_PRECISION"
_REFUSED = {
    **dict.fromkeys(("NVFP4", "NVFP4_AWQ", "NVFP4_SVD", "W4A16_NVFP4", "W4A8_NVFP4_FP8"), "NVFP4"),
    **dict.fromkeys(
        ("W4A16_AWQ", "W4A8_AWQ", "W8A8_SQ_PER_CHANNEL"), "ModelOpt's AWQ or SmoothQuant"
    ),
}


def claim_weights(inventory: Inventory) -> list[Weight]:
    config, settings = inventory.config, inventory.config.quantization
    refusals.check_models(config, parts.CONV1D_MODELS, "ModelOpt")
    refusals.check_labels(settings, "moe_quant_algo", _REFUSED)
    refusals.check_labels(settings, "quant_algo", _REFUSED)
    is_mixed = settings.choice("quant_algo", (*_LAYOUTS, _MIXED)) == _MIXED
    # The empty name is the model itself.
    layers = settings.sections("quantized_layers") if is_mixed else {"": settings}
    if not layers:
        raise ValueError(f"quantized_layers is missing from {settings}, but {_MIXED} needs it.")
    layouts = {name: _parse(own, config) for name, own in layers.items()}

    weights = []
    for module, codes, scale in rows.claim_pairs(inventory):
        while module and module not in layouts:  # experts are listed by their parent
            module = module.rpartition(".")[0]
        if module not in layouts:
            raise ValueError(f"{codes} is quantized, but quantized_layers of {settings} lacks it.")
        weights.append(rows.weight(codes, _as_matrix(scale), layouts[module], layers[module]))
    return weights


def _parse(settings: Settings, config: Config) -> rows.Layout:
    refusals.check_labels(settings, "quant_algo", _REFUSED)
    algo = settings.choice("quant_algo", _LAYOUTS)
    layout = _LAYOUTS[algo](settings)
    if layout != rows.FP8_TENSOR:
        refusals.check_models(config, refusals.FUSED_EXPERTS, f"ModelOpt's {algo}")
    return layout


def _as_matrix(scale: Tensor) -> Tensor:
    """Squares' scales are saved as [rows, 1, columns, 1], or as a scalar if there is one."""
    if len(scale.shape) == 4 and scale.shape[1::2] == (1, 1):
        return dataclasses.replace(scale, shape=scale.shape[::2])
    return dataclasses.replace(scale, shape=scale.shape or (1, 1))
