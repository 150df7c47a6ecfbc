"""A problem worked out in f64, with the error that each of its steps is allowed."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxgemm
from jaxgemm._profiler.checking import verification
from jaxgemm._profiler.checking.verification import Bounds
from jaxgemm._profiler.problems.arrays import TYPES, values_of
from jaxgemm._profiler.problems.base import Problem
from jaxgemm._profiler.problems.conv import ConvProblem, Span
from jaxgemm._profiler.problems.gemm import GemmProblem
from jaxgemm._profiler.problems.grouped import WGRAD, GroupedProblem

_MOST_PADDING = 4  # a group's rows are padded with zeros to at most this many times their number
_FEW_ROWS = 16  # or to this many


@functools.singledispatch
def bounds(problem: Problem, *inputs: Any, **rules: jax.Array) -> Bounds:
    """The least and greatest correct value of each element. Needs 64-bit mode."""
    raise NotImplementedError(f"{type(problem).__name__} has no reference")


@bounds.register
def _of_gemm(
    problem: GemmProblem,
    *inputs: Any,
    strict: jax.Array,
    postscaled: jax.Array,
    rounds_gate: jax.Array,
) -> Bounds:
    a, b, c, bias, up = problem.named(inputs)
    a, b = (_in_f64(problem, operand, postscaled) for operand in (a, b))
    epilogue, result = problem.epilogue, problem.c.element
    if result.is_integer:
        exact = int(problem.alpha) * _exact_product(problem, a, b).astype(jnp.int64)
        if c is not None:
            exact += int(problem.beta) * c.astype(jnp.int64)
        wrapped = epilogue.activate((exact if bias is None else exact + bias).astype(result.dtype))
        return Bounds(wrapped, wrapped)

    addends = [(problem.beta, c), (1.0, bias)]
    terms = [factor * x.astype(jnp.float64) for factor, x in addends if x is not None]
    # A peer rounds between the steps of an epilogue.
    peer_error = verification.partial_sum_error(result) if epilogue else 0
    error = jnp.where(strict, 0, peer_error)
    d = verification.added(_estimate(problem, a, b, strict), terms, error)
    if epilogue.activation:
        d = verification.activated(d, epilogue.activation)
    if up is not None:
        gate = verification.rounded(d, result.dtype, where=rounds_gate | problem.is_mixed)
        d = verification.multiplied(
            gate, _estimate(problem, a, _in_f64(problem, up, postscaled), strict)
        )
    return verification.rounded_bounds(d, result.dtype)


def _exact_product(problem: GemmProblem, a: jax.Array, b: jax.Array) -> jax.Array:
    """Exact for integers: 8-bit products summed over any K stay below 2^53."""
    return jnp.einsum(problem.subscripts, a, b, precision="highest")


def _estimate(
    problem: GemmProblem, a: jax.Array, b: jax.Array, strict: jax.Array
) -> verification.Estimate:
    """Of `alpha * A @ B`."""
    product = _exact_product(problem, a, b)
    typical = problem.outer(jnp.linalg.norm, a, b) / math.sqrt(problem.k)
    return verification.Estimate(
        problem.alpha * product, _slack_of_sums(problem, product, typical, strict)
    )


def _slack_of_sums(
    problem: GemmProblem, sums: jax.Array, typical: jax.Array, strict: jax.Array
) -> jax.Array:
    """`typical` is the size that the terms of each sum would reach with random signs."""
    drift = jnp.where(strict, 0, _peer_drift(problem))
    drift += verification.SCALING_ERROR * problem.is_scaled_pair
    drift += verification.accumulation_error(
        problem.a.element, problem.b.element, problem.sum_type, problem.k
    )
    return abs(problem.alpha) * drift * (2 * typical + jnp.abs(sums))


def _peer_drift(problem: GemmProblem) -> float:
    """A peer may round partial sums and dequantized operands, and need not promote fp8 sums."""
    roundings = [problem.c.element]
    if _scales_the_sum(problem):
        roundings.append(problem.wide_type)
    if problem.is_scaled_pair:
        roundings.append(TYPES["bf16"])
    unpromoted = verification.short_sum_error(problem.k) if problem.is_fp8 else 0
    return unpromoted + max(map(verification.partial_sum_error, roundings))


def _in_f64(problem: GemmProblem, operand: Any, postscaled: jax.Array) -> jax.Array:
    is_converted = problem.is_mixed or problem.is_scaled_pair
    values = _as_multiplied(problem, operand, postscaled) if is_converted else operand
    return values.astype(jnp.float64)


def _as_multiplied(problem: GemmProblem, operand: Any, postscaled: jax.Array) -> jax.Array:
    """In f32. Each weight is rounded to the wide type, unless its scale waits for a sum."""
    exact = values_of(operand, jnp.float32)
    is_weight = problem.is_mixed and isinstance(operand, jaxgemm.QuantizedArray)
    if not is_weight or _scales_the_sum(problem):
        return jax.lax.optimization_barrier(exact)
    rounded = jax.lax.optimization_barrier(exact.astype(problem.wide_type.dtype))
    return jnp.where(postscaled, exact, rounded.astype(jnp.float32))


def _scales_the_sum(problem: GemmProblem) -> bool:
    """Whether a mixed problem has a scale, and it is the same all along K."""
    return problem.scaling is not None and not problem.scaling.varies_along(problem.k)


@bounds.register
def _of_grouped(problem: GroupedProblem, a: Any, b: Any, _sizes: Any, **rules: jax.Array) -> Bounds:
    """Those of a dense product for each group. What belongs to no group must be exactly 0.

    The groups are cut out on the host, so it reads no sizes from the device.
    """
    sums_rows = problem.product == WGRAD
    if isinstance(a, jaxgemm.QuantizedArray):  # its blocks may span groups
        a = values_of(a, jnp.float32)
    sizes = np.array(problem.sizes)
    starts = np.cumsum(sizes) - sizes

    def add_group(padded: int, found: Bounds, span: tuple[jax.Array, ...]) -> tuple[Bounds, None]:
        group, start, size = span
        offsets = jnp.arange(padded)
        rows = jnp.where(offsets < size, start + offsets, len(a))
        of_b = _rows_or_zeros(b, rows) if sums_rows else b[group]
        own = bounds(problem.on_rows(padded), _rows_or_zeros(a, rows), of_b, **rules)
        place = group if sums_rows else rows
        return jax.tree.map(lambda x, part: x.at[place].set(part, mode="drop"), found, own), None

    zeros = jnp.zeros_like(problem.result_shape)
    found = Bounds(zeros, zeros)
    for groups in _of_like_size(sizes):
        step = functools.partial(add_group, int(sizes[groups].max()))
        found, _ = jax.lax.scan(step, found, (groups, starts[groups], sizes[groups]))
    return found


def _rows_or_zeros(x: jax.Array, rows: jax.Array) -> jax.Array:
    return x.at[rows].get(mode="fill", fill_value=0)


def _of_like_size(sizes: np.ndarray) -> Iterator[np.ndarray]:
    """The groups that have rows, in a few classes, each of which is one loop to compile."""
    left = np.flatnonzero(sizes)
    while left.size:
        largest = sizes[left].max()
        is_alike = (sizes[left] * _MOST_PADDING >= largest) | (largest <= _FEW_ROWS)
        yield left[is_alike]
        left = left[~is_alike]


@bounds.register
def _of_conv(problem: ConvProblem, a: jax.Array, w: jax.Array, **rules: jax.Array) -> Bounds:
    """From one matrix product for each tap. A pixel that no tap meets must be exactly 0."""
    a, w = (jnp.stack([x, x * x]) for x in (a.astype(jnp.float64), w.astype(jnp.float64)))
    exact, squares = jax.vmap(lambda a, w: _sum_over_taps(problem, a, w))(a, w)
    slack = _slack_of_sums(problem.gemm, exact, jnp.sqrt(squares), rules["strict"])
    estimate = verification.Estimate(exact, slack)
    return verification.rounded_bounds(estimate, problem.result.element.dtype)


def _sum_over_taps(problem: ConvProblem, a: jax.Array, w: jax.Array) -> jax.Array:
    along_h, along_w = problem.spans

    def add_tap(tap: jax.Array, total: jax.Array) -> jax.Array:
        r, s = jnp.divmod(tap, along_w.taps)
        pixels = (slice(None), _met_by(r, along_h)[:, None], _met_by(s, along_w))
        if problem.is_dgrad:
            return total.at[pixels].add(a @ w[r, s].T, mode="drop")
        return total + a.at[pixels].get(mode="fill", fill_value=0) @ w[r, s]

    zeros = jnp.zeros(problem.result.shape, jnp.float64)
    return jax.lax.fori_loop(0, along_h.taps * along_w.taps, add_tap, zeros)


def _met_by(tap: jax.Array, span: Span) -> jax.Array:
    """For each output, the place of this tap in the image. Padding lies past its end."""
    places = jnp.arange(span.outputs) * span.stride + tap * span.dilation - span.padding[0]
    return jnp.where(places < 0, span.size, jnp.minimum(places, span.size))
