"""compressed-tensors: signed codes as [..., N, K], in bytes or packed along K."""

import dataclasses
from typing import Any

import numpy as np

from jaxgemm._base.dtypes import E4M3, FLOAT4, INT4, INT8, INT32, UINT8
from jaxgemm._checkpoint import repack
from jaxgemm._checkpoint.config import Settings
from jaxgemm._checkpoint.formats import parts, refusals, rows
from jaxgemm._checkpoint.tensors import INT64, WIDE_FLOATS, Tensor
from jaxgemm._checkpoint.weights import Inventory, Weight
from jaxgemm._quant.blocks import block_count
from jaxgemm._quant.storage import Storage

# The (type, num_bits) of the weights that each format may hold.
_INTEGERS = (("int", 4), ("int", 8))
_FORMATS = {
    "pack-quantized": _INTEGERS,
    "int-quantized": _INTEGERS,
    "float-quantized": (("float", 8),),
    "naive-quantized": (*_INTEGERS, ("float", 8)),
    "mxfp4-pack-quantized": (("float", 4),),
    "mxfp8-quantized": (("float", 8),),
}


@dataclasses.dataclass(frozen=True)
class Scheme:
    format: str
    is_float: bool
    bits: int
    symmetric: bool
    block: repack.Block  # along N and K
    act_order: bool
    settings: Settings = dataclasses.field(compare=False)


class Schemes:
    """The `config_groups`, and which of them a module belongs to."""

    def __init__(self, settings: Settings) -> None:
        settings.refuse(
            "transform_config", "Such weights need transformed activations, which jaxgemm lacks."
        )
        settings.section("sparsity_config").choice("format", ("dense",), None)
        self._settings = settings
        self._by_target: dict[str, Scheme] = {}
        for group in settings.sections("config_groups").values():
            if "weights" in group:
                targets = group.get("targets", "a list of strings", _is_list_of_strings)
                self._by_target |= dict.fromkeys(targets, _parse(group, settings))
        self._patterns = {
            settings.pattern(target.removeprefix("re:")): self._by_target[target]
            for target in sorted(self._by_target)
            if target.startswith("re:")
        }

    def of(self, module: str, scale: Tensor) -> Scheme:
        """In the writer's order: by name, by pattern in sorted order, then by class."""
        if module in self._by_target:
            return self._by_target[module]
        for pattern, scheme in self._patterns.items():
            if pattern.match(module):
                return scheme
        # A file does not record classes, so the name must tell. A wrong guess fails on the shapes.
        name = module.rpartition(".")[2]
        is_embedding = name in ("wte", "wpe") or ("embed" in name and name != "embed_out")
        likely_class = "Embedding" if is_embedding else "Linear"
        if likely_class in self._by_target:
            return self._by_target[likely_class]
        if len(schemes := set(self._by_target.values())) == 1:
            return schemes.pop()
        raise ValueError(
            f"{scale} belongs to a quantized weight, but no group of {self._settings} has "
            f"weights and a target that matches {module}."
        )


def _parse(group: Settings, settings: Settings) -> Scheme:
    refusals.check_labels(group.over(settings), "format", {"nvfp4-pack-quantized": "NVFP4"})
    format = group.over(settings).choice("format", _FORMATS)
    weights = group.section("weights")
    kinds = _FORMATS[format]
    kind = weights.choice("type", dict.fromkeys(kind for kind, _ in kinds), kinds[0][0])
    widths = [bits for other, bits in kinds if other == kind]
    if kind == "float":
        weights.choice("symmetric", (True,), True)
    actorder = weights.choice("actorder", ("group", "dynamic", "weight", "static", True, False), "")
    return Scheme(
        format=format,
        is_float=kind == "float",
        bits=weights.choice("num_bits", widths, widths[-1]),
        symmetric=weights.flag("symmetric", True),
        block=_block(weights),
        act_order=actorder in ("group", "dynamic", True),
        settings=weights,
    )


def _block(weights: Settings) -> repack.Block:
    implied = "group" if "group_size" in weights else "tensor"
    match weights.choice("strategy", ("tensor", "channel", "group", "block"), implied):
        case "tensor":
            return None, None
        case "channel":
            return 1, None
        case "group":
            return 1, weights.group_size()
    return weights.block("block_structure")


def _is_list_of_strings(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def claim_weights(inventory: Inventory) -> list[Weight]:
    schemes = Schemes(inventory.config.quantization)
    weights = []
    for scale in inventory.claim_all(".weight_scale"):
        module = scale.key.removesuffix(".weight_scale")
        own = _claim_parts(inventory, module, scale, schemes.of(module, scale))
        weights.append(Weight(f"{module}.weight", own.shape, own.codes, own.read))
    return weights


@dataclasses.dataclass(frozen=True)
class _Parts:
    scheme: Scheme
    shape: tuple[int, ...]
    grid: tuple[int, ...]  # the scale's shape
    codes: Tensor
    scale: Tensor
    zero_point: Tensor | None
    g_idx: Tensor | None

    def read(self) -> Storage:
        narrow, wide = (FLOAT4, E4M3) if self.scheme.is_float else (INT4, INT8)
        return rows.storage(
            self.codes,
            self.shape,
            rows.Layout(narrow if self.scheme.bits == 4 else wide, self.scheme.block),
            self.scale.read_scales().reshape(self.grid),
            self._read_zero_point(),
            order=self._read_order(),
            fields=self._fields,
        )

    def _fields(self, data: np.ndarray) -> np.ndarray:
        bits = self.scheme.bits
        if self.codes.dtype == INT32:
            return repack.offset_to_signed(repack.split_rows(data, bits), bits)
        if self.codes.dtype == INT8 and bits == 4:
            self._check_range(self.codes, data.view(INT8))
            return np.ascontiguousarray(data) & 15
        return repack.split_rows(data, bits)

    def _read_zero_point(self) -> np.ndarray | None:
        if self.zero_point is None:
            return None
        values = self.zero_point.read()
        if self.scheme.symmetric:  # early releases saved them all the same
            if values.astype(np.float32).any():
                raise ValueError(
                    f"{self.zero_point} is not all zeros, but {self.scheme.settings} has "
                    "symmetric true."
                )
            return None
        if values.dtype == INT8:
            self._check_range(self.zero_point, values)
            return values.reshape(self.grid)
        fields = repack.fields_along_rows(values, self.scheme.bits)[..., : self.grid[-2], :]
        return (fields - np.uint8(1 << self.scheme.bits - 1)).view(INT8)

    def _read_order(self) -> np.ndarray | None:
        if self.g_idx is None or (self.g_idx.read() == -1).any():  # -1 is "never filled in"
            return None
        return parts.read_order(self.g_idx, self.scheme.block[1], self.scheme.act_order)

    def _check_range(self, tensor: Tensor, values: np.ndarray) -> None:
        limit = 1 << self.scheme.bits - 1
        for value in (int(values.min()), int(values.max())):
            if not -limit <= value < limit:
                raise ValueError(
                    f"{tensor} holds {value}, but num_bits {self.scheme.bits} "
                    f"({self.scheme.settings}) allows {-limit} to {limit - 1}."
                )


def _claim_parts(inventory: Inventory, module: str, scale: Tensor, scheme: Scheme) -> _Parts:
    codes, shape = _claim_codes(inventory, module, scale, scheme)
    scale.expect_dtype(rows.EXPONENTS if scheme.format.startswith("mx") else WIDE_FLOATS)
    grid = parts.check_scale_shape(scale, shape, scheme.block, scheme.settings)

    if scheme.symmetric:
        zero_point = inventory.claim_if_present(f"{module}.weight_zero_point")
    else:
        zero_point = inventory.claim(f"{module}.weight_zero_point", codes)
        zero_point.expect_dtype((INT8, INT32))
        if zero_point.dtype == INT32:
            packed = (*grid[:-2], block_count(grid[-2], 32 // scheme.bits), grid[-1])
            zero_point.expect_shape(packed, f"a {list(grid)} scale at num_bits {scheme.bits}")
        else:
            parts.check_scale_shape(zero_point, shape, scheme.block, scheme.settings)

    g_idx = None
    if scheme.block[0] == 1 and len(shape) == 2:  # elsewhere it stays unclaimed, and is refused
        g_idx = inventory.claim_if_present(f"{module}.weight_g_idx")
    if g_idx is not None:
        parts.check_g_idx(g_idx, shape[-1])
    elif scheme.act_order and grid[-1] > 1:
        raise ValueError(
            f"{codes} needs {module}.weight_g_idx, as {scheme.settings} has actorder, but the "
            "checkpoint does not have it."
        )
    return _Parts(scheme, shape, grid, codes, scale, zero_point, g_idx)


def _claim_codes(
    inventory: Inventory, module: str, scale: Tensor, scheme: Scheme
) -> tuple[Tensor, tuple[int, ...]]:
    reason = f"{scheme.format} at num_bits {scheme.bits} ({scheme.settings})"
    is_packed = "pack" in scheme.format
    codes = inventory.claim(f"{module}.weight_packed" if is_packed else f"{module}.weight", scale)
    codes.expect_rank(2, or_more=True)
    if not is_packed:
        codes.expect_dtype((E4M3 if scheme.is_float else INT8,), reason)
        return codes, codes.shape
    if scheme.is_float:
        codes.expect_dtype((UINT8,), reason)
        return codes, (*codes.shape[:-1], 2 * codes.shape[-1])

    codes.expect_dtype((INT32,), reason)
    sizes = inventory.claim(f"{module}.weight_shape", codes)
    sizes.expect_dtype((INT64, INT32))
    sizes.expect_shape((len(codes.shape),), f"{codes.key} of shape {list(codes.shape)}")
    shape = tuple(sizes.read().tolist())
    codes.expect_shape(
        (*shape[:-1], block_count(shape[-1], 32 // scheme.bits)),
        f"a weight_shape of {list(shape)} in {reason}",
    )
    return codes, shape
