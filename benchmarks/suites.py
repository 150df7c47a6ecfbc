"""The suites and their targets. A ratio is the fastest peer's time over ours."""

import math
from dataclasses import replace

from benchmarks import (
    accuracy_study,
    conv_suites,
    fused_suites,
    portable_suites,
    precision_suites,
    quantize_study,
    quantized_suites,
    ragged_suites,
    regret_study,
)
from benchmarks.quantized_suites import ZERO_POINTS
from benchmarks.suite import Suite, problems

LAYOUT_TOLERANCE = 0.03  # what a transposed operand may cost
SELF_AGREEMENT_TOLERANCE = 0.02
FIRST_CALL_SECONDS = 0.15
BATCH_INVARIANCE_COST = 0.10
REGRET_TOLERANCE = 0.05
REGRET_WORST_AGAINST_XLA = 0.85
REGRET_DURATIONS = {"under 3 us": (0, 3), "3 to 10 us": (3, 10), "over 10 us": (10, math.inf)}


def _transposed(suite: Suite, letters: str) -> Suite:
    """`letters` has a "t" for each of a and b that is stored transposed."""
    a, b = ("column" if letter == "t" else "row" for letter in letters)
    a_text, b_text = (".T" if letter == "t" else "" for letter in letters)
    return Suite(
        f"{suite.name}-{letters}",
        f"The {suite.name} shapes as `a{a_text} @ b{b_text}`.",
        tuple(
            replace(problem, a=replace(problem.a, layout=a), b=replace(problem.b, layout=b))
            for problem in suite.problems
        ),
        geomean=suite.geomean and suite.geomean * (1 - LAYOUT_TOLERANCE),
        worst=suite.worst and suite.worst * (1 - LAYOUT_TOLERANCE),
        same_speed_as=suite.name,
        is_charted=False,
    )


_DENSE = Suite(
    "dense",
    "Large aligned products.",
    problems(
        "2048x2048x2048 4096x4096x4096 8192x8192x8192 8192x14336x4096 4096x4096x14336 8192x2304x768"
    ),
    geomean=1.00,
    worst=0.95,
)

SUITES: dict[str, Suite] = {
    suite.name: suite
    for suite in [
        _DENSE,
        *(_transposed(_DENSE, letters) for letters in ("nt", "tn", "tt")),
        Suite(
            "dense-neighbours",
            "Further large aligned products, held to the dense suite's targets.",
            problems(
                "2560x2560x2560 3072x3072x3072 5120x5120x5120 6144x6144x2048 16384x1024x4096 "
                "4096x11008x4096 8192x3072x768 8192x768x3072 12288x4096x1024"
            )
            + problems("4096x6144x4096", "f16"),
            geomean=_DENSE.geomean,
            worst=_DENSE.worst,
        ),
        Suite(
            "mid",
            "Products with too few large tiles to fill the GPU.",
            problems("1024x1024x1024 256x4096x4096 512x4096x14336 128x128x65536"),
            geomean=1.00,
            worst=0.92,
        ),
        Suite(
            "decode",
            "A few rows against large weights, limited by memory bandwidth.",
            problems(
                "1x4096x4096 16x4096x4096 16x14336x4096 16x4096x14336 64x14336x4096 16x28672x8192"
            ),
            geomean=1.03,
            worst=0.97,
        ),
        Suite(
            "odd",
            "Large products whose rows are not multiples of 16 bytes.",
            problems("4095x4095x4095 4096x4096x4092 8192x50257x768 8192x768x50257"),
            geomean=2.3,
            worst=1.8,
            peers=("xla",),
            must_beat=("padded",),
        ),
        Suite(
            "odd-small",
            "Small products whose rows are not multiples of 16 bytes.",
            problems("16x50257x768 1001x1003x1005"),
            geomean=1.4,
            worst=1.2,
        ),
        Suite(
            "batched",
            "Many small products in one launch, each with its own operands.",
            problems("64x64x64", batch=4096)
            + problems("1024x1024x64", batch=96)
            + problems("128x128x128", batch=1024)
            + problems("1024x64x1024", batch=96),
            geomean=None,
            worst=0.95,
            peers=("xla",),
        ),
        *quantized_suites.SUITES,
        *fused_suites.SUITES,
        *precision_suites.SUITES,
        *ragged_suites.SUITES,
        *conv_suites.SUITES,
        *portable_suites.SUITES,
    ]
}

STUDIES = {
    accuracy_study.NAME: accuracy_study.DESCRIPTION,
    quantize_study.NAME: quantize_study.DESCRIPTION,
    ZERO_POINTS: "What zero points cost on the int4-decode shapes: uint4 codes with them, against "
    "int4 codes without.",
    "self-agreement": "Two copies of the same code, timed against each other: the timer's noise.",
    "first-call": "Tracing, compiling and running a new shape, after the first of the process.",
    "batch-invariant": "What `options(batch_invariant=True)` costs on the dense, mid and decode "
    "shapes.",
    "regret": regret_study.DESCRIPTION,
}

CONV_SECTIONS = tuple(suite.name for suite in conv_suites.SUITES)
PORTABLE_SECTIONS = tuple(suite.name for suite in portable_suites.SUITES)
PRECISION_SECTIONS = tuple(suite.name for suite in precision_suites.SUITES)
RAGGED_SECTIONS = tuple(suite.name for suite in ragged_suites.SUITES)
QUANTIZED_SECTIONS = (
    ZERO_POINTS,
    *(
        name
        for name, suite in SUITES.items()
        if suite.is_quantized and name not in PORTABLE_SECTIONS + PRECISION_SECTIONS
    ),
)

BATCH_INVARIANCE_PROBLEMS = tuple(
    problem for name in ("dense", "mid", "decode") for problem in SUITES[name].problems
)

# Two for each clock: the trace, then the wall.
SELF_AGREEMENT_PROBLEMS = problems("1024x1024x1024 16x14336x4096 8192x2304x768 4096x4096x4096")

# In no suite, so that nothing has compiled them. The first pays for what a process does once.
FIRST_CALL_PROBLEMS = problems(
    "520x520x520 1544x2056x1032 24x5128x4104 4104x3080x2056 777x1555x999 6152x776x3080"
)
