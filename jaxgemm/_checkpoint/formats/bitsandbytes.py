"""bitsandbytes' LLM.int8: int8 codes as [N, K], and each row's largest magnitude in `SCB`."""

import dataclasses

import numpy as np

from jaxgemm._base.dtypes import FLOAT32
from jaxgemm._checkpoint.formats import parts, refusals, rows
from jaxgemm._checkpoint.tensors import Tensor
from jaxgemm._checkpoint.weights import Inventory, Weight
from jaxgemm._quant.storage import Storage


def claim_weights(inventory: Inventory) -> list[Weight]:
    settings = inventory.config.quantization
    settings.refuse("load_in_4bit", refusals.because("bitsandbytes' NF4 or FP4"))
    settings.choice("load_in_8bit", (True,))
    return [_claim_weight(inventory, maxima) for maxima in inventory.claim_all(".SCB")]


def _claim_weight(inventory: Inventory, maxima: Tensor) -> Weight:
    module, settings = maxima.key.removesuffix(".SCB"), inventory.config.quantization
    codes = inventory.claim(f"{module}.weight", maxima)
    codes.expect_rank(2)
    tiling = inventory.claim_if_present(f"{module}.weight_format")
    weight = rows.weight(codes, maxima, rows.INT8_CHANNEL, settings, _read_steps)
    step = -1 if parts.is_conv1d(inventory.config, module) else 1

    def read() -> Storage:
        if tiling is not None and tiling.read().any():
            raise ValueError(
                f"{tiling} is not 0, so the codes are in one GPU's tiles, and not in rows. Save "
                "the model again with a newer bitsandbytes."
            )
        storage = weight.read()
        return dataclasses.replace(storage, axes=storage.axes[::step])

    return Weight(weight.key, weight.shape[::step], codes, read)


def _read_steps(maxima: Tensor) -> np.ndarray:
    return maxima.read_scales().astype(FLOAT32) / np.float32(127)
