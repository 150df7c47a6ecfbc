"""AMD's Quark: floats and int8 as [N, K], and 4-bit integers in AWQ's words, under other names."""

import dataclasses
import fnmatch
from typing import Any

import numpy as np

from jaxgemm._base.dtypes import E4M3, E5M2, E8M0, FLOAT4, INT4, INT8, INT32, UINT4
from jaxgemm._checkpoint import repack
from jaxgemm._checkpoint.config import Config, Settings
from jaxgemm._checkpoint.formats import awq, refusals, rows
from jaxgemm._checkpoint.tensors import WIDE_FLOATS, Tensor
from jaxgemm._checkpoint.weights import Inventory, Weight
from jaxgemm._quant.blocks import block_count
from jaxgemm._quant.storage import Storage

_FP8_SCHEMES = ("per_tensor", "per_channel", "per_block")
# The type of the codes, and the schemes that are read with it.
_TYPES = {
    "fp8_e4m3": (E4M3, _FP8_SCHEMES),
    "fp8_e5m2": (E5M2, _FP8_SCHEMES),
    "fp4": (FLOAT4, ("per_group",)),
    "int8": (INT8, ("per_tensor", "per_channel")),
    "int4": (INT4, ("per_group",)),
    "uint4": (UINT4, ("per_group",)),
}


@dataclasses.dataclass(frozen=True)
class _Scheme:
    layout: rows.Layout
    symmetric: bool
    interleaved: bool
    settings: Settings

    @property
    def has_zero_point(self) -> bool:
        code_type = self.layout.code_type
        return code_type == UINT4 or (code_type in (INT4, INT8) and not self.symmetric)


def claim_weights(inventory: Inventory) -> list[Weight]:
    config, settings = inventory.config, inventory.config.quantization
    refusals.check_models(config, refusals.FUSED_EXPERTS, "Quark")
    settings.section("export").choice("weight_format", ("real_quantized",), None)
    settings.get("algo_config", "a list without rotations", _has_no_rotation, None)
    by_class = settings.sections("layer_type_quant_config")
    if by_class.keys() - {"Linear"}:
        settings.refuse("layer_type_quant_config", "Only Linear is read: a file names no classes.")
    usual = _parse(by_class.get("Linear", settings.section("global_quant_config")), config)
    layers = settings.sections("layer_quant_config")
    by_name = {name: _parse(own, config) for name, own in layers.items()}
    patterns = [name for name in by_name if set(name) & set("*?[")]

    weights = []
    for module, codes, scale in rows.claim_pairs(inventory):
        matching = (name for name in patterns if fnmatch.fnmatchcase(module, name))
        scheme = by_name.get(module if module in by_name else next(matching, ""), usual)
        if scheme is None:
            raise ValueError(f"{codes} has a scale, but {settings} does not quantize it.")
        codes.expect_rank(2)
        claim = _claim_words if scheme.layout.code_type in (INT4, UINT4) else _claim_rows
        weights.append(claim(inventory, codes, scale, scheme))
    return weights


def _has_no_rotation(algorithms: Any) -> bool:
    return isinstance(algorithms, list) and not any(
        isinstance(each, dict) and each.get("name") in ("rotation", "quarot") for each in algorithms
    )


def _parse(layer: Settings, config: Config) -> _Scheme | None:
    if "weight" not in layer:
        return None
    one_stage = "one stage of quantization (NVFP4 has two, and is not loaded)"
    layer.get("weight", one_stage, lambda weight: not isinstance(weight, list))
    layer.refuse("bias", "Quantized biases are not loaded. Quantize the weights alone.")
    weight = layer.section("weight")
    code_type, schemes = _TYPES[weight.choice("dtype", _TYPES)]
    block: repack.Block = (None, None)
    match weight.choice("qscheme", schemes):
        case "per_channel":
            weight.choice("ch_axis", (0,))
            block = 1, None
        case "per_group":
            weight.choice("ch_axis", (-1, 1))
            block = 1, weight.group_size()
        case "per_block":
            block = weight.block("block_size")
    weight.choice("zero_point_type", ("int32",), None)
    exponents = weight.choice("scale_format", ("e8m0", "float32"), None) == "e8m0"
    scale_types = rows.EXPONENTS if exponents else (*WIDE_FLOATS, E8M0)
    packing = config.quantization.section("export").choice("pack_method", ("reorder", "order"), "")
    layout = rows.Layout(code_type, block, scale_types)
    return _Scheme(layout, weight.flag("symmetric", True), packing != "order", weight)


def _claim_zero_point(inventory: Inventory, codes: Tensor, scheme: _Scheme) -> Tensor | None:
    key = f"{codes.key}_zero_point"
    return inventory.claim(key, codes) if scheme.has_zero_point else inventory.claim_if_present(key)


def _kept(tensor: Tensor, values: np.ndarray, scheme: _Scheme) -> np.ndarray | None:
    """Symmetric weights are saved with zero points all the same."""
    if scheme.has_zero_point:
        return values
    if values.astype(np.float32).any():
        raise ValueError(f"{tensor} is not all zeros, but {scheme.settings} is symmetric.")
    return None


def _claim_rows(inventory: Inventory, codes: Tensor, scale: Tensor, scheme: _Scheme) -> Weight:
    weight = rows.weight(codes, scale, scheme.layout, scheme.settings)
    zeros = _claim_zero_point(inventory, codes, scheme)
    if zeros is None:
        return weight
    zeros.expect_shape(scale.shape, scale.key)
    zeros.expect_dtype((INT8, INT32))

    def read() -> Storage:
        values, storage = _kept(zeros, zeros.read(), scheme), weight.read()
        zero_point = None if values is None else values.reshape(storage.scale.shape)
        return dataclasses.replace(storage, zero_point=zero_point)

    return dataclasses.replace(weight, read=read)


def _claim_words(inventory: Inventory, codes: Tensor, scale: Tensor, scheme: _Scheme) -> Weight:
    (k, words), (_, group_size) = codes.shape, scheme.layout.block
    n, groups, code_type = 8 * words, block_count(k, group_size), scheme.layout.code_type
    reason = f"a weight with {k} inputs and {n} outputs ({scheme.settings})"
    codes.expect_dtype((INT32,), str(scheme.settings))
    scale.expect_dtype(WIDE_FLOATS)
    scale.expect_shape((groups, n), reason)
    if zeros := _claim_zero_point(inventory, codes, scheme):
        zeros.expect_dtype((INT32,))
        zeros.expect_shape((groups, words), reason)

    def fields(data: np.ndarray) -> np.ndarray:
        return awq.fields(data) if scheme.interleaved else repack.fields_along_columns(data, 4)

    def read() -> Storage:
        zero_point = None if zeros is None else _kept(zeros, fields(zeros.read()), scheme)
        if zero_point is not None and code_type == INT4:
            zero_point = (zero_point << 4).view(INT8) >> 4
        return repack.k_by_n_storage(
            repack.codes_by_k(
                lambda start, stop: fields(codes.read_rows(start, stop, words)), k, n, 4
            ),
            scale.read_scales(),
            zero_point,
            code_type=code_type,
            k=k,
            block=(group_size, 1),
        )

    return Weight(codes.key, (n, k), codes, read)
