"""The suites of plain 16-bit products."""

from dataclasses import replace

from benchmarks.suites.suite import LAYOUT_TOLERANCE, Suite, problems

_WITH_CUBLAS = ("xla", "cublas")


def _transposed(suite: Suite, letters: str) -> Suite:
    """`letters` has a "t" for each of a and b that is stored transposed."""
    a, b = ("column" if letter == "t" else "row" for letter in letters)
    a_text, b_text = (".T" if letter == "t" else "" for letter in letters)
    return replace(
        suite,
        name=f"{suite.name}-{letters}",
        summary=f"The {suite.name} shapes as `a{a_text} @ b{b_text}`",
        problems=tuple(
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
    "Large aligned products",
    problems(
        "2048x2048x2048 4096x4096x4096 8192x8192x8192 8192x14336x4096 4096x4096x14336 8192x2304x768"
    ),
    geomean=1.01,
    worst=0.98,
    peers=_WITH_CUBLAS,
)
_MID = Suite(
    "mid",
    "Products with too few large tiles to fill the GPU",
    problems("1024x1024x1024 256x4096x4096 512x4096x14336 128x128x65536"),
    geomean=1.03,
    worst=0.95,
    peers=_WITH_CUBLAS,
)

SUITES = [
    _DENSE,
    *(_transposed(_DENSE, letters) for letters in ("nt", "tn", "tt")),
    _DENSE.neighbours(
        "Further large aligned products",
        problems(
            "2560x2560x2560 3072x3072x3072 5120x5120x5120 6144x6144x2048 16384x1024x4096 "
            "4096x11008x4096 8192x3072x768 8192x768x3072 12288x4096x1024"
        )
        + problems("4096x6144x4096", "f16"),
    ),
    _MID,
    _MID.neighbours(
        "Further such products",
        problems(
            "1536x1536x1536 384x5120x5120 2048x768x3072 640x2304x2048 768x4096x4096 1792x1792x1792"
        ),
        is_charted=False,
    ),
    Suite(
        "short-k",
        "A large result from a short K, limited by its stores",
        problems("8192x8192x16 8192x8192x64 4096x16384x32 16384x2048x64"),
        geomean=1.00,
        worst=0.95,
        peers=_WITH_CUBLAS,
        is_charted=False,
    ),
    Suite(
        "decode",
        "A few rows against large weights, limited by memory bandwidth",
        problems(
            "1x4096x4096 16x4096x4096 16x14336x4096 16x4096x14336 64x14336x4096 16x28672x8192"
        ),
        geomean=1.03,
        worst=0.98,
        peers=_WITH_CUBLAS,
    ),
    Suite(
        "odd",
        "Large products whose rows are not multiples of 16 bytes",
        problems("4095x4095x4095 4096x4096x4092 8192x50257x768 8192x768x50257"),
        geomean=2.4,
        worst=1.3,
        must_beat=("padded",),
    ),
    Suite(
        "odd-small",
        "Small products whose rows are not multiples of 16 bytes",
        problems("16x50257x768 1001x1003x1005"),
        geomean=1.6,
        worst=1.2,
        peers=_WITH_CUBLAS,
    ),
    Suite(
        "batched",
        "Many small products in one launch, each with its own operands",
        problems("64x64x64", batch=4096)
        + problems("1024x1024x64", batch=96)
        + problems("128x128x128", batch=1024)
        + problems("1024x64x1024", batch=96),
        worst=0.95,
    ),
]
