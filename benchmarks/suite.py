"""What a suite is, and a short way to write its problems."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from jaxgemm._profiler.gemm_problem import GemmProblem
from jaxgemm._profiler.tensors import TYPES, Tensor

UNQUANTIZED = "unquantized"  # the peer that is XLA on 16-bit weights
SCALED_MM = "scaled_mm"  # PyTorch's product of fp8 operands with scales
K_MAJOR = "k-major"  # jaxgemm itself, on operands that are both contiguous along K


@dataclass(frozen=True)
class Suite:
    name: str
    description: str
    problems: tuple[GemmProblem, ...]
    geomean: float | None
    worst: float | None
    peers: tuple[str, ...] = ("xla", "cublas")
    must_beat: tuple[str, ...] = ()  # further peers, to be slower on every shape
    same_speed_as: str = ""  # a suite of the same sizes
    targets_at_m: Mapping[int, float] = field(default_factory=dict)
    is_charted: bool = True
    kernels: tuple[str, ...] = ()  # a glob for each problem, unless the planner has a free choice

    @property
    def is_quantized(self) -> bool:
        return UNQUANTIZED in self.peers


def problems(sizes: str, dtype: str = "bf16", batch: int = 1) -> tuple[GemmProblem, ...]:
    """Row-major problems from sizes written as "MxNxK MxNxK"."""
    tensor = Tensor(TYPES[dtype])
    shapes = [map(int, size.split("x")) for size in sizes.split()]
    return tuple(
        GemmProblem(m, n, k, tensor, tensor, tensor, batch_count=batch) for m, n, k in shapes
    )
