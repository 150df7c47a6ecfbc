"""One product and its epilogue: its size, its inputs, and how jaxgemm computes it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

import jaxgemm
from jaxgemm._base import extension
from jaxgemm._profiler.checking import reference
from jaxgemm._profiler.checking.verification import Bounds
from jaxgemm._profiler.problems import gemm_limits, gemm_on_xla
from jaxgemm._profiler.problems.arrays import (
    INTERLEAVED_RUN,
    TYPES,
    ElementType,
    Tensor,
    are_8_bit_pair,
    are_fp8,
    are_mixed,
    default_sum_type,
)
from jaxgemm._profiler.problems.base import Problem
from jaxgemm._profiler.problems.epilogue import DEFAULT_GATE, Epilogue
from jaxgemm._profiler.problems.operand import Operand
from jaxgemm._profiler.problems.scaling import FLAGS, PairScalings, Scaling, pair_arguments

_BF16 = Tensor(TYPES["bf16"])
_NO_EPILOGUE = Epilogue()
_ALGORITHMS = {"f16": "F16_F16_F16", "fast": "ANY_F8_ANY_F8_F32_FAST_ACCUM"}  # by `accum`


class Inputs(NamedTuple):
    a: Any
    b: Any
    c: jax.Array | None = None
    bias: jax.Array | None = None
    up: Any = None


@dataclass(frozen=True)
class GemmProblem(Problem):
    """`D = activation(alpha * A @ B + beta * C + bias)`, or a gated product.

    JAX's arrays are row-major, so a column-major matrix is held as its transpose. `c` describes the
    result too. It is an input only when `beta` is not 0.
    """

    kind: ClassVar[str] = "gemm"

    m: int
    n: int
    k: int
    a: Tensor = _BF16
    b: Tensor = _BF16
    c: Tensor = _BF16
    alpha: float = 1.0
    beta: float = 0.0
    batch_count: int = 1
    split_k_slices: int = 0  # 0 leaves it to the planner
    scaling: Scaling | None = None  # of a mixed problem's narrow operand; None for raw codes
    epilogue: Epilogue = _NO_EPILOGUE
    accum: ElementType | None = None  # the type of the sums, if it is not the operands' default
    pair_scalings: PairScalings = (None, None)

    @staticmethod
    def native_kernels() -> list[Any]:
        return list(extension.native().kernels())

    @property
    def gemm(self) -> "GemmProblem":
        return self

    @property
    def size(self) -> str:
        batch = f"{self.batch_count} x " if self.batch_count > 1 else ""
        return f"{batch}{self.m}x{self.n}x{self.k}"

    @property
    def variant(self) -> str:
        extras = [
            f" {name}={getattr(self, name):g}"
            for name, default in [("alpha", 1), ("beta", 0), ("split_k_slices", 0)]
            if getattr(self, name) != default
        ]
        extras += [f" accum={self.accum.name}"] if self.accum else []
        details = (self._scale_arguments() | self.epilogue.arguments()).items()
        extras += [f" {name}={value}" for name, value in details if value not in ("", "false")]
        return f"A={self.a} B={self.b} C={self.c}{''.join(extras)}"

    def arguments(self) -> dict[str, int | float | str]:
        return {
            "m": self.m,
            "n": self.n,
            "k": self.k,
            "A": str(self.a),
            "B": str(self.b),
            "C": str(self.c),
            "alpha": self.alpha,
            "beta": self.beta,
            "split_k_slices": self.split_k_slices,
            "batch_count": self.batch_count,
            **self._scale_arguments(),
            **self.epilogue.arguments(),
            "accum": self.sum_type.name,
        }

    def _scale_arguments(self) -> dict[str, str]:
        if self.is_scaled_pair:
            return pair_arguments(self.pair_scalings)
        return self.scaling.arguments() if self.scaling else dict.fromkeys(FLAGS, "")

    @property
    def sum_type(self) -> ElementType:
        return self.accum or default_sum_type(self.a.element, self.b.element)

    def why_unsupported(self) -> str:
        return gemm_limits.why_unsupported(self)

    # Narrow operands

    @property
    def is_8_bit_pair(self) -> bool:
        return are_8_bit_pair(self.a.element, self.b.element)

    @property
    def is_fp8(self) -> bool:
        return are_fp8(self.a.element, self.b.element)

    @property
    def is_scaled_pair(self) -> bool:
        return any(self.pair_scalings)

    @property
    def is_scaled(self) -> bool:
        return self.scaling is not None or self.is_scaled_pair

    @property
    def is_mixed(self) -> bool:
        return are_mixed(self.a.element, self.b.element)

    @property
    def narrow(self) -> Operand:
        """Of a mixed problem, as is `wide_type`."""
        return self.inputs[0 if self.a.element.is_narrow else 1]

    @property
    def wide_type(self) -> ElementType:
        return (self.b if self.a.element.is_narrow else self.a).element

    @property
    def unquantized(self) -> "GemmProblem":
        """The same sizes and layouts, with both operands of the wide type, or else bf16."""
        element = self.wide_type if self.is_mixed else _BF16.element
        a, b = (replace(tensor, element=element) for tensor in (self.a, self.b))
        return replace(self, a=a, b=b, scaling=None, accum=None, pair_scalings=(None, None))

    # Size

    @property
    def flops(self) -> int:
        return 2 * self._product_count * self.batch_count * self.m * self.n * self.k

    @property
    def _product_count(self) -> int:
        return 2 if self.epilogue.gated else 1

    @property
    def math_rate(self) -> float:
        """The tensor cores' rate on these operands, relative to 16-bit floats."""
        return min(self.a.element.rate, self.b.element.rate)

    @property
    def reference_bytes(self) -> int:
        """f64 copies of the matrices, and the two bounds."""
        elements = self.m * self.k + self._product_count * (self.k * self.n + self.m * self.n)
        return 8 * self.batch_count * elements + 2 * self.result.bytes

    # Arrays

    @property
    def inputs(self) -> list[Operand]:
        return list(self._inputs_by_role.values())

    @property
    def _inputs_by_role(self) -> dict[str, Operand]:
        of_a, of_b = self.pair_scalings
        roles = {
            "a": self._operand(self.a, "mk", of_a or self.scaling),
            "b": self._operand(self.b, "kn", of_b or self.scaling),
        }
        if self.beta:
            roles["c"] = self._operand(self.c, "mn")
        if self.epilogue.bias:
            shape = (self.n, 1) if self.c.is_column_major else (self.n,)
            roles["bias"] = Operand(self.c.element, shape)
        if self.epilogue.gated:
            roles["up"] = roles["b"]
        return roles

    def named(self, inputs: Sequence[Any]) -> Inputs:
        return Inputs(**dict(zip(self._inputs_by_role, inputs, strict=True)))

    @property
    def result(self) -> Operand:
        return self._operand(self.c, "mn")

    # Ways to compute it

    def with_jaxgemm(self, *inputs: Any) -> jax.Array:
        a, b, c, bias, up = self.named(inputs)
        transpose_a, transpose_b = self.a.is_column_major, self.b.is_column_major
        if self.c.is_column_major:  # D.T = B.T @ A.T
            a, b, transpose_a, transpose_b = b, a, not transpose_b, not transpose_a
        with jaxgemm.options(split_k=self.split_k_slices or None):
            if self.a.is_interleaved:
                *batch, runs, _, in_run = range(a.ndim)
                axes = ((runs, in_run),) * 2, (tuple(batch),) * 2
                return jaxgemm.dot_general(a, b, axes, preferred_element_type=self.c.element.dtype)
            if self.epilogue.gated:
                weights = [_transposed(w) if transpose_b else w for w in (b, up)]
                with jax.default_matmul_precision(self.precision):
                    return jaxgemm.gated_gemm(
                        a, *weights, activation=self.epilogue.activation or DEFAULT_GATE
                    )
            return jaxgemm.gemm(
                a,
                b,
                c,
                alpha=self.scalar(self.alpha),
                beta=None if c is None else self.scalar(self.beta),
                bias=bias,
                activation=self.epilogue.activation,
                transpose_a=transpose_a,
                transpose_b=transpose_b,
                out_dtype=self.c.element.dtype,
                precision=self.precision,
            )

    def with_xla(self, *inputs: Any) -> jax.Array:
        return gemm_on_xla.compute(self, *inputs)

    def bounds(self, *inputs: Any, **rules: jax.Array) -> Bounds:
        return reference.bounds(self, *inputs, **rules)

    def outer(self, along_k: Callable[..., jax.Array], a: jax.Array, b: jax.Array) -> jax.Array:
        """Reduces arrays laid out like A and B along K, and multiplies the rest out like D."""
        rows = along_k(a, axis=-2 if self.a.is_column_major else -1)
        columns = along_k(b, axis=-1 if self.b.is_column_major else -2)
        product = rows[..., :, None] * columns[..., None, :]
        return product.mT if self.c.is_column_major else product

    @property
    def subscripts(self) -> str:
        a, b, c = _stored(self.a, "mk"), _stored(self.b, "kn"), _stored(self.c, "mn")
        return f"...{a},...{b}->...{c}"

    @property
    def has_integer_operands(self) -> bool:
        return self.a.element.is_integer and self.b.element.is_integer

    @property
    def precision(self) -> str | None:
        return _ALGORITHMS[self.accum.name] if self.accum else self.operand_precision

    @property
    def operand_precision(self) -> str | None:
        # JAX's default on a GPU is tf32, which has its own name here.
        return "highest" if "f32" in (self.a.element.name, self.b.element.name) else None

    @property
    def xla_operand_dtype(self) -> Any:
        """The narrowest type that holds both operands and that XLA multiplies."""
        narrow, wide = sorted([self.a.element, self.b.element], key=lambda element: element.bits)
        if self.has_integer_operands:
            return jnp.int32 if "u8" in (narrow.name, wide.name) else jnp.int8
        if (narrow == wide and wide.bits >= 8) or narrow.bits <= 8 < wide.bits:
            return wide.dtype
        return jnp.bfloat16 if wide.bits <= 8 else jnp.float32

    def scalar(self, value: float) -> int | float:
        return int(value) if self.c.element.is_integer else value

    def _operand(self, tensor: Tensor, axes: str, scaling: Scaling | None = None) -> Operand:
        batch = (self.batch_count,) if self.batch_count > 1 else ()
        stored = _stored(tensor, axes)
        runs = {"r": -(-self.k // INTERLEAVED_RUN), "i": INTERLEAVED_RUN}
        sizes = {"m": self.m, "n": self.n, "k": self.k, **runs}
        shape = batch + tuple(sizes[axis] for axis in stored)
        if scaling is None or not tensor.element.is_narrow or tensor.is_interleaved:
            return Operand(tensor.element, shape)
        along_k, across = scaling.block
        block = (1,) * len(batch) + tuple(along_k if axis == "k" else across for axis in stored)
        return Operand(tensor.element, shape, scaling, block)


def _transposed(weights: Any) -> Any:
    *batch, rows, columns = range(len(weights.shape))
    return weights.transpose(*batch, columns, rows)


def _stored(tensor: Tensor, axes: str) -> str:
    if tensor.is_interleaved:  # K's runs, the free axis, and the place in a run
        return f"r{axes.replace('k', '')}i"
    return axes[::-1] if tensor.is_column_major else axes
