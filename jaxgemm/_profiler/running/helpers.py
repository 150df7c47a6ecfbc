"""The untimed programs that draw, poison and check arrays. Problems share those they can."""

import functools
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.stages import Compiled

from jaxgemm._profiler.checking import verification
from jaxgemm._profiler.problems.base import Problem
from jaxgemm._profiler.problems.operand import Operand
from jaxgemm._profiler.running.compilation import UNTUNED, Compile

# Otherwise XLA may skip the rounding of a dequantized weight, which the kernels do not.
_OPTIONS = UNTUNED | {"xla_allow_excess_precision": False}


class InputSource:
    """Draws one input of each set, and keeps it for every problem that has the same input."""

    def __init__(self, draw: Future[Compiled]) -> None:
        self._draw = draw
        self._drawn: dict[tuple[int, int], Any] = {}

    def get(self, seed: int, set_index: int) -> Any:
        if (seed, set_index) not in self._drawn:
            self._drawn[seed, set_index] = self._draw.result()(np.int32(seed), np.int32(set_index))
        return self._drawn[seed, set_index]


@dataclass(frozen=True)
class Helpers:
    sources: list[InputSource]
    poisoned: Future[Compiled]
    bounds: Future[Compiled] | None  # these two are None without verification
    any_wrong: Future[Compiled] | None


class HelperCompiler:
    """Compiling takes no arrays. Once this is dropped, inputs last only as long as their users."""

    def __init__(self, compile: Compile, verify: bool = True) -> None:
        self._verify = verify
        self._source = functools.cache(functools.partial(_start_source, compile))
        self._poisoned = functools.cache(functools.partial(_start_poisoned, compile))
        self._bounds = functools.cache(functools.partial(_start_bounds, compile))
        self._any_wrong = functools.cache(functools.partial(_start_any_wrong, compile))

    def helpers_for(self, problem: Problem) -> Helpers:
        result = problem.result_shape
        return Helpers(
            [self._source(operand, position) for position, operand in enumerate(problem.inputs)],
            self._poisoned(result),
            self._bounds(problem) if self._verify else None,
            self._any_wrong(result) if self._verify else None,
        )


def _start(compile: Compile, function: Callable[..., Any], *arguments: Any) -> Future[Compiled]:
    return compile(jax.jit(function).lower(*arguments), _OPTIONS)


def _start_source(compile: Compile, operand: Operand, position: int) -> InputSource:
    def draw(seed: jax.Array, set_index: jax.Array) -> Any:
        key = jax.random.fold_in(jax.random.key(seed), set_index)
        return operand.draw(jax.random.fold_in(key, position))

    return InputSource(_start(compile, draw, np.int32(0), np.int32(0)))


def _start_poisoned(compile: Compile, like: jax.ShapeDtypeStruct) -> Future[Compiled]:
    poison = jnp.iinfo(like.dtype).min if jnp.issubdtype(like.dtype, jnp.integer) else jnp.nan
    return _start(compile, lambda: jnp.full(like.shape, poison, like.dtype))


def _start_bounds(compile: Compile, problem: Problem) -> Future[Compiled]:
    def bounds(inputs: list[Any], rules: dict[str, jax.Array]) -> verification.Bounds:
        return problem.bounds(*inputs, **rules)

    shapes = problem.input_shapes
    with jax.enable_x64(True):
        return _start(
            compile,
            bounds,
            shapes,
            dict.fromkeys(("strict", "postscaled", "rounds_gate"), np.True_),
        )


def _start_any_wrong(compile: Compile, result: Any) -> Future[Compiled]:
    def any_wrong(result: jax.Array, bounds: verification.Bounds) -> jax.Array:
        return verification.find_wrong(result, bounds).any()

    return _start(compile, any_wrong, result, verification.Bounds(result, result))
