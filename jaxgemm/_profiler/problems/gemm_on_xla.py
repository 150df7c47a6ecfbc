"""XLA's own way to compute a `GemmProblem`, against which jaxgemm is timed."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from jaxgemm._profiler.problems.operand import Operand, values_of
from jaxgemm._quant import blocks

if TYPE_CHECKING:
    from jaxgemm._profiler.problems.gemm import GemmProblem


def compute(problem: "GemmProblem", *inputs: Any) -> jax.Array:
    """The epilogue is in the result's type, as a model has it and as XLA's patterns expect.

    It is never asked for f16 or fast sums, which not all of XLA's backends have.
    """
    a, b, c, bias, up = problem.named(inputs)
    d = _product(problem, a, b, c)
    d = problem.epilogue.activate(d if bias is None else d + bias)
    return d if up is None else d * _product(problem, a, up, None)


def _product(problem: "GemmProblem", a: Any, b: Any, c: jax.Array | None) -> jax.Array:
    result_dtype = problem.c.element.dtype
    factors, scale = _factors(problem, a, b)
    # A conversion after an fp8 product would be a pass of its own.
    writes_result = factors[0].dtype == result_dtype or problem.is_fp8
    is_plain = writes_result and problem.alpha == 1 and c is None and scale is None
    is_exact = jnp.issubdtype(factors[0].dtype, jnp.integer)
    accumulator_dtype = jnp.int32 if is_exact else jnp.float32
    d = jnp.einsum(
        problem.subscripts,
        *factors,
        precision=problem.operand_precision,
        preferred_element_type=result_dtype if is_plain else accumulator_dtype,
    )
    if is_plain:
        return d
    epilogue_dtype = jnp.int32 if problem.c.element.is_integer else jnp.float32
    d = problem.scalar(problem.alpha) * d.astype(epilogue_dtype)
    if scale is not None:
        d *= scale
    if c is not None:
        d += problem.scalar(problem.beta) * c.astype(epilogue_dtype)
    return d.astype(result_dtype)


def _factors(problem: "GemmProblem", a: Any, b: Any) -> tuple[list[jax.Array], jax.Array | None]:
    """What XLA multiplies, and a scale for the result if an 8-bit pair's can wait for it."""
    scalings = list(filter(None, problem.pair_scalings))
    if any(each.varies_along(problem.k) or each.zero_points for each in scalings):
        return [values_of(x, jnp.bfloat16) for x in (a, b)], None
    codes = [getattr(x, "qvalue", x) for x in (a, b)] if scalings else [a, b]
    if not problem.is_fp8:
        codes = [values_of(x, problem.xla_operand_dtype) for x in codes]
    if not scalings:
        return codes, None
    return codes, problem.outer(jnp.sum, *map(_spread_scale, (a, b), problem.inputs))


def _spread_scale(array: Any, operand: Operand) -> jax.Array:
    """In f32, and made to broadcast against the codes."""
    if operand.scaling is None:
        return jnp.ones((1, 1), jnp.float32)
    return blocks.spread(array.scale.astype(jnp.float32), operand.shape, operand.block)
