"""Compiles what is to be timed, and the untimed programs around it."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
from jax.stages import Compiled, Lowered

# Takes a program and XLA's options for it. The future raises what compiling it raised.
Compile = Callable[[Lowered, Mapping[str, Any]], Future[Compiled]]

# For what is not timed: XLA's autotuner would take seconds on each new shape.
UNTUNED = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}

_MAX_THREADS = 16  # each autotuner holds its own copy of a problem's arrays
_GRAPHS_WHILE_TRACING = "xla_enable_command_buffers_during_profiling"


def graph_options() -> dict[str, Any]:
    """XLA drops its CUDA graphs under a profiler, and the gaps would then time the host."""
    is_set = _GRAPHS_WHILE_TRACING in os.environ.get("XLA_FLAGS", "")
    return {} if is_set else {_GRAPHS_WHILE_TRACING: True}


@contextlib.contextmanager
def compiling(threads: int = 0) -> Iterator[Compile]:
    """Everything is compiled once the block ends, so nothing that is timed later is disturbed.

    XLA spends most of a compilation on one core, so many run at once.
    Callers lower on their own thread, which holds JAX's and jaxgemm's settings.
    """
    pool = ThreadPoolExecutor(threads or min(os.cpu_count() or 1, _MAX_THREADS))
    try:
        yield lambda lowered, options: pool.submit(lowered.compile, dict(options))
        pool.shutdown()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C does not wait for an autotuner


def compiling_alike() -> contextlib.AbstractContextManager[Compile]:
    """For variants of one program, in turn: the later ones keep XLA's picks for the first.

    Side by side, each would autotune the products that they share, and might pick other kernels.
    """
    return compiling(threads=1)


def untimed_jit(function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(function, compiler_options=UNTUNED)
