"""The suites of `ragged_dot` and its gradients."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import jaxgemm
from benchmarks.benchmark import Measured
from benchmarks.peers import GROUPED_MM, PLAIN_BF16
from benchmarks.results import Row
from benchmarks.suites.precisions import block_scaled, describe_operands
from benchmarks.suites.quantized import int4, int8, quantized
from benchmarks.suites.suite import Suite, problems
from jaxgemm._profiler.problems.gemm import GemmProblem
from jaxgemm._profiler.problems.grouped import DGRAD, FORWARD, SKEWED, WGRAD, GroupedProblem
from jaxgemm._profiler.running.measure import Contest, Settings

Problems = tuple[GroupedProblem, ...]

_MOST_SETS = 4  # with the weights of all its groups, a few sets are well past L2
_ALIGNMENT = 8  # elements of 16 bits
_MOST_XLA_FLOPS = 500e9

_EXPERTS, _DECODE = 128, "512x768x2048"


def _grouped(groups: int, layers: tuple[GemmProblem, ...], product: str = FORWARD) -> Problems:
    return tuple(GroupedProblem(layer, groups, product) for layer in layers)


def _layers(product: str) -> Problems:
    sizes = {8: "8192x14336x4096", 64: "16384x1024x2048", _EXPERTS: _DECODE}
    return tuple(
        x for groups, size in sizes.items() for x in _grouped(groups, problems(size), product)
    )


def _skewed(suite: Suite) -> Suite:
    return replace(
        suite,
        name=f"{suite.name}-skewed",
        summary=f"The {suite.name} shapes with lopsided groups",
        notes="Half of the rows are in one group, a quarter of the groups are empty and the rest "
        "are multinomial.",
        problems=tuple(replace(x, distribution=SKEWED) for x in suite.problems),
        also_timed=(),
    )


class RaggedSuite(Suite):
    group = "ragged"
    size_heading = "G x MxNxK"
    shows_bandwidth = True
    introduction = """\
A ragged shape is `G x MxNxK`: G groups share M rows, and each has its own `[K,N]` weights. The peer
is PyTorch's `_grouped_mm`, on the same operands and [group sizes](profiler.md#grouped-products),
which neither side rounds or pads. It gets their running sums beforehand. XLA sets no ratio, and is
timed on the smallest shape only: `lax.ragged_dot` multiplies every row by every group's weights.
Bytes and the floor leave out the weights of empty groups."""

    def contests(self, with_torch: bool) -> Iterator[Contest]:
        """XLA multiplies every row by every group's weights, and autotunes that product."""
        for problem, contest in zip(self.problems, super().contests(with_torch), strict=True):
            is_cheap = problem.groups * problem.flops <= _MOST_XLA_FLOPS
            peers = {name: x for name, x in contest.peers.items() if is_cheap or name != "xla"}
            yield replace(contest, peers=peers)

    def variants(self, problem: GroupedProblem) -> dict[str, GroupedProblem]:
        """The same groups with bf16 operands, and N and K rounded up to whole 16-byte rows."""
        n, k = (size + -size % _ALIGNMENT for size in (problem.layer.n, problem.layer.k))
        return {PLAIN_BF16: replace(problem, layer=replace(problem.layer.unquantized, n=n, k=k))}

    @classmethod
    def timed(cls, contests: Sequence[Contest], settings: Settings) -> Iterator[Measured]:
        return super().timed(contests, replace(settings, most_sets=_MOST_SETS))

    @classmethod
    def describe(cls, problem: GroupedProblem) -> Row:
        (entry,) = jaxgemm.explain(problem.with_jaxgemm, *problem.input_shapes)
        parts = problem.product, describe_operands(problem.layer)
        return {
            "operands": ", ".join(part for part in parts if part not in (FORWARD, "bf16")),
            "bytes": problem.bytes,
            "workspace_bytes": entry.workspace_bytes,
        }


_against_pytorch = functools.partial(RaggedSuite, geomean=1.05, worst=0.98, peers=(GROUPED_MM,))

_FORWARD = _against_pytorch(
    "ragged-forward",
    "`ragged_dot` of `a[M,K]` and `b[G,K,N]`, with multinomial group sizes",
    _layers(FORWARD),
    also_timed=("xla",),
)
_WGRAD = _against_pytorch(
    "ragged-wgrad",
    "The weight gradient of the ragged-forward shapes",
    _layers(WGRAD),
    notes="It is `a[M,K].T @ dy[M,N]` over each group's rows, to `[G,K,N]` in bf16.",
    also_timed=("xla",),
)

SUITES = [
    _FORWARD,
    _WGRAD,
    _skewed(_FORWARD),
    _skewed(_WGRAD),
    RaggedSuite(
        "ragged-int4",
        "A few rows for each expert, against int4 weights in groups of 128",
        _grouped(_EXPERTS, int4(_DECODE)),
        geomean=2.2,
        worst=2.2,
        peers=(PLAIN_BF16,),
    ),
    RaggedSuite(
        "ragged-formats",
        "Experts in int8, MXFP4 and block-scaled fp8, and of unaligned sizes",
        _grouped(
            _EXPERTS,
            int8(_DECODE) + quantized(_DECODE, "e2m1", (32, 1)) + block_scaled(_DECODE),
        )
        + _grouped(64, block_scaled("16384x1024x2048"))
        + _grouped(64, problems("16384x1021x2045")),
        notes=f"For the peer, N and K are rounded up to multiples of {_ALIGNMENT}.",
        peers=(PLAIN_BF16,),
        is_charted=False,
    ),
    _against_pytorch(
        "ragged-neighbours",
        "Other layers of experts",
        _grouped(64, problems("16384x1024x2048"), DGRAD)
        + _grouped(32, problems("8192x2880x2880"))
        + _grouped(32, problems("8192x2880x2880"), WGRAD)
        + _grouped(256, problems("16384x512x2048"))
        + _grouped(16, problems("64x4096x2048")),
        notes="dgrad is the input gradient, `dy[M,N] @ b[G,K,N].T`.",
        is_charted=False,
    ),
]
