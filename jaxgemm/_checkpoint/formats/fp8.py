"""fp8 weights as [..., N, K], with a scale for each block, each row or the whole matrix."""

from collections.abc import Callable

from jaxgemm._base.dtypes import E4M3, E5M2, E8M0, UINT8
from jaxgemm._checkpoint import repack
from jaxgemm._checkpoint.config import Settings
from jaxgemm._checkpoint.formats import parts
from jaxgemm._checkpoint.tensors import WIDE_FLOATS, Tensor
from jaxgemm._checkpoint.weights import Inventory, Weight
from jaxgemm._quant.storage import Storage

_CODE_TYPES = {
    **dict.fromkeys(("e4m3", "e4m3fn", "float8_e4m3fn"), E4M3),
    **dict.fromkeys(("e5m2", "float8_e5m2"), E5M2),
}


def claim_weights(inventory: Inventory) -> list[Weight]:
    weight_of = inventory.config.quantization.by_module(_parse)
    weights = []
    for scale in inventory.claim_all("_scale_inv", ".weight_scale"):
        codes = inventory.claim(scale.key.rpartition("_scale")[0], scale)
        weights.append(weight_of(codes.key.removesuffix(".weight"))(codes, scale))
    return weights


def _parse(settings: Settings) -> Callable[[Tensor, Tensor], Weight]:
    """What makes a weight of its codes and its scale."""
    fmt = settings.choice("fmt", _CODE_TYPES, None)
    exponents = settings.choice("scale_fmt", ("float", "ue8m0"), None) == "ue8m0"
    # Only GPTQModel writes these two, and its `weight_scale_inv` really is an inverse.
    method = settings.choice("weight_scale_method", ("tensor", "row", "block"), None)
    divides = bool(settings.choice("weight_scale_semantics", ("inverse",), method))
    if "weight_block_size" in settings or method == "block":
        block: repack.Block = settings.block("weight_block_size")
    else:
        block = (1, None) if method == "row" else (None, None)

    def weight(codes: Tensor, scale: Tensor) -> Weight:
        codes.expect_dtype((E4M3, E5M2) if fmt is None else (_CODE_TYPES[fmt],), str(settings))
        codes.expect_rank(2, or_more=True)
        scale.expect_dtype((*WIDE_FLOATS, E8M0, *([UINT8] if exponents else [])))
        grid = parts.check_scale_shape(scale, codes.shape, block, settings)

        def read() -> Storage:
            values = scale.read_reciprocals() if divides else scale.read_scales()
            return repack.byte_storage(codes, values.reshape(grid), None, block)

        return Weight(codes.key, codes.shape, codes, read)

    return weight
