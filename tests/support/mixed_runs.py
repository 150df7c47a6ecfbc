"""Runs `MixedValues` on chosen kernels, and compares the results with NumPy's."""

import jax
import numpy as np

import jaxgemm
from jaxgemm._base.extension import native
from support.guard_bands import launch_each_guarded
from support.launches import Launches
from support.mixed_values import f32


def assert_right(result, values, kernel, how=""):
    """NaN equals NaN."""
    expected = values.expected(kernel)
    assert result.dtype == expected.dtype
    got, expected = f32(result).reshape(expected.shape), f32(expected)
    wrong = np.argwhere((got != expected) & ~(np.isnan(got) & np.isnan(expected)))
    assert not len(wrong), (
        f"{kernel} {how} has {len(wrong)} wrong of {got.size}, first at {wrong[:4].tolist()}: "
        f"{got[*wrong[0]]}, not {expected[*wrong[0]]}, in {values.problem}"
    )


def launch_each(values, kernels, offsets=None, split_k=0):
    """By name, each kernel's result between guard bands. It compiles nothing, so it is cheap."""
    requests = [{"kernel": kernel, "split_k": split_k} for kernel in kernels]
    outcomes = launch_each_guarded(values.problem, values.buffers(), offsets, requests)
    results = {outcome.kernel: outcome.results[0] for outcome in outcomes}
    assert list(results) == list(kernels)
    return results


def check_launches(values, kernels=None, offsets=None, split_k=0):
    kernels = kernels or values.problem.kernels(offsets)
    for kernel, result in launch_each(values, kernels, offsets, split_k).items():
        assert_right(result, values, kernel, f"at {offsets} in {split_k} slices")


def gemm_operands(values):
    """`x[M, K]` and the weights `[K, N]` of a problem that has the default layout and no batch."""
    problem = values.problem
    assert (problem.x_axes, problem.codes_axes, problem.batch) == ("mk", "kn", 1)
    if problem.block is None:
        return values.x[0], values.codes[0]
    zero = None if values.zero is None else values.zero[0]
    weights = jaxgemm.QuantizedArray(values.codes[0], values.scale[0], zero, block=problem.block)
    return values.x[0], weights


def gemm_on_side(problem, x, weights, *args, **keywords):
    keywords.setdefault("out_dtype", problem.out_dtype)
    if problem.side == "b":
        return jaxgemm.gemm(x, weights, *args, **keywords)
    return jaxgemm.gemm(weights, x, *args, transpose_a=True, transpose_b=True, **keywords)


def check_through_gemm(cases):
    """Each of these values on each of its problem's kernels, at the price of one compilation."""
    runs = [(i, kernel) for i, values in enumerate(cases) for kernel in values.problem.kernels()]

    def product(operands, i, kernel):
        with jaxgemm.options(kernel=kernel):
            return gemm_on_side(cases[i].problem, *operands[i])

    launched = Launches(native())
    every_product = jax.jit(lambda operands: [product(operands, *run) for run in runs])
    results = jax.device_get(every_product([gemm_operands(values) for values in cases]))
    assert set(launched.names) == {kernel for _, kernel in runs}
    for (i, kernel), result in zip(runs, results, strict=True):
        assert_right(result, cases[i], kernel)
