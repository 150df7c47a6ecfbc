"""A contender is one way to compute a workload's products, compiled and ready to be timed."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import jax
from jax.stages import Compiled

import jaxgemm
from jaxgemm._profiler.problems.base import Problem
from jaxgemm._profiler.running.workload import Compile, Workload, untimed_jit

_GRAPHS_WHILE_TRACING = "xla_enable_command_buffers_during_profiling"


def graph_options() -> dict[str, Any]:
    """XLA drops its CUDA graphs under a profiler, and the gaps would then time the host."""
    is_set = _GRAPHS_WHILE_TRACING in os.environ.get("XLA_FLAGS", "")
    return {} if is_set else {_GRAPHS_WHILE_TRACING: True}


class ContenderError(RuntimeError):
    """Another framework cannot run the problem."""


class Fence(Protocol):
    def is_ready(self) -> bool: ...

    def block_until_ready(self) -> object: ...


class Contender(Protocol):
    def launch(self) -> None:
        """Enqueues one call: a product for each input set."""

    def wait(self) -> None:
        """Returns when every call has finished. Adds no work of its own to the device."""

    def fence(self) -> Fence:
        """Ready once the calls enqueued so far have finished, whatever is enqueued later."""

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

    def fence(self) -> Fence:
        # The next call takes the results away, so wait for something computed from them.
        return _first_element(self.last_result())

    def last_result(self) -> jax.Array:
        return self._workload.results[-1]


@untimed_jit
def _first_element(array: jax.Array) -> jax.Array:
    return -array[(0,) * array.ndim]


def jaxgemm_program(**options: Any) -> JaxProgram:
    """The planner's choice, under these `jaxgemm.options`."""
    return JaxProgram(lambda problem, *inputs: problem.with_jaxgemm(*inputs), options)


XLA_PROGRAM = JaxProgram(lambda problem, *inputs: problem.with_xla(*inputs))
