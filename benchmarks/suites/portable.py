"""The portable kernels, forced with `options(kernel=...)`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from benchmarks.peers import UNQUANTIZED
from benchmarks.suites import quantized
from benchmarks.suites.suite import Suite, problems
from jaxgemm._profiler.problems.arrays import TYPES, Tensor
from jaxgemm._profiler.problems.gemm import GemmProblem

_CUBE = "4096x4096x4096"
_NEIGHBOUR = "2560x2560x2560"
_MMA = "sm80_mma_*"

(_TF32,) = (replace(x, c=Tensor(TYPES["f32"])) for x in problems(_CUBE, "tf32"))
(_INT8,) = (
    replace(x, b=replace(x.b, layout="column"), c=Tensor(TYPES["s32"]))
    for x in problems(_CUBE, "s8")
)


class PortableSuite(Suite):
    group = "portable"
    introduction = """\
The [portable kernels](routing.md) are written for older cards. Here each family is forced with
`options(kernel=...)` onto Hopper, where the planner would not pick it."""


def _suite(
    name: str, summary: str, forced: Mapping[str, tuple[GemmProblem, ...]], **fields: Any
) -> Suite:
    """`forced` holds the problems of each glob."""
    return PortableSuite(
        f"portable-{name}",
        summary,
        tuple(problem for own in forced.values() for problem in own),
        is_charted=False,
        kernels=tuple(glob for glob, own in forced.items() for _ in own),
        **fields,
    )


SUITES = [
    _suite(
        "mma",
        f"The `mma.sync` kernels for sm_80 and later, forced with `{_MMA}`",
        {_MMA: problems(f"{_CUBE} {_NEIGHBOUR} 8192x2304x768")},
        targets_at_m={4096: 0.5},
    ),
    _suite(
        "wmma",
        "The WMMA kernels with f32 sums, forced with `sm75_wmma_*`",
        {"sm75_wmma_*": problems(f"{_CUBE} {_NEIGHBOUR}", "f16")},
        targets_at_m={4096: 0.3},
    ),
    _suite(
        "simt",
        'Exact f32 without tensor cores, against XLA at `precision="highest"`',
        {"sm75_simt_f32_*": problems(f"{_CUBE} {_NEIGHBOUR}", "f32")},
        targets_at_m={4096: 0.8},
    ),
    _suite(
        "others",
        "The other portable families: tf32, int8, `dp4a` and those for sm_75",
        {
            _MMA: (_TF32, _INT8),
            "sm75_dp4a_*": (_INT8,),
            "sm75_mma_*": problems(_CUBE, "f16"),
        },
        notes="The int8 products have `b[N,K]` and an int32 result.",
    ),
    _suite(
        "int4",
        "A few rows against int4 weights in groups of 128, forced onto the `mma.sync` kernels",
        {_MMA: quantized.int4("16x14336x4096 1x14336x4096 8x4096x14336")},
        targets_at_m={16: 1.8},
        peers=(UNQUANTIZED,),
    ),
]
