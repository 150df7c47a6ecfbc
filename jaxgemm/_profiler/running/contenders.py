"""A contender is one way to compute a workload's products, compiled and ready to be timed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import jax
from jax.stages import Compiled

import jaxgemm
from jaxgemm._base.options import ignoring_time
from jaxgemm._profiler.problems.base import Problem
from jaxgemm._profiler.running.workload import Workload
from jaxgemm._timer import timing
from jaxgemm._timer.compilation import Compile, graph_options, untimed_jit


class ContenderError(RuntimeError):
    """Another framework cannot run the problem."""


class Contender(timing.Timed, Protocol):
    """Its call computes a product for each input set."""

    def last_result(self) -> jax.Array:
        """The result of the last input set."""


Builder = Callable[[Workload], Contender]


class Program(Protocol):
    def prepare(self, problem: Problem, set_count: int, compile: Compile) -> Builder:
        """Starts whatever compiling the contender needs."""


@dataclass(frozen=True)
class JaxProgram:
    """One jitted call that holds every input set. It is compiled before any array exists.

    The sets are separate arguments and every product is a result, so XLA can neither merge nor
    drop any. Results overwrite the previous call's, by donation: memory stays bounded however far
    the host runs ahead, and fixed addresses let XLA replay its CUDA graph unchanged.
    """

    product: Callable[..., jax.Array]  # of the problem, then one input set
    options: Mapping[str, Any] = field(default_factory=dict)  # for `jaxgemm.options`
    compiler_options: Mapping[str, Any] = field(default_factory=dict)

    def prepare(self, problem: Problem, set_count: int, compile: Compile) -> Builder:
        traced_once = jax.jit(lambda inputs: self.product(problem, *inputs))

        def call(input_sets: list[list[jax.Array]], _results: list[jax.Array]) -> list[jax.Array]:
            return [traced_once(inputs) for inputs in input_sets]

        with jaxgemm.options(**self.options):
            lowered = jax.jit(call, donate_argnums=1, keep_unused=True).lower(
                [problem.input_shapes] * set_count, [problem.result_shape] * set_count
            )
        compiled = compile(lowered, {**self.compiler_options, **graph_options()})
        return lambda workload: JaxContender(workload, compiled.result())


class JaxContender:
    def __init__(self, workload: Workload, call: Compiled) -> None:
        self._workload, self._call = workload, call

    def launch(self) -> None:
        self._workload.results = self._call(self._workload.inputs, self._workload.results)

    def wait(self) -> None:
        self.last_result().block_until_ready()

    def fence(self) -> timing.Fence:
        # The next call takes the results away, so wait for something computed from them.
        return _first_element(self.last_result())

    def last_result(self) -> jax.Array:
        return self._workload.results[-1]


@untimed_jit
def _first_element(array: jax.Array) -> jax.Array:
    return -array[(0,) * array.ndim]


def jaxgemm_program(**options: Any) -> JaxProgram:
    """The planner's choice under these `jaxgemm.options`, even where XLA may be faster."""
    product = ignoring_time()(lambda problem, *inputs: problem.with_jaxgemm(*inputs))
    return JaxProgram(product, options)


ROUTED_PROGRAM = JaxProgram(lambda problem, *inputs: problem.with_jaxgemm(*inputs))
XLA_PROGRAM = JaxProgram(lambda problem, *inputs: problem.with_xla(*inputs))
