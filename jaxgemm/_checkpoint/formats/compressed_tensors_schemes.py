"""The `config_groups` of compressed-tensors, and which of them a module belongs to."""

import dataclasses
from typing import Any

from jaxgemm._checkpoint import repack
from jaxgemm._checkpoint.config import Settings
from jaxgemm._checkpoint.tensors import Tensor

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
