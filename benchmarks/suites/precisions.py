"""The suites of fp8, int8, tf32 and f32 products."""

import functools
from dataclasses import replace

from benchmarks.peers import K_MAJOR, SCALED_MM, UNQUANTIZED
from benchmarks.results import Row
from benchmarks.suites.suite import Suite, problems
from jaxgemm._profiler.problems.arrays import NAMED_BLOCKS, TYPES, ScaleBlock, Scaling, Tensor
from jaxgemm._profiler.problems.gemm import GemmProblem

Problems = tuple[GemmProblem, ...]

_CUBE, _SMALLER_CUBE = "8192x8192x8192", "4096x4096x4096"
_MID, _ODD = "3072x3072x3072", "4001x4003x4005"
_DECODE = "16x14336x4096"

_GROUPS, _SQUARES, _CHANNEL = (128, 1), (128, 128), NAMED_BLOCKS["channel"]


def _pairs(
    sizes: str,
    codes: str = "e4m3",
    blocks: tuple[ScaleBlock, ScaleBlock] | None = None,
    *,
    layout: str = "column",
) -> Problems:
    """8-bit operands, with `gemm`'s own result type."""
    of_a, of_b = (
        (Scaling(x, TYPES["f32"], is_centred=False) for x in blocks) if blocks else [None] * 2
    )
    result = Tensor(TYPES["s32" if TYPES[codes].is_integer and not blocks else "bf16"])
    return tuple(
        replace(x, b=replace(x.b, layout=layout), c=result, pair_scalings=(of_a, of_b))
        for x in problems(sizes, codes)
    )


def _tf32(sizes: str) -> Problems:
    return tuple(replace(x, c=Tensor(TYPES["f32"])) for x in problems(sizes, "tf32"))


def _fp8_weights(sizes: str) -> Problems:
    weights, scaling = Tensor(TYPES["e4m3"], "column"), Scaling(_SQUARES, TYPES["f32"])
    return tuple(replace(x, b=weights, scaling=scaling) for x in problems(sizes))


def _laid_out(problem: GemmProblem, a: str = "row", b: str = "column") -> GemmProblem:
    """By default, with both operands K-major."""
    return replace(problem, a=replace(problem.a, layout=a), b=replace(problem.b, layout=b))


def describe_operands(problem: GemmProblem) -> str:
    """Such as "e4m3, b[N,K], scales 128/128x128"."""
    parts = [" by ".join(dict.fromkeys(x.element.name for x in (problem.a, problem.b)))]
    parts += ["a[K,M]"] * problem.a.is_column_major + ["b[N,K]"] * problem.b.is_column_major
    if problem.is_scaled:
        parts.append(f"scales {problem.arguments()['scale_block']}")
    return ", ".join(parts + ([f"{problem.accum.name} sums"] if problem.accum else []))


class PrecisionSuite(Suite):
    group = "precisions"
    introduction = """\
Rows of [other precisions](numerics.md) name their operands as the profiler does. "scales
128/128x128" gives [the blocks](profiler.md#scales) of `a`, then of `b`: here, groups of 128
along K, and squares."""

    def variants(self, problem: GemmProblem) -> dict[str, GemmProblem]:
        return super().variants(problem) | {K_MAJOR: _laid_out(problem)}

    @classmethod
    def describe(cls, problem: GemmProblem) -> Row:
        return {"operands": describe_operands(problem), "bytes": problem.bytes}


def _neighbours(suite: Suite, summary: str, own: Problems) -> Suite:
    return suite.neighbours(summary, own, is_charted=False)


block_scaled = functools.partial(_pairs, blocks=(_GROUPS, _SQUARES))

_8_BIT = PrecisionSuite(
    "8-bit",
    "e4m3 to bf16 and int8 to int32, without scales and at default precision",
    _pairs(_CUBE) + _pairs(_CUBE, "s8"),
    notes="[The accuracy study](#accuracy) compares the two sides' fp8 sums.",
    geomean=1.00,
    worst=0.95,
)
_FP8_BLOCKS = PrecisionSuite(
    "fp8-blocks",
    "e4m3 to bf16, with scales for blocks",
    block_scaled(_CUBE),
    notes="Each 128 of a row of `a` and each 128x128 block of `b` has an f32 scale. The peer is "
    "PyTorch's `_scaled_mm`, whose scales are put in its own layouts beforehand.",
    geomean=1.08,
    worst=1.04,
    peers=(SCALED_MM,),
)
_TF32 = PrecisionSuite(
    "tf32", "f32 at default precision", _tf32(_SMALLER_CUBE), geomean=1.02, worst=0.97
)
_F32 = PrecisionSuite(
    "f32",
    'f32 at `precision="highest"`, the pass that splits the operands included',
    problems(_SMALLER_CUBE, "f32"),
    geomean=2.5,
    worst=2.5,
)
_FP8_DECODE = PrecisionSuite(
    "fp8-decode",
    "A few rows against e4m3 weights in blocks of 128x128",
    block_scaled(_DECODE) + block_scaled(_DECODE, layout="row") + _fp8_weights(_DECODE),
    notes="The rows are e4m3 in groups of 128, quantized beforehand, or bf16. The peer is XLA on "
    "bf16 operands.",
    geomean=1.7,
    worst=1.7,
    peers=(UNQUANTIZED,),
)

# Those timed in a trace are side by side, so that they can share one.
SUITES = [
    _8_BIT,
    _FP8_BLOCKS,
    _TF32,
    _F32,
    _FP8_DECODE,
    _neighbours(
        _FP8_DECODE,
        "A scale for each row and column, and another layer",
        _pairs(_DECODE, blocks=(_CHANNEL, _CHANNEL)) + block_scaled("32x8192x8192"),
    ),
    PrecisionSuite(
        "f32-skinny",
        'A few rows of f32 at `precision="highest"`, limited by memory bandwidth',
        problems("16x4096x4096", "f32"),
        is_charted=False,
    ),
    PrecisionSuite(
        "layouts",
        "The three layouts that the tensor cores cannot read in fp8, int8 or tf32",
        tuple(
            _laid_out(problem, a, b)
            for problem in _8_BIT.problems + _tf32(_CUBE)
            for a, b in [("row", "row"), ("column", "column"), ("column", "row")]
        ),
        notes="Any transposing pass is included. The peer is jaxgemm itself on `a[M,K]` and "
        "`b[N,K]`.",
        worst=0.85,
        peers=(K_MAJOR,),
        is_charted=False,
    ),
    _neighbours(
        _8_BIT,
        "Fast accumulation, other sizes, and int8 scaled to bf16",
        tuple(replace(x, accum=TYPES["fast"]) for x in _pairs(_CUBE))
        + _pairs(f"{_MID} {_ODD}")
        + _pairs(_SMALLER_CUBE, "s8", (_CHANNEL, _CHANNEL)),
    ),
    _neighbours(
        _FP8_BLOCKS,
        "A mid size, one with a short last block, and the scales of a weight gradient",
        block_scaled(f"{_MID} 4096x2112x7168") + _pairs("4096x4096x8192", blocks=(_GROUPS,) * 2),
    ),
    _neighbours(_TF32, "A mid size and an odd one in tf32", _tf32(f"{_MID} {_ODD}")),
    _neighbours(_F32, "A mid size and an odd one in full f32", problems(f"{_MID} {_ODD}", "f32")),
]
