"""The suites with quantized weights, and their targets against XLA on 16-bit weights."""

import functools
from dataclasses import replace

from benchmarks.suite import UNQUANTIZED, Suite, problems
from jaxgemm._profiler.problems.arrays import (
    NAMED_BLOCKS,
    TYPES,
    ScaleBlock,
    Scaling,
    Tensor,
    default_scale_type,
)
from jaxgemm._profiler.problems.gemm import GemmProblem

ZERO_POINTS = "zero-points"
ZERO_POINT_COST = 0.05
GRADIENT = "int4-gradient"

_GROUPS = (128, 1)
_LAYER = "14336x4096"
_DECODE = f"16x{_LAYER}"
_ROW_COUNTS = sorted([2**power for power in range(13)] + [3 * 2**power for power in range(11)])


def quantized(
    sizes: str,
    codes: str,
    block: ScaleBlock | None,
    *,
    layout: str = "row",
    wide: str = "bf16",
    scales: str = "",
    act_order: bool = False,
) -> tuple[GemmProblem, ...]:
    """Problems whose `b` is narrow. Without a block it holds raw codes."""
    scale_type = TYPES[scales] if scales else default_scale_type(TYPES[codes], TYPES[wide])
    scaling = Scaling(block, scale_type, act_order=act_order) if block else None
    weights = Tensor(TYPES[codes], layout)
    return tuple(replace(each, b=weights, scaling=scaling) for each in problems(sizes, wide))


def with_zero_points(problem: GemmProblem) -> GemmProblem:
    """With unsigned codes, as GPTQ and AWQ checkpoints have."""
    assert problem.scaling is not None
    weights = replace(problem.b, element=TYPES["u4"])
    return replace(problem, b=weights, scaling=replace(problem.scaling, zero_points=True))


def _weights_on_the_left(problem: GemmProblem) -> GemmProblem:
    """`w[N,K] @ x[M,K].T`, which is how Equinox's layers multiply."""
    activations = replace(problem.a, layout="column")
    return replace(problem, m=problem.n, n=problem.m, a=problem.b, b=activations)


int4 = functools.partial(quantized, codes="s4", block=_GROUPS)
int8 = functools.partial(quantized, codes="s8", block=NAMED_BLOCKS["channel"])
_suite = functools.partial(Suite, peers=(UNQUANTIZED,))

_INT4_DECODE = _suite(
    "int4-decode",
    "A few rows against int4 weights in groups of 128.",
    int4("1x14336x4096 16x14336x4096 16x4096x14336 16x28672x8192"),
    geomean=2.6,
    worst=2.3,
)
_INT8_DECODE = _suite(
    "int8-decode",
    "A few rows against int8 weights with a scale for each channel.",
    int8("16x14336x4096 16x4096x14336"),
    geomean=1.7,
    worst=1.6,
)

ZERO_POINT_PROBLEMS = _INT4_DECODE.problems

# Those on the wall clock come last, so that the rest can share traces.
SUITES = [
    _INT4_DECODE,
    replace(
        _INT4_DECODE,
        name="int4-neighbours",
        description="Other models' layers, held to the int4-decode suite's targets.",
        problems=int4("8x11008x4096 32x8192x8192 4x18944x3584 16x6144x4096"),
    ),
    _INT8_DECODE,
    replace(
        _INT8_DECODE,
        name="int8-neighbours",
        description="Other layers and the other layout, held to the int8-decode suite's targets.",
        problems=int8("8x11008x4096 4x18944x3584")
        + int8(f"{_DECODE} 32x8192x8192 16x6144x4096", layout="column"),
    ),
    _suite(
        "formats",
        "One layer in other formats, which have no target. e2m1 with ue8m0 scales is MXFP4. "
        "Act-order's time includes XLA's gather of the activations.",
        int4(_DECODE, block=(32, 1))
        + int4(_DECODE, scales="f16")
        + int4(_DECODE, wide="f16")
        + int4(_DECODE, act_order=True)
        + quantized(_DECODE, "e2m1", (32, 1))
        + quantized(_DECODE, "e4m3", (128, 128), layout="column")
        + quantized(_DECODE, "s4", None)
        + tuple(map(_weights_on_the_left, int4(_DECODE))),
        geomean=None,
        worst=None,
        is_charted=False,
    ),
    _suite(
        "int4-sweep",
        "One int4 layer from 1 row to 4096: the powers of two and their midpoints.",
        int4(" ".join(f"{m}x{_LAYER}" for m in _ROW_COUNTS)),
        geomean=None,
        worst=0.95,
        targets_at_m={128: 1.3},
        is_charted=False,
    ),
    _suite(
        "int4-large",
        "Many rows against int4 weights, limited by arithmetic.",
        int4(f"4096x{_LAYER}"),
        geomean=0.95,
        worst=0.95,
    ),
    _suite(
        GRADIENT,
        "The gradient of the int4-large product with respect to its activations, from `jax.vjp`, "
        "with the weights still packed. The row shows the backward product, `dy @ w.T`, in which "
        "the groups of 128 lie across K.",
        int4("4096x4096x14336", block=_GROUPS[::-1], layout="column"),
        geomean=None,
        worst=0.8,
    ),
]
