"""The suites of convolutions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from benchmarks.benchmark import Measured
from benchmarks.results import Row
from benchmarks.suites.suite import Suite
from jaxgemm._profiler.problems.arrays import TYPES, Tensor
from jaxgemm._profiler.problems.base import Problem
from jaxgemm._profiler.problems.conv import CONV_KINDS, DGRAD, FPROP, SAME, ConvProblem, Span
from jaxgemm._profiler.running.measure import Contest, Settings
from jaxgemm._timer.timing import is_sustained

_MOST_SETS = 8  # at batch 128 these are past L2, for the smallest layer too
_TRACE_TURNS = 7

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


class ConvSuite(Suite):
    group = "conv"
    size_heading = ConvProblem.size_heading
    shows_bandwidth = True
    introduction = """\
A [convolution's](convolution.md) shape is `NxHxWxC>K RxS/stride`, always that of the forward one: N
NHWC images go from C channels to K, through an HWIO filter. The peer is XLA, which calls cuDNN:
`lax.conv_general_dilated`, or JAX's own transpose of it for the data gradient. Its time includes
whatever XLA runs around cuDNN's kernel, as in any JAX program. That may be to reorder or reverse
the filter, to pad the channels, or to copy an image whose padding is uneven. Operations are the
forward convolution's, so the zeros that a stride inserts into a gradient do not count."""

    @classmethod
    def timed(cls, contests: Sequence[Contest], settings: Settings) -> Iterator[Measured]:
        """A layer that is in two suites is measured once."""
        distinct = {contest.problem: contest for contest in contests}
        # Small ones share a trace only if they follow each other.
        in_turn = sorted(distinct, key=lambda problem: is_sustained(problem.flops))
        settings = replace(settings, most_sets=_MOST_SETS, trace_turns=_TRACE_TURNS)
        coming = zip(in_turn, super().timed([distinct[x] for x in in_turn], settings), strict=True)
        measured: dict[Problem, Measured] = {}
        for contest in contests:
            while contest.problem not in measured:
                measured.update([next(coming)])
            yield measured[contest.problem]

    @classmethod
    def describe(cls, problem: ConvProblem) -> Row:
        pad, element = problem.along_both("pad"), problem.result.element.name
        padding = "SAME" if pad == SAME else f"pad {pad}"
        operands = padding if element == "bf16" else f"{padding} {element}"
        return {"operands": operands, "bytes": problem.bytes}


_DGRAD = ConvSuite(
    "dgrad",
    "`conv_dgrad` of 3x3 layers",
    (_layer(56, 64, 64), _layer(14, 256, 256), _layer(56, 128, 128, stride=2)),
    geomean=1.00,
    worst=0.85,
)

SUITES = [
    _DGRAD,
    _DGRAD.neighbours(
        "Other 3x3 layers",
        (
            _layer(40, 96, 96),
            replace(_layer(32, 320, 320), n=32),
            _layer(32, 128, 256, stride=2),
            replace(_layer(20, 192, 192), tensors=(_F16, _F16, _F16)),
        ),
    ),
    *(
        ConvSuite(
            f"resnet50-{kind}",
            f"The {_NOUNS[kind]} of each distinct layer of ResNet-50 v1.5",
            tuple(replace(x, conv_kind=kind) for x in dict.fromkeys(_resnet50_layers())),
            notes="They run from the stem on. Padding is even on both sides, which cuDNN takes "
            "without a copy.",
            is_charted=False,
        )
        for kind in reversed(CONV_KINDS)
    ),
]
