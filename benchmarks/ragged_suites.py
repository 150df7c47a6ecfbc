"""The suites of `ragged_dot` and its gradients, and their targets."""

import functools
from dataclasses import replace

from benchmarks import precision_suites
from benchmarks.quantized_suites import int4, int8, quantized
from benchmarks.suite import GROUPED_MM, PLAIN_BF16, Suite, problems
from jaxgemm._profiler.problems.gemm import GemmProblem
from jaxgemm._profiler.problems.grouped import DGRAD, FORWARD, SKEWED, WGRAD, GroupedProblem

Problems = tuple[GroupedProblem, ...]

GROUP = "ragged"
MOST_SETS = 4  # with the weights of all its groups, a few sets are well past L2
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
        description=f"The {suite.name} suite with half of the rows in one group, a quarter of the "
        "groups empty and the rest multinomial.",
        problems=tuple(replace(x, distribution=SKEWED) for x in suite.problems),
        also_timed=(),
    )


def plain_bf16(problem: GroupedProblem) -> GroupedProblem:
    """The same groups with bf16 operands, and with N and K rounded up to whole 16-byte rows."""
    n, k = (size + -size % _ALIGNMENT for size in (problem.layer.n, problem.layer.k))
    return replace(problem, layer=replace(problem.layer.unquantized, n=n, k=k))


def is_cheap_for_xla(problem: GroupedProblem) -> bool:
    """XLA multiplies every row by every group's weights, and autotunes that product."""
    return problem.groups * problem.flops <= _MOST_XLA_FLOPS


def describe(problem: GroupedProblem) -> str:
    """The product and the operands, unless they are forward and bf16."""
    parts = problem.product, precision_suites.describe_operands(problem.layer)
    return ", ".join(part for part in parts if part not in (FORWARD, "bf16"))


_against_pytorch = functools.partial(Suite, geomean=1.05, worst=0.98, peers=(GROUPED_MM,))

_FORWARD = _against_pytorch(
    "ragged-forward",
    "`ragged_dot` of `a[M,K]` and `b[G,K,N]`, with multinomial group sizes.",
    _layers(FORWARD),
    also_timed=("xla",),
)
_WGRAD = _against_pytorch(
    "ragged-wgrad",
    "The weight gradient of the ragged-forward shapes: `a[M,K].T @ dy[M,N]` over each group's "
    "rows, to `[G,K,N]` in bf16.",
    _layers(WGRAD),
    also_timed=("xla",),
)

SUITES = [
    _FORWARD,
    _WGRAD,
    _skewed(_FORWARD),
    _skewed(_WGRAD),
    Suite(
        "ragged-int4",
        "A few rows for each expert, against int4 weights in groups of 128. The peer is jaxgemm "
        "itself on bf16 weights.",
        _grouped(_EXPERTS, int4(_DECODE)),
        geomean=2.2,
        worst=2.2,
        peers=(PLAIN_BF16,),
    ),
    Suite(
        "ragged-formats",
        "int8, MXFP4, block-scaled fp8 and unaligned sizes, which have no target. The peer is "
        f"jaxgemm itself on bf16 operands, with N and K rounded up to multiples of {_ALIGNMENT}.",
        _grouped(
            _EXPERTS,
            int8(_DECODE)
            + quantized(_DECODE, "e2m1", (32, 1))
            + precision_suites.block_scaled(_DECODE),
        )
        + _grouped(64, precision_suites.block_scaled("16384x1024x2048"))
        + _grouped(64, problems("16384x1021x2045")),
        geomean=None,
        worst=None,
        peers=(PLAIN_BF16,),
        is_charted=False,
    ),
    _against_pytorch(
        "ragged-neighbours",
        "Other layers, held to the ragged-forward suite's targets. dgrad is the input gradient, "
        "`dy[M,N] @ b[G,K,N].T`.",
        _grouped(64, problems("16384x1024x2048"), DGRAD)
        + _grouped(32, problems("8192x2880x2880"))
        + _grouped(32, problems("8192x2880x2880"), WGRAD)
        + _grouped(256, problems("16384x512x2048"))
        + _grouped(16, problems("64x4096x2048")),
        is_charted=False,
    ),
]
