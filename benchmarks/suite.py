"""What a suite is, and a short way to write its problems."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Generic, Self, TypeVar

from jaxgemm._profiler.problems.arrays import TYPES, Tensor
from jaxgemm._profiler.problems.base import Problem
from jaxgemm._profiler.problems.gemm import GemmProblem

UNQUANTIZED = "unquantized"  # the peer that is XLA on 16-bit weights
SCALED_MM = "scaled_mm"  # PyTorch's product of fp8 operands with scales
K_MAJOR = "k-major"  # jaxgemm itself, on operands that are both contiguous along K
GROUPED_MM = "grouped_mm"  # PyTorch's ragged product
PLAIN_BF16 = "plain-bf16"  # jaxgemm itself, on aligned bf16 operands

_Problem = TypeVar("_Problem", bound=Problem, covariant=True)


@dataclass(frozen=True)
class Suite(Generic[_Problem]):
    name: str
    description: str
    problems: tuple[_Problem, ...]
    geomean: float | None
    worst: float | None
    peers: tuple[str, ...] = ("xla", "cublas")
    must_beat: tuple[str, ...] = ()  # further peers, to be slower on every shape
    also_timed: tuple[str, ...] = ()  # further peers, which count for no target
    same_speed_as: str = ""  # a suite of the same sizes
    targets_at_m: Mapping[int, float] = field(default_factory=dict)
    is_charted: bool = True
    kernels: tuple[str, ...] = ()  # a glob for each problem, unless the planner has a free choice

    @property
    def shown_peers(self) -> tuple[str, ...]:
        return self.peers + self.must_beat + self.also_timed

    @property
    def is_quantized(self) -> bool:
        return UNQUANTIZED in self.peers

    def only(self, is_wanted: Callable[[Problem], bool]) -> Self:
        wanted = [is_wanted(problem) for problem in self.problems]
        problems = tuple(compress(self.problems, wanted))
        kernels = tuple(compress(self.kernels, wanted))
        return replace(self, problems=problems, kernels=kernels)


def problems(sizes: str, dtype: str = "bf16", batch: int = 1) -> tuple[GemmProblem, ...]:
    """Row-major problems from sizes written as "MxNxK MxNxK"."""
    tensor = Tensor(TYPES[dtype])
    shapes = [map(int, size.split("x")) for size in sizes.split()]
    return tuple(
        GemmProblem(m, n, k, tensor, tensor, tensor, batch_count=batch) for m, n, k in shapes
    )
