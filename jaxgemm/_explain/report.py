"""What `explain` returns, and how it prints."""

import dataclasses
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, overload

from jaxgemm._product.steps.activation import ACTIVATIONS

XLA = "xla"
ACTIVATION_NAMES = tuple(ACTIVATIONS)  # those that a product may fuse
REASON_WIDTH = 96


@dataclasses.dataclass(frozen=True)
class Entry:
    """One product, and what runs it."""

    product: str  # its types and shapes, on one device where that is known
    kernel: str  # a kernel's name, or "xla"
    reason: str
    # Why not each other kernel. There are hundreds, so it is not printed.
    rejected: Mapping[str, str] = dataclasses.field(default_factory=dict, repr=False)
    inside: tuple[str, ...] = ()  # the enclosing jit, scan and so on, outermost first
    workspace_bytes: int = 0  # for padded copies and partial sums
    split_k: int = 1  # the slices in which our kernel sums K
    fused: tuple[str, ...] = ()  # of "alpha", "c", "bias", an activation's name, "gate", "saved"
    place: str = ""  # the user's file, line and function that wrote it
    on_purpose: bool = False  # whether XLA has it as no kernel would gain, so `strict` passes it


@dataclasses.dataclass(frozen=True)
class Dequantization:
    """A quantized array that XLA writes out in full."""

    array: str  # the type of its codes, and its shape
    reason: str
    inside: tuple[str, ...] = ()
    place: str = ""


def describe_product(*arrays: Any) -> str:
    a, b, result = map(describe_array, arrays)
    return f"{a} x {b} -> {result}"


def describe_array(array: Any) -> str:
    dtype = array.dtype.name
    for word, letter in (("float", "f"), ("uint", "u"), ("int", "i"), ("complex", "c")):
        dtype = dtype.replace(word, letter)
    return f"{dtype}[{','.join(map(str, array.shape))}]"


def reason_lines(reason: str, workspace_bytes: int) -> list[str]:
    """A reason for printing: each of its clauses starts a line."""
    clauses = reason.split("; ")
    if workspace_bytes:
        clauses.append(f"it takes {workspace_bytes:,} bytes of workspace")
    wrapper = textwrap.TextWrapper(REASON_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
    return [line for clause in clauses for line in wrapper.wrap(clause)]


class Explanation(Sequence[Entry]):
    """A function's products in program order. It prints as a table.

    Attributes:
      dequantizations: each `QuantizedArray` that XLA dequantizes, for a product or otherwise.
    """

    def __init__(
        self, entries: Iterable[Entry], dequantizations: Iterable[Dequantization] = ()
    ) -> None:
        self._entries = tuple(entries)
        self.dequantizations = tuple(dequantizations)

    def __len__(self) -> int:
        return len(self._entries)

    @overload
    def __getitem__(self, index: int) -> Entry: ...
    @overload
    def __getitem__(self, index: slice) -> "Explanation": ...
    def __getitem__(self, index: int | slice) -> "Entry | Explanation":
        if isinstance(index, slice):
            return Explanation(self._entries[index])
        return self._entries[index]

    def __repr__(self) -> str:
        lines = self._table() if self else ["No products."]
        if self.dequantizations:
            lines += ["", "Dequantized:"]
        for each in self.dequantizations:
            lines.append(f"  {each.array} at {each.place}")
            lines += [f"    {text}" for text in reason_lines(each.reason, 0)]
        return "\n".join(lines)

    def _table(self) -> list[str]:
        rows = [("#", "product", "kernel", "fused", "inside")]
        rows += [
            (str(index), x.product, x.kernel, ", ".join(x.fused), " > ".join(x.inside))
            for index, x in enumerate(self)
        ]
        columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
        widths = [max(map(len, column)) for column in columns]
        header, *lines = (
            "  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns, strict=True)
        )
        indent = " " * (widths[0] + 4)
        table = [header]
        for line, entry in zip(lines, self, strict=True):
            reason = reason_lines(entry.reason, entry.workspace_bytes)
            table += [line, *(indent + text for text in reason)]
        return table
