"""Intel's AutoRound, which saves other formats' layouts, with settings for each layer."""

import dataclasses
from collections.abc import Callable
from typing import TypeVar

from jaxgemm._base.dtypes import E4M3, E5M2
from jaxgemm._checkpoint import repack
from jaxgemm._checkpoint.config import Settings
from jaxgemm._checkpoint.formats import awq, gptq, parts, qweight, refusals, rows
from jaxgemm._checkpoint.weights import Inventory, Weight

T = TypeVar("T")

_AWQ, _GPTQ_V1 = "auto_round:auto_awq", "auto_round:auto_gptq"
_PACKINGS = (_GPTQ_V1, _AWQ, "auto_round:gptqmodel", "auto_round")
_MX = ("mx_fp", "mx_fp_rceil", "mx_fp4", "mx_fp8", "mx_fp4e2m1", "mx_fp8e4m3")
_FP8 = ("fp", "fp8")
_REFUSED = dict.fromkeys(("nv_fp", "nv_fp4", "nv_fp4_with_static_gs"), "NVFP4")


def claim_weights(inventory: Inventory) -> list[Weight]:
    settings = inventory.config.quantization
    if _data_type(settings, ("int", *_FP8, *_MX)) != "int":
        refusals.check_models(inventory.config, parts.CONV1D_MODELS, "AutoRound's fp8 or MX")
        layout_of = _by_layer(settings, _parse_floats)
        pairs = rows.claim_pairs(inventory)
        return [rows.weight(codes, scale, layout_of(m), settings) for m, codes, scale in pairs]
    if settings.choice("packing_format", _PACKINGS) == _AWQ:
        return qweight.claim_each(inventory, _by_layer(settings, _parse_awq), awq.claim_weight)
    return qweight.claim_each(inventory, _by_layer(settings, _parse_gptq), gptq.claim_weight)


def _data_type(settings: Settings, choices: tuple[str, ...]) -> str:
    for key in ("rotation_config", "rotation_configs", "hadamard_config", "spinquant_config"):
        settings.refuse(key, refusals.because("A rotated checkpoint"))
    refusals.check_labels(settings, "data_type", _REFUSED)
    return settings.choice("data_type", choices, "int")


def _by_layer(settings: Settings, parse: Callable[[Settings], T]) -> Callable[[str], T]:
    """`extra_config` has modules' names and patterns. A name wins."""
    default = parse(settings)
    overrides = {
        name: parse(own.over(settings))
        for name, own in settings.sections("extra_config").items()
        if own.size("bits", 1) < 16  # the others have no codes to ask about
    }
    patterns = {
        settings.pattern(name): scheme
        for name, scheme in overrides.items()
        if set(name) & set("*+?^$()[]{}|\\")
    }

    def of(module: str) -> T:
        if module in overrides:
            return overrides[module]
        return next((x for pattern, x in patterns.items() if pattern.search(module)), default)

    return of


def _parse_integers(settings: Settings, widths: tuple[int, ...]) -> qweight.Scheme:
    _data_type(settings, ("int",))
    settings.choice("act_bits", (16, 32), None)  # with fewer, the writer packs in another way
    bits = settings.choice("bits", widths)
    return qweight.Scheme(bits, settings.group_size(), settings.flag("sym", True), settings)


def _parse_awq(settings: Settings) -> qweight.Scheme:
    return _parse_integers(settings, (4,))


def _parse_gptq(settings: Settings) -> gptq.Scheme:
    is_v1 = settings.choice("packing_format", _PACKINGS) == _GPTQ_V1
    return gptq.Scheme(**vars(_parse_integers(settings, (4, 8))), is_v1=is_v1, act_order=False)


def _parse_floats(settings: Settings) -> rows.Layout:
    if _data_type(settings, (*_FP8, *_MX)) in _MX:
        settings.choice("packing_format", ("auto_round:llm_compressor",), None)
        layout = rows.MXFP4 if settings.choice("bits", (4, 8)) == 4 else rows.MXFP8
        return dataclasses.replace(layout, block=(1, settings.size("group_size")))
    settings.choice("bits", (8,))
    code_type = E4M3 if settings.choice("fmt", ("e4m3", "e5m2"), "e4m3") == "e4m3" else E5M2
    return rows.Layout(code_type, _fp8_block(settings))


def _fp8_block(settings: Settings) -> repack.Block:
    wanted = "0 for the tensor, -1 for each output, or a block's two sizes"
    size = settings.get("group_size", wanted, lambda x: x in (0, -1) or isinstance(x, list))
    if isinstance(size, list):
        return settings.block("group_size")
    return (None, None) if size == 0 else (1, None)
