"""What the profiler needs of a problem, whatever its operation."""

import abc
from typing import TYPE_CHECKING, Any, ClassVar

import jax

from jaxgemm._profiler.checking.verification import Bounds
from jaxgemm._profiler.problems.operand import Operand

if TYPE_CHECKING:
    from jaxgemm._profiler.problems.gemm import GemmProblem


class Problem(abc.ABC):
    """Each operation has a frozen dataclass of these, and a space in `operations.py`."""

    kind: ClassVar[str]  # as the CSV report names the operation
    size_heading: ClassVar[str] = "MxNxK"
    size_width: ClassVar[int] = 20  # in the terminal

    @staticmethod
    @abc.abstractmethod
    def native_kernels() -> list[Any]:
        """The extension's kernels for this operation."""

    @property
    @abc.abstractmethod
    def gemm(self) -> "GemmProblem":
        """The matrix product that a kernel sees in it, with its types, layouts and scales."""

    @property
    @abc.abstractmethod
    def size(self) -> str: ...

    @property
    @abc.abstractmethod
    def variant(self) -> str:
        """Everything but the size."""

    @abc.abstractmethod
    def arguments(self) -> dict[str, int | float | str]:
        """The flags that ask for this problem, which are also its CSV columns."""

    @abc.abstractmethod
    def why_unsupported(self) -> str:
        """Why no kernel can be asked for this problem, or ""."""

    # Arrays

    @property
    @abc.abstractmethod
    def inputs(self) -> list[Operand]: ...

    @property
    @abc.abstractmethod
    def result(self) -> Operand: ...

    @property
    def input_shapes(self) -> list[Any]:
        return [operand.abstract for operand in self.inputs]

    @property
    def result_shape(self) -> jax.ShapeDtypeStruct:
        return self.result.abstract

    # Cost

    @property
    @abc.abstractmethod
    def flops(self) -> int: ...

    @property
    def input_bytes(self) -> int:
        return sum(operand.bytes for operand in self.inputs)

    @property
    def stored_bytes(self) -> int:
        return self.input_bytes + self.result.bytes

    @property
    def bytes(self) -> int:
        """The least traffic: each input read once and the result written once."""
        return self.stored_bytes

    @property
    @abc.abstractmethod
    def reference_bytes(self) -> int:
        """The memory that verification takes."""

    # Ways to compute it, from one input set

    @abc.abstractmethod
    def with_jaxgemm(self, *inputs: Any) -> jax.Array: ...

    @abc.abstractmethod
    def with_xla(self, *inputs: Any) -> jax.Array: ...

    @abc.abstractmethod
    def bounds(self, *inputs: Any, **rules: jax.Array) -> Bounds:
        """The least and greatest correct value of each element, under `reference.bounds`' rules."""
