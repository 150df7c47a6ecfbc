"""What jaxgemm is compared with: XLA, cuBLAS through PyTorch, and padding by hand."""

import importlib
from typing import Any

import jax
import jax.numpy as jnp

from jaxgemm._profiler import hardware
from jaxgemm._profiler.compilation import Compile
from jaxgemm._profiler.contenders import XLA_PROGRAM, Builder, Fence, JaxProgram, Program
from jaxgemm._profiler.gemm_problem import GemmProblem
from jaxgemm._profiler.workload import Workload

_PADDED_MULTIPLE = 64


def _padded_product(problem: GemmProblem, a: jax.Array, b: jax.Array) -> jax.Array:
    """Pads both operands, calls cuBLAS and cuts the result back, all of it timed."""
    padded = [jnp.pad(x, [(0, -size % _PADDED_MULTIPLE) for size in x.shape]) for x in (a, b)]
    # Without the barriers XLA may fold the padding back into the product.
    d = problem.with_xla(*jax.lax.optimization_barrier(padded))
    rows, columns = problem.result_shape.shape
    return jax.lax.optimization_barrier(d)[:rows, :columns]


class TorchProgram:
    def prepare(self, problem: GemmProblem, set_count: int, compile: Compile) -> Builder:
        return TorchContender  # cuBLAS compiles nothing


class TorchContender:
    """`torch.matmul` on each input set, replayed as one CUDA graph.

    It reads JAX's own buffers, since JAX has reserved most of the card's memory.
    """

    def __init__(self, workload: Workload) -> None:
        self._torch = torch = importlib.import_module("torch")
        problem = workload.problem
        jax.block_until_ready(workload.inputs)
        self._operands = [
            (self._view(a, problem.a.is_column_major), self._view(b, problem.b.is_column_major))
            for a, b in workload.inputs
        ]
        self._results = [a.new_empty(problem.result_shape.shape) for a, _ in self._operands]

        # cuBLAS sets up a stream on first use, which it cannot do during a capture.
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            self._multiply()
        torch.cuda.synchronize()
        self._graph = torch.cuda.CUDAGraph()
        # In the default mode a CUDA call from one of JAX's threads would abort the capture.
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._multiply()
        self._results[-1].fill_(float("nan"))

    def launch(self) -> None:
        self._graph.replay()

    def wait(self) -> None:
        self._torch.cuda.synchronize()

    def fence(self) -> Fence:
        return _TorchFence(self._torch.cuda.Event())

    def last_result(self) -> jax.Array:
        return jnp.from_dlpack(self._results[-1])

    def _view(self, array: jax.Array, transposed: bool) -> Any:
        tensor = self._torch.from_dlpack(array)
        return tensor.mT if transposed else tensor

    def _multiply(self) -> None:
        for (a, b), result in zip(self._operands, self._results, strict=True):
            self._torch.matmul(a, b, out=result)


class _TorchFence:
    def __init__(self, event: Any) -> None:
        event.record()
        self._event = event

    def is_ready(self) -> bool:
        return bool(self._event.query())

    def block_until_ready(self) -> None:
        self._event.synchronize()


PEERS: dict[str, Program] = {
    "xla": XLA_PROGRAM,
    "cublas": TorchProgram(),
    "padded": JaxProgram(_padded_product, compiler_options={"xla_gpu_enable_triton_gemm": False}),
}


def why_no_torch() -> str:
    if not hardware.on_gpu():
        return "there is no GPU"
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        return "PyTorch is not installed"
    return "" if torch.cuda.is_available() else "this build of PyTorch cannot use the GPU"
