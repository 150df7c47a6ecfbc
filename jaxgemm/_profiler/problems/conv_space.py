"""Expands the flags into convolutions."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from jaxgemm._profiler.problems.base import Problem
from jaxgemm._profiler.problems.conv import CONV_KINDS, SAME, ConvProblem, Span
from jaxgemm._profiler.problems.spaces import KernelNames, Kernels, ProblemSpace, Size

# A layer of ResNet-50.
DEFAULT_BATCH, DEFAULT_CHANNELS, DEFAULT_SPAN = 128, 128, Span(28, 3, 1, SAME, 1)
_CPU_BATCH = 1


@dataclass(frozen=True)
class ConvSpace(ProblemSpace):
    """`n` counts images, and `k` filters."""

    problem_type: ClassVar[type[Problem]] = ConvProblem
    unused_flags: ClassVar[frozenset[str]] = frozenset(
        field.name for field in dataclasses.fields(ProblemSpace)
    ) - set("nkabc")

    conv_kind: Sequence[str]
    channels: Sequence[int]
    h: Sequence[int]
    w: Sequence[int]
    r: Sequence[int]
    s: Sequence[int]
    stride_h: Sequence[int]
    stride_w: Sequence[int]
    pad_h: Sequence[int | str]
    pad_w: Sequence[int | str]
    dilation_h: Sequence[int]
    dilation_w: Sequence[int]

    def for_a_cpu(self) -> "ConvSpace":
        return replace(self, n=self.n or (_CPU_BATCH,))

    def problems(
        self, kernels: Kernels, default_sizes: Sequence[Size], seed: int
    ) -> Iterator[tuple[Problem, KernelNames]]:
        channels = (given or [DEFAULT_CHANNELS] for given in (self.channels, self.k))
        sizes = list(itertools.product(self.n or [DEFAULT_BATCH], *channels))
        for kind, tried in self._kinds(kernels).items():
            # A kernel may choose the types, but every filter lies as HWIO.
            as_laid = tried and [replace(kernel, unit_strides="kn") for kernel in tried]
            for types, names in replace(self, n=(), k=()).gemms(as_laid, ()):
                for spans, (n, c, k) in itertools.product(self._spans(), sizes):
                    problem = ConvProblem(kind, n, c, k, spans, (types.a, types.b, types.c))
                    yield problem, names

    def _kinds(self, kernels: Kernels) -> dict[str, Kernels]:
        """If the flags leave the kind open, each kernel gets the one in its name."""
        if self.conv_kind or kernels is None:
            return dict.fromkeys(self.conv_kind or CONV_KINDS, kernels)
        named = {kind: [x for x in kernels if f"_{kind}_" in x.name] for kind in CONV_KINDS}
        return {kind: own for kind, own in named.items() if own}

    def _spans(self) -> Iterator[tuple[Span, Span]]:
        """What the flags leave open along W is as along H."""
        along_h = self.h, self.r, self.stride_h, self.pad_h, self.dilation_h
        along_w = self.w, self.s, self.stride_w, self.pad_w, self.dilation_w
        for y in _varied(DEFAULT_SPAN, along_h):
            yield from ((y, x) for x in _varied(y, along_w))


def _varied(default: Span, flags: Sequence[Sequence[int | str]]) -> Iterator[Span]:
    values = (given or [value] for given, value in zip(flags, default, strict=True))
    return itertools.starmap(Span, itertools.product(*values))
