"""The portable kernels, forced with `options(kernel=...)`, and their targets on Hopper."""

from collections.abc import Mapping
from dataclasses import replace

from benchmarks import quantized_suites
from benchmarks.suite import UNQUANTIZED, Suite, problems
from jaxgemm._profiler.problems.arrays import TYPES, Tensor
from jaxgemm._profiler.problems.gemm import GemmProblem

GROUP = "portable"

_CUBE = "4096x4096x4096"
_NEIGHBOUR = "2560x2560x2560"
_MMA = "sm80_mma_*"

(_TF32,) = (replace(x, c=Tensor(TYPES["f32"])) for x in problems(_CUBE, "tf32"))
(_INT8,) = (
    replace(x, b=replace(x.b, layout="column"), c=Tensor(TYPES["s32"]))
    for x in problems(_CUBE, "s8")
)


def _suite(
    name: str,
    description: str,
    forced: Mapping[str, tuple[GemmProblem, ...]],
    targets_at_m: Mapping[int, float],
    peer: str = "xla",
) -> Suite:
    """`forced` holds the problems of each glob."""
    return Suite(
        f"{GROUP}-{name}",
        description,
        tuple(problem for own in forced.values() for problem in own),
        geomean=None,
        worst=None,
        peers=(peer,),
        targets_at_m=targets_at_m,
        is_charted=False,
        kernels=tuple(glob for glob, own in forced.items() for _ in own),
    )


SUITES = [
    _suite(
        "mma",
        f"The `mma.sync` kernels for sm_80 and later, forced with `options(kernel={_MMA!r})`.",
        {_MMA: problems(f"{_CUBE} {_NEIGHBOUR} 8192x2304x768")},
        {4096: 0.5},
    ),
    _suite(
        "wmma",
        "The WMMA kernels with f32 sums, forced with `options(kernel='sm75_wmma_*')`.",
        {"sm75_wmma_*": problems(f"{_CUBE} {_NEIGHBOUR}", "f16")},
        {4096: 0.3},
    ),
    _suite(
        "simt",
        'Exact f32 without tensor cores, against XLA at `precision="highest"`.',
        {"sm75_simt_f32_*": problems(f"{_CUBE} {_NEIGHBOUR}", "f32")},
        {4096: 0.8},
    ),
    _suite(
        "others",
        "The other portable families, which have no target: tf32, int8 on the tensor cores and on "
        "`dp4a`, and the two-stage kernels for sm_75. The int8 products have `b[N,K]` and an int32 "
        "result.",
        {
            _MMA: (_TF32, _INT8),
            "sm75_dp4a_*": (_INT8,),
            "sm75_mma_*": problems(_CUBE, "f16"),
        },
        {},
    ),
    _suite(
        "int4",
        "A few rows against int4 weights in groups of 128, forced onto the `mma.sync` kernels. The "
        "peer is XLA on bf16 weights.",
        {_MMA: quantized_suites.int4("16x14336x4096 1x14336x4096 8x4096x14336")},
        {16: 1.8},
        peer=UNQUANTIZED,
    ),
]
