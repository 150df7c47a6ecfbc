"""The tensors of a safetensors file, read a range at a time.

The library checks the header. It does not read the data: it cannot give fp8 to NumPy, and the pages
of a mapped file would count as this process's memory.
"""

import dataclasses
import math
from collections.abc import Collection
from pathlib import Path

import numpy as np

from jaxgemm._base.dtypes import BFLOAT16, E4M3, E5M2, E8M0, FLOAT16, FLOAT32, UINT8
from jaxgemm._checkpoint.folder import refuse_lfs_pointer

WIDE_FLOATS = (FLOAT16, BFLOAT16, FLOAT32)
INT64 = np.dtype(np.int64)

_DTYPES = {
    "BOOL": np.dtype(bool),
    "BF16": BFLOAT16,
    "C64": np.dtype(np.complex64),
    "F8_E4M3": E4M3,
    "F8_E5M2": E5M2,
    "F8_E8M0": E8M0,
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}

# Elements converted at a time: few enough to stay in the cache, and to be small beside a weight.
CHUNK = 1 << 19


@dataclasses.dataclass(frozen=True)
class Tensor:
    file: Path
    key: str
    dtype: np.dtype
    shape: tuple[int, ...]
    offset: int

    def __str__(self) -> str:
        return f"{self.file}: {self.key}"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def expect_dtype(self, dtypes: Collection[np.dtype], reason: str = "the format") -> None:
        if self.dtype not in dtypes:
            names = " or ".join(dtype.name for dtype in dtypes)
            raise ValueError(f"{self} is {self.dtype.name}, but {reason} needs {names}.")

    def expect_shape(self, shape: tuple[int, ...], reason: str) -> None:
        if self.shape != shape:
            raise ValueError(
                f"{self} has shape {list(self.shape)}, but {reason} needs {list(shape)}."
            )

    def expect_rank(self, least: int, *, or_more: bool = False) -> None:
        if len(self.shape) < least or (len(self.shape) > least and not or_more) or not self.size:
            raise ValueError(
                f"{self} has shape {list(self.shape)}, but the format needs {least} "
                f"{'or more ' * or_more}axes, none of them empty."
            )

    def read(self) -> np.ndarray:
        return self.read_range(0, self.size).reshape(self.shape)

    def read_scales(self) -> np.ndarray:
        """Bytes are exponents, as e8m0."""
        values = self.read().view(E8M0 if self.dtype == UINT8 else self.dtype)
        with np.errstate(invalid="ignore"):
            self._expect_all(np.isfinite(values), values, "a scale must be finite")
        return values

    def read_reciprocals(self) -> np.ndarray:
        """Of scales that divide a weight, in f32."""
        values = self.read_scales().astype(FLOAT32)
        # XLA flushes subnormal numbers to zero.
        tiny, sizes = np.finfo(np.float32).tiny, np.abs(values)
        rule = "it divides a weight, and its reciprocal must be neither infinite nor zero in f32"
        self._expect_all((sizes >= tiny) & (sizes <= 1 / tiny), values, rule)
        return np.asarray(1 / values)

    def _expect_all(self, is_good: np.ndarray, values: np.ndarray, rule: str) -> None:
        if not is_good.all():
            index = np.unravel_index(is_good.argmin(), self.shape)
            raise ValueError(
                f"{self} holds {float(values[index]):g} at {list(map(int, index))}, but {rule}. "
                "The file is damaged, or its quantization failed."
            )

    def read_rows(self, start: int, stop: int, width: int) -> np.ndarray:
        """Rows of the tensor seen as a matrix of this width. `stop` may be past the last."""
        return self.read_range(start * width, stop * width).reshape(-1, width)

    def read_range(self, start: int, stop: int) -> np.ndarray:
        values = np.empty(min(stop, self.size) - start, self.dtype)
        with self.file.open("rb") as file:
            file.seek(self.offset + start * self.dtype.itemsize)
            if file.readinto(values.view(UINT8).data) != values.nbytes:
                raise ValueError(f"{self} is cut short: the file changed while it was being read.")
        return values


def read_header(file: Path) -> list[Tensor]:
    """In the order of their data."""
    import safetensors

    refuse_lfs_pointer(file)
    try:
        with safetensors.safe_open(file, "numpy") as opened:
            slices = {key: opened.get_slice(key) for key in opened.offset_keys()}
            entries = [(key, part.get_dtype(), part.get_shape()) for key, part in slices.items()]
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"{file} is truncated, damaged or not a safetensors file; it has "
            f"{file.stat().st_size} bytes. Download it again. ({error})"
        ) from None

    # The library has checked that the tensors fill the end of the file, without gaps.
    tensors, end = [], file.stat().st_size
    for key, dtype, shape in reversed(entries):
        if dtype not in _DTYPES:
            raise ValueError(f"{file}: {key} is {dtype}, but must be one of {', '.join(_DTYPES)}.")
        end -= math.prod(shape) * _DTYPES[dtype].itemsize
        tensors.append(Tensor(file, key, _DTYPES[dtype], tuple(shape), end))
    return tensors[::-1]
