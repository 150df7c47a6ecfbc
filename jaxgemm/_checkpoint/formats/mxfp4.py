"""MXFP4 as gpt-oss has it: [..., N, K / 32, 16] bytes of codes, and an exponent for each block."""

from jaxgemm._base.dtypes import E8M0, FLOAT4, UINT8
from jaxgemm._checkpoint import repack
from jaxgemm._checkpoint.tensors import Tensor
from jaxgemm._checkpoint.weights import Inventory, Weight
from jaxgemm._quant.storage import Storage

BLOCK = 32


def claim_weights(inventory: Inventory) -> list[Weight]:
    # Unquantized, transformers keeps experts as [E, K, N], and OpenAI's own code as [E, N, K].
    found = inventory.claim_all("_blocks")
    weights = [_claim_weight(inventory, blocks, outputs_first=False) for blocks in found]
    return weights + claim_original_weights(inventory)


def claim_original_weights(inventory: Inventory) -> list[Weight]:
    found = inventory.claim_all("_weight.blocks", ".weight.blocks")
    return [_claim_weight(inventory, blocks, outputs_first=True) for blocks in found]


def _claim_weight(inventory: Inventory, blocks: Tensor, outputs_first: bool) -> Weight:
    stem = blocks.key.removesuffix("blocks")
    exponents = inventory.claim(f"{stem}scales", blocks)
    blocks.expect_dtype((UINT8,))
    blocks.expect_rank(3, or_more=True)
    blocks.expect_shape((*blocks.shape[:-1], BLOCK // 2), f"a block of {BLOCK} 4-bit codes")
    exponents.expect_dtype((UINT8, E8M0))
    exponents.expect_shape(blocks.shape[:-1], f"{blocks.key} of shape {list(blocks.shape)}")
    *leading, n, count = exponents.shape
    k = count * BLOCK

    def read() -> Storage:
        scale = repack.transposed(exponents.read_scales())
        codes = repack.codes_by_n(
            blocks, (*leading, n, k), 4, lambda data: repack.split_rows(data, 4)
        )
        return repack.k_by_n_storage(
            codes,
            scale,
            code_type=FLOAT4,
            k=k,
            block=(BLOCK, 1),
            outputs_first=outputs_first,
        )

    return Weight(stem[:-1], (*leading, n, k) if outputs_first else (*leading, k, n), blocks, read)
