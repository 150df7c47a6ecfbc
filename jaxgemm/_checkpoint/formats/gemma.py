"""Gemma's own format: integers of 2, 4 or 8 bits as [N, K]. The narrow ones are offset."""

import numpy as np

from jaxgemm._base.dtypes import INT4, INT8, UINT8
from jaxgemm._checkpoint.config import Settings
from jaxgemm._checkpoint.formats import parts, rows
from jaxgemm._checkpoint.tensors import WIDE_FLOATS, Tensor
from jaxgemm._checkpoint.weights import Inventory, Weight
from jaxgemm._quant.storage import Storage

_CODES_OF_SCALE = {"weight_scale": "weight", "embedding_scale": "embedding_quantized"}


def claim_weights(inventory: Inventory) -> list[Weight]:
    settings = inventory.config.quantization
    usual = settings.choice("num_bits", (2, 4, 8), 4)
    overrides = [
        (settings.pattern(name), own.choice("num_bits", (2, 4, 8), usual))
        for name, own in settings.sections("module_quant_configs").items()
    ]
    weights = []
    for scale in inventory.claim_all(*(f".{name}" for name in _CODES_OF_SCALE)):
        module, _, name = scale.key.rpartition(".")
        codes = inventory.claim(f"{module}.{_CODES_OF_SCALE[name]}", scale)
        # As in transformers: the match that starts first, and of those the first listed.
        found = [(m.start(), bits) for p, bits in overrides if (m := p.search(module))]
        _, bits = min(found, key=lambda match: match[0], default=(0, usual))
        weights.append(_weight(f"{module}.weight", codes, scale, bits, settings))
    return weights


def _weight(key: str, codes: Tensor, scale: Tensor, bits: int, settings: Settings) -> Weight:
    codes.expect_dtype((INT8 if bits == 8 else UINT8,), f"num_bits {bits} ({settings})")
    codes.expect_rank(2)
    scale.expect_dtype(WIDE_FLOATS)
    scale.expect_rank(2)
    shape, groups = (codes.shape[0], codes.shape[1] * 8 // bits), scale.shape[1]
    # An embedding's groups are equal, and only its scale tells how many there are.
    block = (1, shape[1] // groups if groups > 1 and shape[1] % groups == 0 else None)
    parts.check_scale_shape(scale, shape, block, settings)
    layout = rows.Layout(INT8 if bits == 8 else INT4, block, offset=bits == 4)

    def read() -> Storage:
        fields = _widened if bits == 2 else None
        return rows.storage(codes, shape, layout, scale.read_scales(), fields=fields)

    return Weight(key, shape, codes, read)


def _widened(data: np.ndarray) -> np.ndarray:
    """Four codes to a byte, as the fields of int4."""
    quarters = np.stack([data >> shift & 3 for shift in (0, 2, 4, 6)], 1)
    return (quarters.reshape(-1, data.shape[1]) + 14) & 15
