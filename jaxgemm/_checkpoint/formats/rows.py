"""The layout that most formats share: codes as [..., N, K], and a scale for each block.

Narrow codes are packed along K, the first in the lowest bits.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from jaxgemm._base.dtypes import E4M3, E8M0, FLOAT4, INT8, PACKED_TYPES, UINT8
from jaxgemm._checkpoint import repack
from jaxgemm._checkpoint.config import Settings
from jaxgemm._checkpoint.formats import parts
from jaxgemm._checkpoint.tensors import WIDE_FLOATS, Tensor
from jaxgemm._checkpoint.weights import Inventory, Weight
from jaxgemm._quant.storage import Storage

EXPONENTS = (UINT8, E8M0)


@dataclasses.dataclass(frozen=True)
class Layout:
    code_type: np.dtype
    block: repack.Block  # along N and K
    scale_types: tuple[np.dtype, ...] = WIDE_FLOATS
    offset: bool = False  # whether a field holds q + 2^(bits-1), and not two's complement

    @property
    def bits(self) -> int:
        return 4 if self.code_type in PACKED_TYPES else 8

    def fields(self, data: np.ndarray) -> np.ndarray:
        fields = repack.split_rows(data, self.bits)
        return repack.offset_to_signed(fields, self.bits) if self.offset else fields


FP8_TENSOR = Layout(E4M3, (None, None))
FP8_CHANNEL = Layout(E4M3, (1, None))
INT8_CHANNEL = Layout(INT8, (1, None))
MXFP8 = Layout(E4M3, (1, 32), EXPONENTS)
MXFP4 = Layout(FLOAT4, (1, 32), EXPONENTS)


def claim_pairs(inventory: Inventory) -> list[tuple[str, Tensor, Tensor]]:
    """Each module that has a scale under one of the usual names, its codes, and that scale."""
    pairs = []
    for scale in inventory.claim_all(".weight_scale", ".weight_scale_inv", "_weight_scale"):
        module = scale.key.rpartition("weight_scale")[0][:-1]
        if scale.key.endswith("_weight_scale"):  # fused experts, which are no module of their own
            codes = inventory.claim(module, scale)
            if scale.size != 1:
                raise ValueError(
                    f"{scale} has shape {list(scale.shape)}, but fused experts are read only with "
                    "one scale: the file does not say which of their axes is the input."
                )
        else:
            packed = inventory.claim_if_present(f"{module}.weight_packed")
            codes = packed or inventory.claim(f"{module}.weight", scale)
        pairs.append((module, codes, scale))
    return pairs


def weight(
    codes: Tensor,
    scale: Tensor,
    layout: Layout,
    settings: Settings,
    read_scales: Callable[[Tensor], np.ndarray] = Tensor.read_scales,
) -> Weight:
    codes.expect_dtype((layout.code_type,) if layout.bits == 8 else (UINT8, INT8), str(settings))
    codes.expect_rank(2, or_more=True)
    scale.expect_dtype(layout.scale_types)
    shape = (*codes.shape[:-1], codes.shape[-1] * 8 // layout.bits)
    is_shared = layout.block == (None, None) and scale.size == 1  # by all experts, if it has any
    if is_shared:
        grid = (*shape[:-2], 1, 1)
    else:
        grid = parts.check_scale_shape(scale, shape, layout.block, settings)

    def read() -> Storage:
        values = read_scales(scale)
        values = np.full(grid, values.ravel()) if is_shared else values.reshape(grid)
        return storage(codes, shape, layout, values)

    return Weight(codes.key.removesuffix("_packed"), shape, codes, read)


def storage(
    codes: Tensor,
    shape: tuple[int, ...],
    layout: Layout,
    scale: np.ndarray,
    zero_point: np.ndarray | None = None,
    *,
    order: np.ndarray | None = None,
    fields: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Storage:
    """The scale and the zero point have the file's axes. `fields` replaces the layout's."""
    block_n, block_k = layout.block
    is_grouped = block_n == 1 and block_k is not None
    if codes.dtype == layout.code_type and not is_grouped and order is None:
        block = (1,) * (len(shape) - 2) + layout.block
        return Storage.as_given(codes.read(), scale, zero_point, block, scale.dtype)
    return repack.k_by_n_storage(
        repack.codes_by_n(codes, shape, layout.bits, fields or layout.fields),
        repack.transposed(scale),
        None if zero_point is None else repack.transposed(zero_point),
        code_type=layout.code_type,
        k=shape[-1],
        block=(block_k, block_n),
        order=order,
    )
