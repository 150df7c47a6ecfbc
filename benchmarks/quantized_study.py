"""What the sections with quantized weights compare, and how their weights are described."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

import jaxgemm
from benchmarks.quantized_suites import GRADIENT, ZERO_POINTS, with_zero_points
from benchmarks.suite import UNQUANTIZED
from jaxgemm._profiler.problems.arrays import block_name, default_scale_type
from jaxgemm._profiler.problems.gemm import GemmProblem
from jaxgemm._profiler.running.contenders import XLA_PROGRAM, JaxProgram, jaxgemm_program
from jaxgemm._profiler.running.measure import Contest


def _input_gradient(problem: GemmProblem, cotangent: jax.Array, weights: Any) -> jax.Array:
    """Nothing reads the forward product, so only the backward one is compiled."""
    x = jnp.zeros_like(problem.result_shape)
    _, pull_back = jax.vjp(lambda x: jaxgemm.gemm(x, weights), x)
    return pull_back(cotangent)[0]


FORWARD, BACKWARD = jaxgemm_program(), JaxProgram(_input_gradient)


def contests(name: str, problems: Sequence[GemmProblem]) -> list[Contest]:
    if name == ZERO_POINTS:
        pair = {"jaxgemm": FORWARD, "symmetric": FORWARD}
        return [Contest(with_zero_points(x), pair, {}, {"symmetric": x}) for x in problems]
    ours, peers = {"jaxgemm": BACKWARD if name == GRADIENT else FORWARD}, {UNQUANTIZED: XLA_PROGRAM}
    return [Contest(x, ours, peers, {UNQUANTIZED: x.unquantized}) for x in problems]


def describe_weights(problem: GemmProblem) -> str:
    """Such as "s4 b[K,N], groups of 128"."""
    codes, scaling = problem.narrow.element, problem.scaling
    if problem.a.element.is_narrow:
        place = "a[K,M]" if problem.a.is_column_major else "a[M,K]"
    else:
        place = "b[N,K]" if problem.b.is_column_major else "b[K,N]"
    parts = [f"{codes.name} {place}"]
    if scaling is None:
        parts.append("raw")
    else:
        block = block_name(scaling.block)
        kind = "per" if block.isalpha() else "groups of" if block.isdigit() else "blocks of"
        parts.append(f"{kind} {block}")
        if not codes.is_integer or scaling.element != default_scale_type(codes, problem.wide_type):
            parts.append(f"{scaling.element.name} scales")
        parts += ["zero points"] * scaling.zero_points + ["act-order"] * scaling.act_order
    if problem.wide_type.name != "bf16":
        parts.append(f"{problem.wide_type.name} activations")
    return ", ".join(parts)
