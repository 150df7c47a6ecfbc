"""A problem's arrays on the device: many input sets, their results, and the check of a result."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgemm._profiler import hardware, verification
from jaxgemm._profiler.gemm_problem import GemmProblem

_COLD_INPUT_BYTES = 512 << 20  # about ten times Hopper's L2
_MAX_FOOTPRINT_BYTES = 4 << 30  # for a short K, whose results dwarf its inputs
_MIN_SETS, _MAX_SETS = 2, 40


def choose_set_count(problem: GemmProblem) -> int:
    """Enough input sets that each has left the cache before its next use."""
    if not hardware.on_gpu():
        return _MIN_SETS
    cold = math.ceil(_COLD_INPUT_BYTES / problem.input_bytes)
    affordable = min(_MAX_FOOTPRINT_BYTES, hardware.memory_bytes() // 4) // problem.bytes
    return max(_MIN_SETS, min(cold, affordable, _MAX_SETS))


def required_bytes(problem: GemmProblem, set_count: int, verify: bool) -> int:
    # One spare set stands for the poisoned result and for XLA's temporaries.
    return (set_count + 1) * problem.bytes + (problem.reference_bytes if verify else 0)


def untimed_jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit` without XLA's autotuner, which would take seconds on each new shape."""
    quick = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
    return jax.jit(function, compiler_options=quick, **options)


@functools.partial(untimed_jit, static_argnums=0)
def draw_inputs(problem: GemmProblem, seed: int, index: int) -> list[jax.Array]:
    return problem.draw_inputs(jax.random.fold_in(jax.random.key(seed), index))


@functools.partial(untimed_jit, static_argnums=0)
def _bounds(problem: GemmProblem, inputs: list[jax.Array], strict: jax.Array) -> Any:
    return problem.bounds(*inputs, strict=strict)


@functools.partial(untimed_jit, static_argnums=0)
def _poisoned(like: jax.ShapeDtypeStruct) -> jax.Array:
    is_integer = jnp.issubdtype(like.dtype, jnp.integer)
    return jnp.full(like.shape, jnp.iinfo(like.dtype).min if is_integer else jnp.nan, like.dtype)


@untimed_jit
def _any_wrong(result: jax.Array, bounds: verification.Bounds) -> jax.Array:
    return verification.find_wrong(result, bounds).any()


class Workload:
    """Every contender reads the same inputs. The last set is the one that is verified."""

    def __init__(self, problem: GemmProblem, set_count: int, seed: int) -> None:
        self.problem = problem
        self.inputs = [draw_inputs(problem, seed, index) for index in range(set_count)]
        self.results = [_poisoned(problem.result_shape) for _ in range(set_count)]
        self._bounds: dict[bool, verification.Bounds] = {}

    def poison_results(self) -> None:
        """So that a kernel which skips an element cannot pass on the last kernel's answer."""
        for index in range(len(self.results)):
            self.results[index] = _poisoned(self.problem.result_shape)

    def describe_errors(self, result: jax.Array, *, strict: bool) -> str:
        """What is wrong with this result of the last input set, or ""."""
        expected = self.problem.result_shape
        if (result.shape, result.dtype) != (expected.shape, expected.dtype):
            return f"the result is {jax.typeof(result)}, not {expected.dtype}{list(expected.shape)}"
        if strict not in self._bounds:
            self._bounds.clear()
            with jax.enable_x64(True):
                self._bounds[strict] = _bounds(self.problem, self.inputs[-1], strict)
        bounds = self._bounds[strict]
        if not _any_wrong(result, bounds):
            return ""
        wrong = jax.device_get(verification.find_wrong(result, bounds))
        first = tuple(int(i) for i in np.unravel_index(wrong.argmax(), wrong.shape))
        got, lower, upper = (array[first].item() for array in (result, *bounds))
        allowed = f"{lower:.9g}" if lower == upper else f"{lower:.9g} to {upper:.9g}"
        return (
            f"{wrong.sum()} of {wrong.size} elements are wrong; "
            f"the first, at {list(first)}, is {got:.9g} and should be {allowed}"
        )
