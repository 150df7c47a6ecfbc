"""The suites with an epilogue, against the same expression in plain JAX."""

from dataclasses import replace

from benchmarks.suites import quantized
from benchmarks.suites.suite import Suite, problems
from jaxgemm._profiler.problems.base import Epilogue
from jaxgemm._profiler.problems.gemm import GemmProblem

Problems = tuple[GemmProblem, ...]


def _biased(plain: Problems, activation: str | None) -> Problems:
    return tuple(replace(x, epilogue=Epilogue(bias=True, activation=activation)) for x in plain)


def _gated(plain: Problems, activation: str) -> Problems:
    return tuple(replace(x, epilogue=Epilogue(activation=activation, gated=True)) for x in plain)


_FUSED = Suite(
    "fused",
    "A product and its epilogue in one kernel",
    _biased(problems("8192x3072x768"), "gelu")
    + _gated(problems("8192x14336x4096 8192x2048x1024"), "silu"),
    notes="The peer is the same expression in plain JAX, such as `jax.nn.gelu(a @ b + bias)`. A "
    "gated product is `activation(a @ b) * (a @ up)`, with N columns in each weight: SwiGLU with "
    "silu, and GeGLU with gelu.",
    geomean=1.12,
    worst=1.00,
)

SUITES = [
    _FUSED,
    _FUSED.neighbours(
        "Other shapes and epilogues",
        _biased(problems("8192x2304x768"), None)
        + _biased(problems("8192x4096x1024"), "relu")
        + _biased(problems("12608x3072x768"), "gelu_exact")
        + _biased(problems("4096x6400x1600 4096x3071x1024"), "gelu")
        + _gated(problems("4096x9216x2304"), "gelu")
        + _gated(problems("2048x5632x2048 16x14336x4096"), "silu"),
    ),
    quantized.QuantizedSuite(
        "fused-quantized",
        "SwiGLU with both weights quantized",
        _gated(
            quantized.int4("8x14336x4096")
            + quantized.int8("8x14336x4096")
            + quantized.int4("4096x14336x4096"),
            "silu",
        ),
        is_charted=False,
    ),
]
