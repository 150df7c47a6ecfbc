"""Moves codes from a file's layout to the kernels', a chunk at a time.

A "field" is one code's bits in a uint8. The kernels' layout is [..., K, N], with 4-bit codes packed
along K.
"""

import math
from collections.abc import Callable

import numpy as np

from jaxgemm._base.dtypes import PACKED_TYPES, UINT8
from jaxgemm._checkpoint import tensors
from jaxgemm._checkpoint.tensors import Tensor
from jaxgemm._quant import packing
from jaxgemm._quant.storage import Storage

Block = tuple[int | None, int | None]

_CACHE_LINE = 64


def split_rows(data: np.ndarray, bits: int) -> np.ndarray:
    """The fields of a matrix of bytes, whose low halves become the even rows."""
    data = np.ascontiguousarray(data)
    return data if bits == 8 else np.stack([data & 15, data >> 4], 1).reshape(-1, data.shape[1])


def fields_along_rows(words: np.ndarray, bits: int) -> np.ndarray:
    """[..., R, C] words of 32 bits to [..., R * 32 / bits, C] fields, lowest first."""
    *leading, _, columns = words.shape
    data = words.view(UINT8).reshape(-1, columns, 4).swapaxes(1, 2).reshape(-1, columns)
    return split_rows(data, bits).reshape(*leading, -1, columns)


def fields_along_columns(words: np.ndarray, bits: int) -> np.ndarray:
    """[R, C] words to [R, C * 32 / bits] fields, lowest first."""
    data = words.view(UINT8)
    return data if bits == 8 else np.stack([data & 15, data >> 4], -1).reshape(len(data), -1)


def offset_to_signed(fields: np.ndarray, bits: int) -> np.ndarray:
    """Fields that hold q + 2^(bits-1) to the two's complement of q."""
    return fields ^ np.uint8(1 << bits - 1)


def codes_by_k(read: Callable[[int, int], np.ndarray], k: int, n: int, bits: int) -> np.ndarray:
    """`read(start, stop)` gives those rows of the [K, N] fields, from a multiple of 16."""
    codes = np.empty((_stored_rows(k, bits), n), UINT8)
    step = packing.RUN * _per_chunk(packing.RUN * n)
    for start in range(0, k, step):
        stop = min(start + step, k)
        rows = slice(_stored_rows(start, bits), _stored_rows(stop, bits))
        codes[rows] = _pack(read(start, stop)[: stop - start, :n], bits)
    return codes


def codes_by_n(
    tensor: Tensor, shape: tuple[int, ...], bits: int, decode: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """For a file's [..., N, K]. `decode` takes bytes, a column for each n, to [K, n] fields."""
    *leading, n, k = shape
    matrices = math.prod(leading)
    width = tensor.size // (matrices * n)
    codes = np.empty((matrices, _stored_rows(k, bits), n), UINT8)
    step = _per_chunk(k)
    for matrix in range(matrices):
        for start in range(0, n, step):
            stop = min(start + step, n)
            data = tensor.read_rows(matrix * n + start, matrix * n + stop, width).view(UINT8)
            # Rows a power of two apart share cache sets, and would transpose several times slower.
            data = np.pad(data, ((0, 0), (0, _CACHE_LINE)))[:, :-_CACHE_LINE]
            codes[matrix, :, start:stop] = _pack(decode(data.T)[:k], bits)
    return codes.reshape(*leading, -1, n)


def _reorder_rows(codes: np.ndarray, order: np.ndarray, bits: int) -> None:
    """In place, so that the weight is never held twice."""
    step = _per_chunk(len(order))
    for start in range(0, codes.shape[-1], step):
        columns = codes[:, start : start + step]
        fields = columns if bits == 8 else packing.unpack(columns, 0, len(order))
        columns[...] = _pack(fields.take(order, axis=0), bits)


def transposed(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array.swapaxes(-1, -2))


def k_by_n_storage(
    codes: np.ndarray,
    scale: np.ndarray,
    zero_point: np.ndarray | None = None,
    *,
    code_type: np.dtype,
    k: int,
    block: Block,
    order: np.ndarray | None = None,
    outputs_first: bool = True,
) -> Storage:
    """Every argument is in the kernels' layout. It stands for [..., N, K] if `outputs_first`.

    The rows of `codes` are put into `order` here.
    """
    *leading, _, n = codes.shape
    k_axis, packed = len(leading), code_type in PACKED_TYPES
    if order is not None:
        _reorder_rows(codes, order, 4 if packed else 8)
    matrix_axes = (k_axis + 1, k_axis) if outputs_first else (k_axis, k_axis + 1)
    return Storage(
        codes=codes if packed else codes.view(code_type),
        scale=scale,
        zero_point=zero_point,
        code_type=code_type,
        shape=(*leading, k, n),
        block=(1,) * k_axis + block,
        packed_axis=k_axis if packed else None,
        axes=(*range(k_axis), *matrix_axes),
        dtype=scale.dtype,
        order=order,
        order_axis=None if order is None else k_axis,
    )


def _per_chunk(elements_each: int) -> int:
    return max(1, tensors.CHUNK // elements_each)


def _stored_rows(k: int, bits: int) -> int:
    return k if bits == 8 else packing.packed_length(k)


def _pack(fields: np.ndarray, bits: int) -> np.ndarray:
    return fields if bits == 8 else packing.pack(fields, 0)
