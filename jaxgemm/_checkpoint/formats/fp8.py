"""fp8 weights with a scale for each block, row or matrix, and the 4-bit experts beside them."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from jaxgemm._base.dtypes import E4M3, E5M2, E8M0, INT4, INT8, UINT8
from jaxgemm._checkpoint import repack
from jaxgemm._checkpoint.config import Config, Settings
from jaxgemm._checkpoint.formats import refusals, rows
from jaxgemm._checkpoint.tensors import WIDE_FLOATS, Tensor
from jaxgemm._checkpoint.weights import Inventory, Weight
from jaxgemm._quant.blocks import block_count

_CODE_TYPES = {
    **dict.fromkeys(("e4m3", "e4m3fn", "float8_e4m3fn"), E4M3),
    **dict.fromkeys(("e5m2", "float8_e5m2"), E5M2),
}
_EXPERTS = {
    **dict.fromkeys(("fp4", "mxfp4"), rows.MXFP4),
    **dict.fromkeys(("fp8", "bf16", "bfloat16", "fp16", "float16")),
}


def claim_weights(inventory: Inventory) -> list[Weight]:
    config = inventory.config
    usual = "fp4" if config.model_text("model_type").startswith("deepseek-v4") else "fp8"
    stated = config.quantization.over(config.model).choice("expert_dtype", _EXPERTS, usual)
    return _claim(inventory, _EXPERTS[stated])


def claim_with_int4_experts(inventory: Inventory) -> list[Weight]:
    settings = inventory.config.quantization
    experts = rows.Layout(INT4, (1, settings.size("group_size", 128)))
    return _claim(inventory, experts, usual_block=(128, 128))


def claim_mxfp8(inventory: Inventory) -> list[Weight]:
    return _claim(inventory, None, usual_block=rows.MXFP8.block, usual_scale_fmt="ue8m0")


def claim_fbgemm(inventory: Inventory) -> list[Weight]:
    refusals.check_models(inventory.config, refusals.FUSED_EXPERTS, "fbgemm_fp8")
    return _claim(inventory, None, usual_block=rows.FP8_CHANNEL.block)


def _claim(
    inventory: Inventory,
    experts: rows.Layout | None,
    usual_block: repack.Block = (None, None),
    usual_scale_fmt: str = "float",
) -> list[Weight]:
    config, settings = inventory.config, inventory.config.quantization
    settings.refuse("moe_quant_algo", refusals.because("NVFP4"), only="NVFP4")
    weight_of = settings.by_module(lambda own: _parse(own, config, usual_block, usual_scale_fmt))
    return [
        rows.weight(codes, scale, experts, settings)
        if experts and codes.dtype in (INT8, UINT8)
        else weight_of(codes.key.removesuffix(".weight"))(codes, scale)
        for codes, scale in _claim_pairs(inventory)
    ]


def _claim_pairs(inventory: Inventory) -> list[tuple[Tensor, Tensor]]:
    scales = inventory.claim_all("_scale_inv", ".weight_scale")
    pairs = [(inventory.claim(s.key.rpartition("_scale")[0], s), s) for s in scales]
    # DeepSeek's name for them, which other models give to a parameter of a norm or a router.
    for key in [key for key in inventory.unclaimed if key.endswith(".scale")]:
        codes = inventory.unclaimed.get(key.removesuffix("scale") + "weight")
        if codes is not None and codes.dtype.itemsize == 1:
            pairs.append((inventory.claim(codes.key, codes), inventory.claim(key, codes)))
    return pairs


def _parse(
    settings: Settings, config: Config, block: repack.Block, scale_fmt: str
) -> Callable[[Tensor, Tensor], Weight]:
    """What makes a weight of its codes and its scale."""
    fmt = settings.choice("fmt", _CODE_TYPES, None)
    exponents = settings.choice("scale_fmt", ("float", "ue8m0"), scale_fmt) == "ue8m0"
    scale_types = (*WIDE_FLOATS, E8M0, *([UINT8] if exponents else []))
    # Only GPTQModel writes these two, and its `weight_scale_inv` really is an inverse.
    method = settings.choice("weight_scale_method", ("tensor", "row", "block"), None)
    divides = bool(settings.choice("weight_scale_semantics", ("inverse",), method))
    read_scales = Tensor.read_reciprocals if divides else Tensor.read_scales
    if "weight_block_size" in settings or method == "block":
        block = settings.block("weight_block_size")
    elif method == "row":
        block = (1, None)
    # MiMo-V2 quantizes its fused q, k and v in parts, one for each tensor-parallel rank.
    is_mimo = config.model_text("model_type").startswith("mimo-v2")
    qkv_parts = config.model.size("num_key_value_heads") if is_mimo else 1

    def weight(codes: Tensor, scale: Tensor) -> Weight:
        codes.expect_dtype((E4M3, E5M2) if fmt is None else (_CODE_TYPES[fmt],), str(settings))
        layout = rows.Layout(codes.dtype, block, scale_types)
        if codes.key.endswith("qkv_proj.weight") and _restarts(codes, scale, block, qkv_parts):
            return _in_parts(codes, scale, layout, settings, read_scales, qkv_parts)
        return rows.weight(codes, scale, layout, settings, read_scales)

    return weight


def _restarts(codes: Tensor, scale: Tensor, block: repack.Block, count: int) -> bool:
    """Whether each of `count` equal runs of rows has blocks of its own."""
    if count == 1 or block[0] is None or len(codes.shape) != 2 or codes.shape[0] % count:
        return False
    return scale.shape[:1] == (count * block_count(codes.shape[0] // count, block[0]),)


def _in_parts(
    codes: Tensor,
    scale: Tensor,
    layout: rows.Layout,
    settings: Settings,
    read_scales: Callable[[Tensor], np.ndarray],
    count: int,
) -> Weight:
    """Scales are repeated, for the largest blocks that no part's edge cuts."""
    length = codes.shape[0] // count
    height, width = layout.block[0] or length, layout.block[1]
    finer = math.gcd(length, height)
    part, row = np.divmod(np.arange(0, codes.shape[0], finer), length)
    source = part * block_count(length, height) + row // height
    return rows.weight(
        codes,
        dataclasses.replace(scale, shape=(len(source), *scale.shape[1:])),
        dataclasses.replace(layout, block=(finer, width)),
        settings,
        lambda _: read_scales(scale)[source],
    )
