"""What jaxgemm is compared with: XLA, PyTorch, and padding by hand."""

import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxgemm._profiler.problems.arrays import Tensor
from jaxgemm._profiler.problems.base import Problem
from jaxgemm._profiler.problems.gemm import GemmProblem
from jaxgemm._profiler.problems.grouped import GroupedProblem
from jaxgemm._profiler.running import hardware
from jaxgemm._profiler.running.contenders import (
    XLA_PROGRAM,
    Builder,
    ContenderError,
    JaxProgram,
    Program,
    jaxgemm_program,
)
from jaxgemm._profiler.running.workload import Workload
from jaxgemm._timer.compilation import Compile
from jaxgemm._timer.timing import Fence

UNQUANTIZED = "unquantized"  # the peer that is XLA on 16-bit weights
SCALED_MM = "scaled_mm"  # PyTorch's product of fp8 operands with scales
K_MAJOR = "k-major"  # jaxgemm itself, on operands that are both contiguous along K
GROUPED_MM = "grouped_mm"  # PyTorch's ragged product
PLAIN_BF16 = "plain-bf16"  # jaxgemm itself, on aligned bf16 operands

OURS = jaxgemm_program()  # one object, so that a problem that recurs is compiled once

_PADDED_MULTIPLE = 64


def _padded_product(problem: GemmProblem, a: jax.Array, b: jax.Array) -> jax.Array:
    """Pads both operands, calls cuBLAS and cuts the result back, all of it timed."""
    padded = [jnp.pad(x, [(0, -size % _PADDED_MULTIPLE) for size in x.shape]) for x in (a, b)]
    # Without the barriers XLA may fold the padding back into the product.
    d = problem.with_xla(*jax.lax.optimization_barrier(padded))
    rows, columns = problem.result_shape.shape
    return jax.lax.optimization_barrier(d)[:rows, :columns]


@dataclass(frozen=True)
class TorchProgram:
    # Takes `torch`, the problem and one input set. What it returns launches the product.
    bind: Callable[..., Callable[[], Any]]

    def prepare(self, problem: Problem, set_count: int, compile: Compile) -> Builder:
        return self._build  # cuBLAS compiles nothing

    def _build(self, workload: Workload) -> "TorchContender":
        try:
            return TorchContender(workload, self.bind)
        except Exception as error:  # PyTorch's refusals have many types
            raise ContenderError(f"PyTorch raised {type(error).__name__}: {error}") from error


def _matmul(torch: Any, problem: GemmProblem, a: jax.Array, b: jax.Array) -> Callable[[], Any]:
    return functools.partial(torch.matmul, _view(torch, a, problem.a), _view(torch, b, problem.b))


def _scaled_mm(torch: Any, problem: GemmProblem, a: Any, b: Any) -> Callable[[], Any]:
    """For `a[M,K]` in groups of 128, and `b[N,K]` in those or in blocks of 128x128.

    PyTorch knows the blocks by the scales' shapes and strides. Those of groups must be contiguous
    along M or N, and those of square blocks along K.
    """

    def codes(array: Any, tensor: Tensor) -> Any:
        # As bytes, since not every release takes fp8 through DLPack.
        as_bytes = jax.lax.bitcast_convert_type(array.qvalue, jnp.uint8)
        return _view(torch, as_bytes, tensor).view(getattr(torch, array.code_type.name))

    def scale(array: Any) -> Any:
        stored = torch.from_dlpack(array.scale)
        return stored.mT.contiguous().mT if array.block == (128,) else stored

    operands = codes(a, problem.a), codes(b, problem.b), scale(a), scale(b).mT
    out_dtype = getattr(torch, problem.c.element.dtype.name)
    return functools.partial(torch._scaled_mm, *operands, out_dtype=out_dtype)


def _grouped_mm(
    torch: Any, problem: GroupedProblem, a: jax.Array, b: jax.Array, sizes: jax.Array
) -> Callable[[], Any]:
    """For bf16 operands whose rows are multiples of 16 bytes, and fewer than 1024 groups.

    PyTorch asserts on the device, which is fatal, that groups are multiples of 16 bytes if they
    divide an operand's contiguous axis. In a `GroupedProblem` they never do, so any sizes work.
    """
    ends = torch.cumsum(torch.from_dlpack(sizes), 0, dtype=torch.int32)
    operands = _view(torch, a, problem.gemm.a), _view(torch, b, problem.gemm.b)
    return functools.partial(torch._grouped_mm, *operands, offs=ends)


def _view(torch: Any, array: jax.Array, tensor: Tensor) -> Any:
    stored = torch.from_dlpack(array.block_until_ready())
    return stored.mT if tensor.is_column_major else stored


class TorchContender:
    """A product for each input set, replayed as one CUDA graph.

    It reads JAX's own buffers, since JAX has reserved most of the card's memory.
    """

    def __init__(self, workload: Workload, bind: Callable[..., Callable[[], Any]]) -> None:
        self._torch = torch = importlib.import_module("torch")
        jax.block_until_ready(workload.inputs)
        self._products = [bind(torch, workload.problem, *inputs) for inputs in workload.inputs]

        # cuBLAS sets up a stream on first use, which it cannot do during a capture.
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            self._multiply()
        torch.cuda.synchronize()
        self._graph = torch.cuda.CUDAGraph()
        # In the default mode a CUDA call from one of JAX's threads would abort the capture.
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._results = self._multiply()  # each replay writes these again
        self._results[-1].fill_(float("nan"))

    def launch(self) -> None:
        self._graph.replay()

    def wait(self) -> None:
        self._torch.cuda.synchronize()

    def fence(self) -> Fence:
        return _TorchFence(self._torch.cuda.Event())

    def last_result(self) -> jax.Array:
        return jnp.from_dlpack(self._results[-1])

    def _multiply(self) -> list[Any]:
        return [product() for product in self._products]


class _TorchFence:
    def __init__(self, event: Any) -> None:
        event.record()
        self._event = event

    def is_ready(self) -> bool:
        return bool(self._event.query())

    def block_until_ready(self) -> None:
        self._event.synchronize()


class Peer(NamedTuple):
    label: str
    program: Program

    @property
    def needs_torch(self) -> bool:
        return isinstance(self.program, TorchProgram)


PEERS = {
    "xla": Peer("XLA", XLA_PROGRAM),
    UNQUANTIZED: Peer("16-bit XLA", XLA_PROGRAM),
    K_MAJOR: Peer("K-major", OURS),
    PLAIN_BF16: Peer("jaxgemm in bf16", OURS),
    GROUPED_MM: Peer("PyTorch", TorchProgram(_grouped_mm)),
    "cublas": Peer("cuBLAS", TorchProgram(_matmul)),
    SCALED_MM: Peer("PyTorch", TorchProgram(_scaled_mm)),
    "padded": Peer(
        "padded",
        JaxProgram(_padded_product, compiler_options={"xla_gpu_enable_triton_gemm": False}),
    ),
}


def why_no_torch() -> str:
    if not hardware.on_gpu():
        return "there is no GPU"
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        return "PyTorch is not installed"
    return "" if torch.cuda.is_available() else "this build of PyTorch cannot use the GPU"
