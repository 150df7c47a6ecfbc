"""Which combinations of the flags make no product that the API can be asked for."""

from typing import TYPE_CHECKING

from jaxgemm._profiler.problems.arrays import (
    INTERLEAVED_A,
    INTERLEAVED_B,
    INTERLEAVED_RUN,
    TYPES,
    ElementType,
    default_sum_type,
)

if TYPE_CHECKING:
    from jaxgemm._profiler.problems.gemm import GemmProblem


def why_unsupported(problem: "GemmProblem") -> str:
    whole_scalars = all(x % 1 == 0 and abs(x) < 2**31 for x in (problem.alpha, problem.beta))
    if problem.c.element.is_integer and not (problem.has_integer_operands and whole_scalars):
        return "an s32 result needs integer operands, and s32 values for alpha and beta"
    for operand in problem.inputs:
        if operand.scaling and operand.scaling.zero_points and not operand.element.is_integer:
            return f"zero points need integer codes, not {operand.element.name}"
    if problem.is_scaled_pair and problem.c.element.is_integer:
        return "operands with scales need a floating-point result"
    if any(each and each.act_order for each in problem.pair_scalings):
        return "act-order is for a narrow operand against f16 or bf16"
    needs_floats = problem.epilogue.gated or problem.epilogue.activation not in (None, "relu")
    if needs_floats and problem.c.element.is_integer:
        return "a gate, or an activation other than relu, needs a floating-point result"
    if problem.accum and problem.accum != _optional_sum_type(problem):
        operands = f"{problem.a.element.name} by {problem.b.element.name}"
        default = default_sum_type(problem.a.element, problem.b.element).name
        return f"{operands} is summed in {default}, not {problem.accum.name}"
    if problem.a.is_interleaved or problem.b.is_interleaved:
        return _why_not_interleaved(problem)
    return _why_not_gated(problem) if problem.epilogue.gated else ""


def _optional_sum_type(problem: "GemmProblem") -> ElementType | None:
    if problem.is_fp8:
        return TYPES["fast"]
    return problem.a.element if problem.a.element == problem.b.element == TYPES["f16"] else None


def _why_not_interleaved(problem: "GemmProblem") -> str:
    needed = f"s8:{INTERLEAVED_A}", f"s8:{INTERLEAVED_B}", "s32"
    if (str(problem.a), str(problem.b), problem.c.element.name) != needed:
        return "an interleaved product needs A={}, B={} and C={}".format(*needed)
    if problem.k % INTERLEAVED_RUN:
        return f"interleaved operands need a multiple of {INTERLEAVED_RUN} for K, not {problem.k}"
    if problem.alpha != 1 or problem.beta or problem.epilogue:
        return "an interleaved product is a dot_general, which has no alpha, beta or epilogue"
    return ""


def _why_not_gated(problem: "GemmProblem") -> str:
    if problem.alpha != 1 or problem.beta or problem.epilogue.bias:
        return "a gated product has no alpha, beta or bias"
    if problem.a.element.is_narrow or problem.c.element.dtype != problem.a.element.dtype:
        return "a gated product needs a wide A, and its result has A's type"
    is_b_transposed = problem.b.is_column_major and problem.scaling is None
    if problem.a.is_column_major or problem.c.is_column_major or is_b_transposed:
        return "gated_gemm takes row-major arrays, or a B with scales in either layout"
    if problem.scaling and problem.scaling.act_order:
        return "weights with different act-orders cannot share a kernel"
    return ""
