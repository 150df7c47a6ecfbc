"""The suites of convolutions, and their targets."""

import functools
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.suite import Suite
from jaxgemm._profiler.problems.arrays import TYPES, Tensor
from jaxgemm._profiler.problems.conv import CONV_KINDS, DGRAD, FPROP, SAME, ConvProblem, Span

GROUP = "conv"
MOST_SETS = 8  # at batch 128 these are past L2, for the smallest layer too
TRACE_TURNS = 7

_BATCH = 128
_F16 = Tensor(TYPES["f16"])
_NOUNS = {DGRAD: "data gradient", FPROP: "forward convolution"}


def _layer(
    size: int, c: int, k: int, taps: int = 3, stride: int = 1, pad: int | str = SAME
) -> ConvProblem:
    span = Span(size, taps, stride, pad)
    return ConvProblem(DGRAD, _BATCH, c, k, (span, span))


def _resnet50_layers() -> Iterator[ConvProblem]:
    """Version 1.5: a stage's stride is in its first 3x3 layer, and in the shortcut."""
    yield _layer(224, 3, 64, taps=7, stride=2, pad=3)
    size, channels = 56, 64
    for width, stride in [(64, 1), (128, 2), (256, 2), (512, 2)]:
        yield _layer(size, channels, width, taps=1)
        yield _layer(size, width, width, stride=stride, pad=1 if stride > 1 else SAME)
        yield _layer(size, channels, 4 * width, taps=1, stride=stride)
        size, channels = size // stride, 4 * width
        yield _layer(size, width, channels, taps=1)
        yield _layer(size, channels, width, taps=1)
        yield _layer(size, width, width)


def describe(problem: ConvProblem) -> str:
    """The padding, and the type unless it is bf16."""
    pad, element = problem.along_both("pad"), problem.result.element.name
    return ("SAME" if pad == SAME else f"pad {pad}") + ("" if element == "bf16" else f" {element}")


_against_xla = functools.partial(Suite, geomean=1.00, worst=0.85, peers=("xla",))

SUITES = [
    _against_xla(
        "dgrad",
        "`conv_dgrad` of 3x3 layers.",
        (_layer(56, 64, 64), _layer(14, 256, 256), _layer(56, 128, 128, stride=2)),
    ),
    _against_xla(
        "dgrad-neighbours",
        "Other 3x3 layers, held to the dgrad suite's targets.",
        (
            _layer(40, 96, 96),
            replace(_layer(32, 320, 320), n=32),
            _layer(32, 128, 256, stride=2),
            replace(_layer(20, 192, 192), tensors=(_F16, _F16, _F16)),
        ),
    ),
    *(
        Suite(
            f"resnet50-{kind}",
            f"The {_NOUNS[kind]} of each distinct layer of ResNet-50 v1.5, from the stem on. "
            "Padding is even on both sides, which cuDNN takes without a copy. There is no target.",
            tuple(replace(x, conv_kind=kind) for x in dict.fromkeys(_resnet50_layers())),
            geomean=None,
            worst=None,
            peers=("xla",),
            is_charted=False,
        )
        for kind in reversed(CONV_KINDS)
    ),
]
