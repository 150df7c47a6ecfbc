"""What GPTQ and AWQ share: `qweight`, `qzeros` and `scales`, with unsigned codes as [K, N]."""

import dataclasses
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from jaxgemm._base.dtypes import INT4, INT8, INT32, UINT4, UINT8
from jaxgemm._checkpoint import repack
from jaxgemm._checkpoint.config import Settings
from jaxgemm._checkpoint.formats import parts
from jaxgemm._checkpoint.tensors import WIDE_FLOATS, Tensor
from jaxgemm._checkpoint.weights import Inventory, Weight
from jaxgemm._quant.blocks import block_count
from jaxgemm._quant.storage import Storage

# These keep [K, N] when unquantized, unlike a Linear.
_EMBEDDINGS = ("embed_in", "embed_tokens", "tok_embeddings", "word_embeddings", "wte")


@dataclasses.dataclass(frozen=True)
class Scheme:
    bits: int
    group_size: int | None
    symmetric: bool
    settings: Settings


S = TypeVar("S", bound=Scheme)


def claim_weights(
    inventory: Inventory,
    parse: Callable[[Settings], S],
    claim: Callable[[Inventory, Tensor, S], Weight],
) -> list[Weight]:
    def checked(settings: Settings) -> S:
        settings.choice("pack_dtype", ("int32", "torch.int32"), None)
        advice = "Save the model again in its quantizer's default format."
        settings.refuse("is_marlin_format", advice)
        settings.refuse("rotation", "Such weights need rotated activations, which jaxgemm lacks.")
        return parse(settings)

    return claim_each(inventory, inventory.config.quantization.by_module(checked), claim)


def claim_each(
    inventory: Inventory,
    scheme_of: Callable[[str], S],
    claim: Callable[[Inventory, Tensor, S], Weight],
) -> list[Weight]:
    weights = []
    for codes in inventory.claim_all(".qweight"):
        codes.expect_dtype((INT32,))
        codes.expect_rank(2)
        weights.append(claim(inventory, codes, scheme_of(module_of(codes))))
    return weights


def module_of(qweight: Tensor) -> str:
    return qweight.key.removesuffix(".qweight")


def claim_weight(
    inventory: Inventory,
    qweight: Tensor,
    scheme: Scheme,
    k: int,
    n: int,
    *,
    read_fields: Callable[[int, int], np.ndarray],
    read_zero_points: Callable[[Tensor], np.ndarray],
    read_order: Callable[[], np.ndarray | None] = lambda: None,
) -> Weight:
    module, bits = module_of(qweight), scheme.bits
    scales = inventory.claim(f"{module}.scales", qweight)
    qzeros = inventory.claim(f"{module}.qzeros", qweight)
    groups = block_count(k, scheme.group_size)
    reason = (
        f"a weight with {k} inputs and {n} outputs, at bits {bits} and group_size "
        f"{scheme.group_size or -1} ({scheme.settings}),"
    )
    scales.expect_dtype(WIDE_FLOATS)
    scales.expect_shape((groups, n), reason)
    qzeros.expect_dtype((INT32,))
    qzeros.expect_shape((groups, block_count(n, 32 // bits)), reason)
    outputs_first = not _inputs_come_first(inventory, module)

    def read() -> Storage:
        zero_point = np.ascontiguousarray(read_zero_points(qzeros)[:, :n])
        signed = scheme.symmetric and _is_centred(qzeros, zero_point, scheme)

        def read_codes(start: int, stop: int) -> np.ndarray:
            fields = read_fields(start, stop)
            return repack.offset_to_signed(fields, bits) if signed else fields

        order = read_order()
        codes = repack.codes_by_k(read_codes, k, n, bits)
        signed_type, unsigned_type = (INT4, UINT4) if bits == 4 else (INT8, UINT8)
        return repack.k_by_n_storage(
            codes,
            scales.read_scales(),
            None if signed else zero_point,
            code_type=signed_type if signed else unsigned_type,
            k=k,
            block=(scheme.group_size, 1),
            order=order,
            outputs_first=outputs_first,
        )

    return Weight(f"{module}.weight", (n, k) if outputs_first else (k, n), qweight, read)


def _is_centred(qzeros: Tensor, zero_point: np.ndarray, scheme: Scheme) -> bool:
    """For a config that says symmetric. Zero points that vary can only be meant to be used."""
    middle, least = 1 << scheme.bits - 1, zero_point.min()
    if least != zero_point.max():
        return False
    if least != middle:
        raise ValueError(
            f"{qzeros} gives every group the zero point {least}, but {scheme.settings} says that "
            f"the weights are symmetric, which means {middle}. Correct checkpoint_format there "
            '("gptq" and "gptq_v2" differ by one), or set sym to false if these are meant.'
        )
    return True


def _inputs_come_first(inventory: Inventory, module: str) -> bool:
    return module.rpartition(".")[2] in _EMBEDDINGS or parts.is_conv1d(inventory.config, module)
