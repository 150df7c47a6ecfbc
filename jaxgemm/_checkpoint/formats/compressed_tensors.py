"""compressed-tensors: signed codes as [..., N, K], in bytes or packed along K."""

import dataclasses

import numpy as np

from jaxgemm._base.dtypes import FLOAT4, INT4
from jaxgemm._checkpoint import act_order, repack
from jaxgemm._checkpoint.formats import scales
from jaxgemm._checkpoint.formats.compressed_tensors_schemes import Scheme, Schemes
from jaxgemm._checkpoint.inventory import Inventory, Weight
from jaxgemm._checkpoint.tensors import E4M3, E8M0, I8, I32, I64, U8, WIDE_FLOATS, Tensor
from jaxgemm._quant.blocks import block_count
from jaxgemm._quant.storage import Storage


def claim_weights(inventory: Inventory) -> list[Weight]:
    schemes = Schemes(inventory.config.quantization)
    weights = []
    for scale in inventory.claim_all(".weight_scale"):
        module = scale.key.removesuffix(".weight_scale")
        parts = _claim_parts(inventory, module, scale, schemes.of(module, scale))
        weights.append(Weight(f"{module}.weight", parts.shape, parts.codes, parts.read))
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
        bits, (block_n, block_k) = self.scheme.bits, self.scheme.block
        scale, zero_point = self.scale.read_scales().reshape(self.grid), self._read_zero_point()
        is_grouped = block_n == 1 and block_k is not None
        if bits == 8 and self.codes.dtype != I32 and not is_grouped:
            return repack.byte_storage(self.codes, scale, zero_point, self.scheme.block)

        scale = repack.transposed(scale)
        zero_point = None if zero_point is None else repack.transposed(zero_point)
        order = self._read_order()
        codes = repack.codes_by_n(self.codes, self.shape, bits, self._fields)
        if order is not None:
            repack.reorder_rows(codes, order, bits)
        narrow, wide = (FLOAT4, E4M3) if self.scheme.is_float else (INT4, I8)
        return repack.k_by_n_storage(
            codes,
            scale,
            zero_point,
            code_type=narrow if bits == 4 else wide,
            k=self.shape[-1],
            block=(block_k, block_n),
            order=order,
        )

    def _fields(self, data: np.ndarray) -> np.ndarray:
        bits = self.scheme.bits
        if self.codes.dtype == I32:
            return repack.offset_to_signed(repack.split_rows(data, bits), bits)
        if self.codes.dtype == I8 and bits == 4:
            self._check_range(self.codes, data.view(I8))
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
        if values.dtype == I8:
            self._check_range(self.zero_point, values)
            return values.reshape(self.grid)
        fields = repack.fields_along_rows(values, self.scheme.bits)[..., : self.grid[-2], :]
        return (fields - np.uint8(1 << self.scheme.bits - 1)).view(I8)

    def _read_order(self) -> np.ndarray | None:
        if self.g_idx is None or (self.g_idx.read() == -1).any():  # -1 is "never filled in"
            return None
        return act_order.read_order(self.g_idx, self.scheme.block[1], self.scheme.act_order)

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
    scale.expect_dtype((U8, E8M0) if scheme.format.startswith("mx") else WIDE_FLOATS)
    grid = scales.check_shape(scale, shape, scheme.block, scheme.settings)

    if scheme.symmetric:
        zero_point = inventory.claim_if_present(f"{module}.weight_zero_point")
    else:
        zero_point = inventory.claim(f"{module}.weight_zero_point", codes)
        zero_point.expect_dtype((I8, I32))
        if zero_point.dtype == I32:
            packed = (*grid[:-2], block_count(grid[-2], 32 // scheme.bits), grid[-1])
            zero_point.expect_shape(packed, f"a {list(grid)} scale at num_bits {scheme.bits}")
        else:
            scales.check_shape(zero_point, shape, scheme.block, scheme.settings)

    g_idx = None
    if scheme.block[0] == 1 and len(shape) == 2:  # elsewhere it stays unclaimed, and is refused
        g_idx = inventory.claim_if_present(f"{module}.weight_g_idx")
    if g_idx is not None:
        act_order.check_header(g_idx, shape[-1])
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
        codes.expect_dtype((E4M3 if scheme.is_float else I8,), reason)
        return codes, codes.shape
    if scheme.is_float:
        codes.expect_dtype((U8,), reason)
        return codes, (*codes.shape[:-1], 2 * codes.shape[-1])

    codes.expect_dtype((I32,), reason)
    sizes = inventory.claim(f"{module}.weight_shape", codes)
    sizes.expect_dtype((I64, I32))
    sizes.expect_shape((len(codes.shape),), f"{codes.key} of shape {list(codes.shape)}")
    shape = tuple(sizes.read().tolist())
    codes.expect_shape(
        (*shape[:-1], block_count(shape[-1], 32 // scheme.bits)),
        f"a weight_shape of {list(shape)} in {reason}",
    )
    return codes, shape
