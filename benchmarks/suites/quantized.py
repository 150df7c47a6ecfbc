"""The suites with quantized weights, against XLA on 16-bit weights."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp

import jaxgemm
from benchmarks.peers import UNQUANTIZED
from benchmarks.suites.suite import Suite, problems
from jaxgemm._profiler.problems.arrays import (
    NAMED_BLOCKS,
    TYPES,
    ScaleBlock,
    Scaling,
    Tensor,
    default_scale_type,
)
from jaxgemm._profiler.problems.gemm import GemmProblem
from jaxgemm._profiler.running.contenders import JaxProgram

_GROUPS = (128, 1)
_LAYER = "14336x4096"
_DECODE = f"16x{_LAYER}"
_ROW_COUNTS = sorted([2**power for power in range(13)] + [3 * 2**power for power in range(11)])


@dataclass(frozen=True, kw_only=True)
class QuantizedSuite(Suite):
    peers: tuple[str, ...] = (UNQUANTIZED,)

    group = "quantized"
    introduction = """\
With [quantized weights](quantization.md) the peer is "16-bit XLA": XLA's product with unquantized
weights of the same shape and layout, in the activations' type. jaxgemm's weights are normal values
put through `quantize`, and their bytes include the scales. Types have
[the profiler's names](profiler.md#problems): s4 is int4, and s8 is int8."""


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


def _input_gradient(problem: GemmProblem, cotangent: jax.Array, weights: Any) -> jax.Array:
    """Nothing reads the forward product, so only the backward one is compiled."""
    x = jnp.zeros_like(problem.result_shape)
    _, pull_back = jax.vjp(lambda x: jaxgemm.gemm(x, weights), x)
    return pull_back(cotangent)[0]


def _weights_on_the_left(problem: GemmProblem) -> GemmProblem:
    """`w[N,K] @ x[M,K].T`, which is how Equinox's layers multiply."""
    activations = replace(problem.a, layout="column")
    return replace(problem, m=problem.n, n=problem.m, a=problem.b, b=activations)


int4 = functools.partial(quantized, codes="s4", block=_GROUPS)
int8 = functools.partial(quantized, codes="s8", block=NAMED_BLOCKS["channel"])

INT4_DECODE = QuantizedSuite(
    "int4-decode",
    "A few rows against int4 weights in groups of 128",
    int4("1x14336x4096 16x14336x4096 16x4096x14336 16x28672x8192"),
    geomean=2.6,
    worst=2.3,
)
_INT8_DECODE = QuantizedSuite(
    "int8-decode",
    "A few rows against int8 weights with a scale for each channel",
    int8("16x14336x4096 16x4096x14336"),
    geomean=1.7,
    worst=1.6,
)

# Those on the wall clock come last, so that the rest can share traces.
SUITES = [
    INT4_DECODE,
    INT4_DECODE.neighbours(
        "Other models' layers in int4",
        int4("8x11008x4096 32x8192x8192 4x18944x3584 16x6144x4096"),
        name="int4-neighbours",
    ),
    _INT8_DECODE,
    _INT8_DECODE.neighbours(
        "Other layers in int8, and the other layout",
        int8("8x11008x4096 4x18944x3584")
        + int8(f"{_DECODE} 32x8192x8192 16x6144x4096", layout="column"),
        name="int8-neighbours",
    ),
    QuantizedSuite(
        "formats",
        "One layer in other quantized formats",
        int4(_DECODE, block=(32, 1))
        + int4(_DECODE, scales="f16")
        + int4(_DECODE, wide="f16")
        + int4(_DECODE, act_order=True)
        + quantized(_DECODE, "e2m1", (32, 1))
        + quantized(_DECODE, "e4m3", (128, 128), layout="column")
        + quantized(_DECODE, "s4", None)
        + tuple(map(_weights_on_the_left, int4(_DECODE))),
        notes="e2m1 with ue8m0 scales is MXFP4. Act-order's time includes XLA's gather of the "
        "activations.",
        is_charted=False,
    ),
    QuantizedSuite(
        "int4-sweep",
        "One int4 layer from 1 row to 4096: the powers of two and their midpoints",
        int4(" ".join(f"{m}x{_LAYER}" for m in _ROW_COUNTS)),
        worst=0.95,
        targets_at_m={128: 1.3},
        is_charted=False,
    ),
    QuantizedSuite(
        "int4-large",
        "Many rows against int4 weights, limited by arithmetic",
        int4(f"4096x{_LAYER}"),
        geomean=0.95,
        worst=0.95,
    ),
    QuantizedSuite(
        "int4-gradient",
        "The gradient of the int4-large product with respect to its activations",
        int4("4096x4096x14336", block=_GROUPS[::-1], layout="column"),
        notes="It is from `jax.vjp`, with the weights still packed. The row shows the backward "
        "product, `dy @ w.T`, in which the groups of 128 lie across K.",
        program=JaxProgram(_input_gradient),
        worst=0.8,
    ),
]
