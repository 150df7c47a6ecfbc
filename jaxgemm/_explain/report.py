"""What `explain` returns, and how it prints."""

import collections
import dataclasses
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, overload

from jaxgemm._product.steps.activation import ACTIVATIONS

XLA = "xla"
ACTIVATION_NAMES = tuple(ACTIVATIONS)  # those that a product may fuse
REASON_WIDTH = 96


@dataclasses.dataclass(frozen=True)
class Site:
    """One product of a program."""

    product: str  # its types and shapes, on one device where that is known
    _: dataclasses.KW_ONLY
    shapes: tuple[tuple[Any, ...], ...] = ()  # of the two operands, and of the result
    dtypes: tuple[Any, ...] = ()
    flops: int = 0  # 0 if a size is symbolic
    place: str = ""  # the user's file, line and function that wrote it
    scope: str = ""  # the enclosing `jax.named_scope`s and Flax modules, with "/" between
    inside: tuple[str, ...] = ()  # the enclosing jit, scan and so on, outermost first
    repeats: int = 1  # the lengths of those scans, multiplied


@dataclasses.dataclass(frozen=True)
class Entry(Site):
    """One product, and what runs it."""

    kernel: str  # a kernel's name, or "xla"
    reason: str
    # Why not each other kernel. There are hundreds, so it is not printed.
    rejected: Mapping[str, str] = dataclasses.field(default_factory=dict, repr=False)
    workspace_bytes: int = 0  # for padded copies and partial sums
    split_k: int = 1  # the slices in which our kernel sums K
    fused: tuple[str, ...] = ()  # of "alpha", "c", "bias", an activation's name, "gate", "saved"
    on_purpose: bool = False  # whether XLA has it as no kernel would gain, so `strict` passes it
    # Predicted, as it runs and under plain `jit`. Both are 0 unless it is dense, with known sizes.
    microseconds: float = 0
    plain_microseconds: float = 0


@dataclasses.dataclass(frozen=True)
class Dequantization:
    """A quantized array that XLA writes out in full."""

    array: str  # the type of its codes, and its shape
    reason: str
    inside: tuple[str, ...] = ()
    place: str = ""
    # The type and the number of the codes, by which advice finds it.
    _codes: tuple[tuple[Any, Any], ...] = dataclasses.field(default=(), repr=False, compare=False)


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

    @property
    def taken(self) -> int:
        """How many of the products run on the kernels."""
        return sum(x.kernel != XLA for x in self)

    @property
    def share_of_work(self) -> float:
        """Their part of all the products' arithmetic, with a scan's counted for each turn."""
        ours = sum(x.flops * x.repeats for x in self if x.kernel != XLA)
        return ours and ours / sum(x.flops * x.repeats for x in self)

    @property
    def predicted_speedup(self) -> float:
        """Of the dense products and what they fold, over plain `jit`. It errs on the low side."""
        ours = sum(x.microseconds * x.repeats for x in self)
        return sum(x.plain_microseconds * x.repeats for x in self) / ours if ours else 1.0

    def __repr__(self) -> str:
        lines = [*self._summary(), *self._table()] if self else ["No products."]
        if self.dequantizations:
            lines += ["", "Dequantized:"]
        for each, count in collections.Counter(self.dequantizations).items():
            lines.append(f"  {each.array} at {each.place}" + f", {count} times" * (count > 1))
            lines += [f"    {text}" for text in reason_lines(each.reason, 0)]
        return "\n".join(lines)

    def _summary(self) -> list[str]:
        if len(self) == 1:
            return []
        taken = f"The kernels take {self.taken} of {len(self)} products"
        if not self.taken:
            return [f"{taken}.", ""]
        lines = [f"{taken}, with {self.share_of_work:.0%} of the arithmetic."]
        if any(x.microseconds for x in self if x.kernel != XLA):
            gain = f"{self.predicted_speedup:.2f}x"
            lines += [f"Predicted gain on all the dense ones together: {gain}."]
        return [*lines, ""]

    def _table(self) -> list[str]:
        """Entries that would print alike, as those of repeated layers do, share a row."""
        alike = collections.defaultdict(list)
        for index, x in enumerate(self):
            alike[x.product, x.kernel, x.fused, x.inside, x.reason, x.place].append(index)
        shown = [self[indices[0]] for indices in alike.values()]
        rows = [("#", "product", "kernel", "fused", "inside", "times")]
        for x, (first, *others) in zip(shown, alike.values(), strict=True):
            cells = str(first), x.product, x.kernel, ", ".join(x.fused), " > ".join(x.inside)
            rows.append((*cells, str(1 + len(others)) if others else ""))
        columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
        widths = [max(map(len, column)) for column in columns]
        header, *lines = (
            "  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns, strict=True)
        )
        indent = " " * (widths[0] + 4)
        table = [header]
        for line, entry in zip(lines, shown, strict=True):
            reason = reason_lines(entry.reason, entry.workspace_bytes)
            table += [line, *(indent + text for text in reason)]
        return table
