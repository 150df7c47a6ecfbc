"""A problem's arrays on the device, and the untimed programs that draw, poison and check them."""

import functools
import math
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.stages import Compiled

from jaxgemm._profiler.checking import reference, verification
from jaxgemm._profiler.problems.arrays import Operand
from jaxgemm._profiler.problems.base import Problem
from jaxgemm._profiler.running import hardware
from jaxgemm._timer.compilation import UNTUNED, Compile, compiling

# `start(function, *arguments)` is `function(*arguments, compile)`, which starts a compilation.
Start = Callable[..., Any]

# Otherwise XLA may skip the rounding of a dequantized weight, which the kernels do not.
_OPTIONS = UNTUNED | {"xla_allow_excess_precision": False}

_COLD_INPUT_BYTES = 512 << 20  # about ten times Hopper's L2
_COLD_NARROW_BYTES = 256 << 20  # for a narrow operand alone, however large the other is
_MAX_FOOTPRINT_BYTES = 4 << 30  # for a short K, whose results dwarf its inputs
_MIN_SETS, _MAX_SETS = 2, 40


def once_each(compile: Compile) -> Start:
    """Compiling takes no arrays. Once this is dropped, inputs last only as long as their users."""
    return functools.cache(lambda start, *arguments: start(*arguments, compile))


class Helpers:
    """A problem's untimed programs. Problems share those they can."""

    def __init__(self, problem: Problem, start: Start, verify: bool = True) -> None:
        result = problem.result_shape
        self.sources = [start(_source, x, position) for position, x in enumerate(problem.inputs)]
        self.poisoned = start(_poisoned, result)
        self.bounds = start(_bounds, problem) if verify else None
        self.any_wrong = start(_any_wrong, result) if verify else None


def _start(compile: Compile, function: Callable[..., Any], *arguments: Any) -> Future[Compiled]:
    return compile(jax.jit(function).lower(*arguments), _OPTIONS)


def _source(operand: Operand, position: int, compile: Compile) -> Callable[[int, int], Any]:
    """Draws one input of each set, and keeps it for every problem that has the same input."""

    def draw(seed: jax.Array, set_index: jax.Array) -> Any:
        key = jax.random.fold_in(jax.random.key(seed), set_index)
        return operand.draw(jax.random.fold_in(key, position))

    program = _start(compile, draw, np.int32(0), np.int32(0))
    return functools.cache(lambda *numbers: program.result()(*map(np.int32, numbers)))


def _poisoned(like: jax.ShapeDtypeStruct, compile: Compile) -> Future[Compiled]:
    poison = jnp.iinfo(like.dtype).min if jnp.issubdtype(like.dtype, jnp.integer) else jnp.nan
    return _start(compile, lambda: jnp.full(like.shape, poison, like.dtype))


def _bounds(problem: Problem, compile: Compile) -> Future[Compiled]:
    def bounds(inputs: list[Any], rules: dict[str, jax.Array]) -> verification.Bounds:
        return reference.bounds(problem, *inputs, **rules)

    shapes = problem.input_shapes
    rules = dict.fromkeys(("strict", "postscaled", "rounds_gate"), np.True_)
    with jax.enable_x64(True):
        return _start(compile, bounds, shapes, rules)


def _any_wrong(result: Any, compile: Compile) -> Future[Compiled]:
    def any_wrong(result: jax.Array, bounds: verification.Bounds) -> jax.Array:
        return verification.find_wrong(result, bounds).any()

    return _start(compile, any_wrong, result, verification.Bounds(result, result))


def choose_set_count(problem: Problem) -> int:
    """Enough input sets that each has left the cache before its next use."""
    if not hardware.on_gpu():
        return _MIN_SETS
    cold = math.ceil(_COLD_INPUT_BYTES / problem.input_bytes)
    if problem.gemm.is_mixed:
        narrow = next(operand for operand in problem.inputs if operand.element.is_narrow)
        cold = max(cold, math.ceil(_COLD_NARROW_BYTES / narrow.bytes))
    affordable = min(_MAX_FOOTPRINT_BYTES, hardware.memory_bytes() // 4) // problem.stored_bytes
    return max(_MIN_SETS, min(cold, affordable, _MAX_SETS))


def required_bytes(problem: Problem, set_count: int, verify: bool) -> int:
    # One spare set stands for the poisoned result and for XLA's temporaries.
    return (set_count + 1) * problem.stored_bytes + (problem.reference_bytes if verify else 0)


class Workload:
    """Every contender reads the same inputs. The last set is the one that is verified."""

    def __init__(
        self, problem: Problem, set_count: int, seed: int, helpers: Helpers | None = None
    ) -> None:
        if helpers is None:
            with compiling() as compile:
                helpers = Helpers(problem, once_each(compile))
        self.problem = problem
        self._helpers = helpers
        poisoned = helpers.poisoned.result()
        self.inputs = [[draw(seed, i) for draw in helpers.sources] for i in range(set_count)]
        self.results = [poisoned() for _ in range(set_count)]
        self._bounds: dict[tuple[bool, ...], verification.Bounds] = {}

    def poison_results(self) -> None:
        """So that a kernel which skips an element cannot pass on the last kernel's answer."""
        for index in range(len(self.results)):
            self.results[index] = self._helpers.poisoned.result()()

    def describe_errors(
        self,
        result: jax.Array,
        *,
        strict: bool,
        postscaled: bool = False,
        rounds_gate: bool = False,
    ) -> str:
        """What is wrong with this result of the last input set, or "".

        `postscaled` says that its kernel scales the sums of groups, and so rounds no weight.
        `rounds_gate` says that it rounds the activated gate even if no operand is narrow.
        """
        expected = self.problem.result_shape
        if (result.shape, result.dtype) != (expected.shape, expected.dtype):
            return f"the result is {jax.typeof(result)}, not {expected.dtype}{list(expected.shape)}"
        assert self._helpers.bounds and self._helpers.any_wrong
        rules = {"strict": strict, "postscaled": postscaled, "rounds_gate": rounds_gate}
        key = tuple(rules.values())
        if key not in self._bounds:
            self._bounds.clear()
            find_bounds = self._helpers.bounds.result()
            self._bounds[key] = find_bounds(self.inputs[-1], jax.tree.map(np.bool_, rules))
        bounds = self._bounds[key]
        if not self._helpers.any_wrong.result()(result, bounds):
            return ""
        wrong = jax.device_get(verification.find_wrong(result, bounds))
        first = tuple(int(i) for i in np.unravel_index(wrong.argmax(), wrong.shape))
        got, lower, upper = (array[first].item() for array in (result, *bounds))
        allowed = f"{lower:.9g}" if lower == upper else f"{lower:.9g} to {upper:.9g}"
        return (
            f"{wrong.sum()} of {wrong.size} elements are wrong; "
            f"the first, at {list(first)}, is {got:.9g} and should be {allowed}"
        )
