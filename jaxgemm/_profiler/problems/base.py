"""What the profiler needs of a problem, whatever its operation."""

import abc
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import jax

from jaxgemm._base import extension
from jaxgemm._explain.report import ACTIVATION_NAMES
from jaxgemm._profiler.problems.arrays import Operand

# JAX's own functions, since they are what the kernels are checked against.
_NOT_IN_NN = {"gelu_exact": functools.partial(jax.nn.gelu, approximate=False)}
ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    name: _NOT_IN_NN.get(name) or getattr(jax.nn, name) for name in ACTIVATION_NAMES
}
DEFAULT_GATE = "silu"


@dataclass(frozen=True)
class Epilogue:
    bias: bool = False  # one value for each column of the result
    activation: str | None = None
    gated: bool = False  # `activation(A @ B) * (A @ Up)`, where Up is laid out like B

    def __bool__(self) -> bool:
        return self != Epilogue()

    def __str__(self) -> str:
        """Such as "bias + gelu" or "gated silu"."""
        steps = ["bias"] * self.bias + ([self.activation] if self.activation else [])
        return "gated " * self.gated + " + ".join(steps)

    def arguments(self) -> dict[str, str]:
        """Empty where a flag is not needed."""
        return {
            "bias": "true" * self.bias,
            "activation": self.activation or "",
            "gated": "true" * self.gated,
        }

    def activate(self, x: jax.Array) -> jax.Array:
        return ACTIVATIONS[self.activation](x) if self.activation else x


class Problem(abc.ABC):
    """Each operation has a frozen dataclass of these, a `ProblemSpace`, and a reference."""

    kind: ClassVar[str]  # as the CSV report names the operation
    kernel_table: ClassVar[str]  # the extension's function that lists its kernels
    size_heading: ClassVar[str] = "MxNxK"
    size_width: ClassVar[int] = 20  # in the terminal

    @classmethod
    def native_kernels(cls) -> list[Any]:
        return list(getattr(extension.native(), cls.kernel_table)())

    @property
    @abc.abstractmethod
    def gemm(self) -> Any:
        """The `GemmProblem` that a kernel sees in it, with its types, layouts and scales."""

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
