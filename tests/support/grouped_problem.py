"""A grouped product, in the form that the extension's planner takes."""

import dataclasses
import functools

import numpy as np

from jaxgemm._base.devices import planning_device
from jaxgemm._base.extension import native
from support.einsum import Einsum
from support.kernel_table import is_portable, kind, one_of_each
from support.mixed_problem import MixedProblem
from tools.fuzz.oracles.ragged import group_rows

STACK = "s"  # the letter of the axis along which weights are stacked


@dataclasses.dataclass(frozen=True)
class Grouped:
    """`[rows, k]` by `[layers, k, n]`. In layout "mn", `[rows, k]` by `[rows, n]`, transposed."""

    layout: str  # "kn" or "kk" for ragged rows, "mn" for a ragged depth
    encoding: dict  # keywords of `Einsum`, or with a `code` those of `MixedProblem`
    k: int = 80
    n: int = 48
    length: int = 1  # of a segment of the rows
    sizes: list = dataclasses.field(default_factory=lambda: [[1]], repr=False)  # by segment
    offset: list | None = None  # by segment
    held: int | None = None  # how many groups are computed, if not all
    shares_weights: bool = True  # among the segments
    has_wide_result: bool = False  # f32 in place of 16 bits
    # The letters of the epilogue's operands, by role. With any, it ends in relu.
    epilogue: dict = dataclasses.field(default_factory=dict)

    def but(self, **changes):
        return dataclasses.replace(self, **changes)

    def split(self, *sizes, past=0, **changes):
        """With these sizes for each segment, and so many rows past the fullest one's last group."""
        sizes = [[int(size) for size in row] for row in sizes]
        return self.but(**{"sizes": sizes, "length": max(map(sum, sizes)) + past, **changes})

    def __str__(self):
        shown = np.array2string(np.array(self.sizes), separator=",", threshold=40).split()
        return f"{self!r} with sizes {''.join(shown)}"

    @property
    def ragged(self):
        return "depth" if self.layout == "mn" else "rows"

    @property
    def is_mixed(self):
        return "code" in self.encoding

    @property
    def rows(self):
        return len(self.sizes) * self.length

    @property
    def groups(self):
        return self.held or len(self.sizes[0])

    @property
    def layers(self):
        """Of the weights, or with a ragged depth of the result."""
        return self.groups * (
            1 if self.shares_weights and self.ragged == "rows" else len(self.sizes)
        )

    @property
    def out_dtype(self):
        dtype = self.encoding["wide" if self.is_mixed else "dtype"]
        if dtype == "int8":
            return "int32"
        if self.has_wide_result or dtype == "float32":
            return "float32"
        return "float16" if dtype == "float16" else "bfloat16"

    @functools.cached_property
    def mixed(self):
        """Its weights, as those of a batch of products."""
        axes = {"codes_axes": "kn" if self.layout == "kn" else "nk"}
        return MixedProblem(1, self.k, self.n, **self.encoding, **axes, batch=self.layers)

    @functools.cached_property
    def einsum(self):
        """Without narrow codes, which only `mixed` describes."""
        spec = {"kn": "mk,skn->mn", "kk": "mk,snk->mn", "mn": "mk,mn->skn"}[self.layout]
        sizes = {"m": self.rows, "k": self.k, "n": self.n, STACK: self.layers}
        types = {"dtype": self.mixed.wide} if self.is_mixed else self.encoding
        return Einsum(spec, sizes, **types, out_dtype=self.out_dtype)

    @property
    def letters(self):
        """Of each buffer of the product."""
        if not self.is_mixed:
            return self.einsum.letters | self.epilogue
        weights = {role: STACK + x for role, x in self.mixed.axes.items() if role not in ("a", "d")}
        return self.einsum.letters | weights | self.epilogue

    @property
    def roles(self):
        """Of every buffer."""
        return [*self.letters, "sizes", *["offset"] * (self.offset is not None)]

    def _describer(self, role):
        return self.mixed if self.is_mixed and role not in ("a", "d") else self.einsum

    def shape(self, role):
        if role in self.epilogue:
            return tuple(self.einsum.sizes[letter] for letter in self.epilogue[role])
        return self._describer(role).shape(role)

    def dtype_of(self, role):
        if role in self.epilogue:
            return self.out_dtype
        return "int32" if role in ("sizes", "offset") else self._describer(role).dtype_of(role)

    def operands(self, addresses=None):
        """As keywords of `plan` and `launch_for_test`."""
        addresses, order = addresses or {}, "sknm" if self.ragged == "depth" else "mnk"
        labels = {STACK: native().STACK_LABEL} | {x: label for label, x in enumerate(order)}
        keywords = {
            role: native().Operand(
                self.dtype_of(role),
                self.shape(role),
                [labels[letter] for letter in letters],
                addresses.get(role, 0),
            )
            for role, letters in self.letters.items()
        }
        keywords["activation"] = "relu" if self.epilogue else ""
        blocks = self.einsum.blocks
        if self.is_mixed and self.mixed.block:
            blocks = dict(zip("kn", self.mixed.block, strict=True))
        keywords["blocks"] = [blocks.get(letter) or 1 for letter in order]
        if self.is_mixed and self.mixed.is_packed:
            packed_label = labels[self.mixed.codes_axes[0]]
            keywords |= {"packed_label": packed_label, "packed_type": self.mixed.code}
        places = (addresses.get(role, 0) for role in ("sizes", "offset"))
        counts = len(self.sizes), len(self.sizes[0]), self.groups
        grouping = native().Grouping(self.ragged, *counts, *places)
        return keywords | {"grouping": grouping, "precision": self.einsum.precision}

    def plan(self, addresses=None, device=None, **request):
        """For the named card, else this machine's GPU, else an H100."""
        return native().plan(**self.operands(addresses), device=planning_device(device), **request)

    def kernels(self, addresses=None):
        """Every one that takes it."""
        plan = self.plan(addresses, kernel="*")
        assert plan.kernel, f"{plan.reason}, in {self}"
        able = plan.estimates
        return [kernel for kernel in grouped_kernels() if kernel.name in able]

    def of_each_kind(self, addresses=None):
        """A name for each family, schedule, remedy and cluster. The tile varies by problem."""
        kernels, seed = self.kernels(addresses), f"{self}{addresses}"
        return one_of_each(kernels, lambda x: (family(x), kind(x.name), x.cluster), seed)

    def spans(self):
        """Yields the layer and the rows of each group that is computed and not empty."""
        for segment, sizes in enumerate(self.sizes):
            start, offset = segment * self.length, self.offset[segment] if self.offset else 0
            for index, rows in enumerate(group_rows(sizes, self.length, self.groups, offset)):
                if rows.stop > rows.start:
                    layer = (segment * self.groups + index) % self.layers
                    yield layer, slice(start + rows.start, start + rows.stop)


@functools.cache
def grouped_kernels():
    return native().grouped_kernels()


def family(kernel):
    """Kernels of one family sum in the same order."""
    narrow = kernel.narrow if is_portable(kernel.name) else ""
    return kernel.architecture, kernel.family, narrow, "postscaled" in kind(kernel.name)
