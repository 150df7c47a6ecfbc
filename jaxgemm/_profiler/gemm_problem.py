"""One problem `D = alpha * A @ B + beta * C`: its size, its inputs and three ways to compute it."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

import jaxgemm
from jaxgemm._profiler import verification
from jaxgemm._profiler.operand import Operand
from jaxgemm._profiler.scaling import FLAGS, Scaling
from jaxgemm._profiler.tensors import TYPES, ElementType, Tensor, are_mixed

_BF16 = Tensor(TYPES["bf16"])


@dataclass(frozen=True)
class GemmProblem:
    """JAX's arrays are row-major, so a column-major matrix is held as its transpose.

    `c` describes the result too. It is an input only when `beta` is not 0.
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

    @property
    def size(self) -> str:
        batch = f"{self.batch_count} x " if self.batch_count > 1 else ""
        return f"{batch}{self.m}x{self.n}x{self.k}"

    @property
    def variant(self) -> str:
        """Everything but the size."""
        extras = [
            f" {name}={getattr(self, name):g}"
            for name, default in [("alpha", 1), ("beta", 0), ("split_k_slices", 0)]
            if getattr(self, name) != default
        ]
        scales = self.scaling.arguments() if self.scaling else {}
        extras += [f" {name}={value}" for name, value in scales.items() if value != "false"]
        return f"A={self.a} B={self.b} C={self.c}{''.join(extras)}"

    def arguments(self) -> dict[str, int | float | str]:
        """The flags that ask for this problem, which are also its CSV columns."""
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
            **(self.scaling.arguments() if self.scaling else dict.fromkeys(FLAGS, "")),
        }

    def why_unsupported(self) -> str:
        """Why no kernel can be asked for this problem, or ""."""
        whole_scalars = all(x % 1 == 0 and abs(x) < 2**31 for x in (self.alpha, self.beta))
        if self.c.element.is_integer and not (self._is_integer and whole_scalars):
            return "an s32 result needs integer operands, and s32 values for alpha and beta"
        if self.scaling and self.scaling.zero_points and not self.narrow.element.is_integer:
            return f"zero points need integer codes, not {self.narrow.element.name}"
        return ""

    # Mixed input

    @property
    def is_mixed(self) -> bool:
        return are_mixed(self.a.element, self.b.element)

    @property
    def narrow(self) -> Operand:
        """Of a mixed problem, as are the next two."""
        return self.inputs[0 if self.a.element.is_narrow else 1]

    @property
    def wide_type(self) -> ElementType:
        return (self.b if self.a.element.is_narrow else self.a).element

    @property
    def unquantized(self) -> "GemmProblem":
        """The same sizes and layouts, with both operands of the wide type."""
        a, b = (replace(tensor, element=self.wide_type) for tensor in (self.a, self.b))
        return replace(self, a=a, b=b, scaling=None)

    # Size

    @property
    def flops(self) -> int:
        return 2 * self.batch_count * self.m * self.n * self.k

    @property
    def math_rate(self) -> float:
        """The tensor cores' rate on these operands, relative to 16-bit floats."""
        return min(self.a.element.rate, self.b.element.rate)

    @property
    def input_bytes(self) -> int:
        return sum(operand.bytes for operand in self.inputs)

    @property
    def result_bytes(self) -> int:
        return self._operand(self.c, "mn").bytes

    @property
    def bytes(self) -> int:
        """The least traffic: each input read once and the result written once."""
        return self.input_bytes + self.result_bytes

    @property
    def reference_bytes(self) -> int:
        """The memory that `bounds` takes: f64 copies of the three matrices, and the two bounds."""
        elements = self.m * self.k + self.k * self.n + self.m * self.n
        return 8 * self.batch_count * elements + 2 * self.result_bytes

    # Arrays

    @property
    def inputs(self) -> list[Operand]:
        read = [(self.a, "mk"), (self.b, "kn")] + ([(self.c, "mn")] if self.beta else [])
        return [self._operand(tensor, axes) for tensor, axes in read]

    @property
    def input_shapes(self) -> list[Any]:
        return [operand.abstract for operand in self.inputs]

    @property
    def result_shape(self) -> jax.ShapeDtypeStruct:
        return self._operand(self.c, "mn").abstract

    # Ways to compute it

    def with_jaxgemm(self, a: Any, b: Any, c: jax.Array | None = None) -> jax.Array:
        transpose_a, transpose_b = self.a.is_column_major, self.b.is_column_major
        if self.c.is_column_major:  # D.T = B.T @ A.T
            a, b, transpose_a, transpose_b = b, a, not transpose_b, not transpose_a
        with jaxgemm.options(split_k=self.split_k_slices or None):
            return jaxgemm.gemm(
                a,
                b,
                c,
                alpha=self._scalar(self.alpha),
                beta=None if c is None else self._scalar(self.beta),
                transpose_a=transpose_a,
                transpose_b=transpose_b,
                out_dtype=self.c.element.dtype,
                precision=self._precision,
            )

    def with_xla(self, a: Any, b: Any, c: jax.Array | None = None) -> jax.Array:
        operand_dtype, result_dtype = self._xla_operand_dtype, self.c.element.dtype
        is_plain = self.alpha == 1 and c is None and operand_dtype == result_dtype
        accumulator_dtype = jnp.int32 if self._is_integer else jnp.float32
        d = jnp.einsum(
            self._subscripts,
            _values(a, operand_dtype),
            _values(b, operand_dtype),
            precision=self._precision,
            preferred_element_type=result_dtype if is_plain else accumulator_dtype,
        )
        if is_plain:
            return d
        epilogue_dtype = jnp.int32 if self.c.element.is_integer else jnp.float32
        d = self._scalar(self.alpha) * d.astype(epilogue_dtype)
        if c is not None:
            d += self._scalar(self.beta) * c.astype(epilogue_dtype)
        return d.astype(result_dtype)

    def bounds(
        self,
        a: Any,
        b: Any,
        c: jax.Array | None = None,
        *,
        strict: jax.Array,
        postscaled: jax.Array,
    ) -> verification.Bounds:
        """The least and greatest correct value of each element, from f64. Needs 64-bit mode."""
        if self.is_mixed:
            a, b = (self._as_multiplied(operand, postscaled) for operand in (a, b))
        a, b = a.astype(jnp.float64), b.astype(jnp.float64)
        # Exact for integers: 8-bit products summed over any K stay below 2^53.
        product = jnp.einsum(self._subscripts, a, b, precision="highest")
        if self.c.element.is_integer:
            exact = int(self.alpha) * product.astype(jnp.int64)
            if c is not None:
                exact += int(self.beta) * c.astype(jnp.int64)
            return verification.Bounds(exact.astype(jnp.int32), exact.astype(jnp.int32))

        row_norms = jnp.linalg.norm(a, axis=-2 if self.a.is_column_major else -1)
        column_norms = jnp.linalg.norm(b, axis=-1 if self.b.is_column_major else -2)
        typical = row_norms[..., :, None] * column_norms[..., None, :] / math.sqrt(self.k)
        if self.c.is_column_major:
            typical = typical.mT
        peer_drift = verification.partial_sum_error(self.c.element)
        if self._scales_the_sum:  # a peer rounds those weights too
            peer_drift = max(peer_drift, verification.partial_sum_error(self.wide_type))
        drift = jnp.where(strict, 0, peer_drift)
        drift += verification.accumulation_error(self.a.element, self.b.element, self.k)
        return verification.rounded_bounds(
            terms=[self.alpha * product] + ([] if c is None else [self.beta * c.astype(a.dtype)]),
            slack=abs(self.alpha) * drift * (2 * typical + jnp.abs(product)),
            dtype=self.c.element.dtype,
        )

    def _as_multiplied(self, operand: Any, postscaled: jax.Array) -> jax.Array:
        """In f32. Each weight is rounded to the wide type, unless its scale waits for a sum."""
        exact = _values(operand, jnp.float32)
        if not isinstance(operand, jaxgemm.QuantizedArray) or self._scales_the_sum:
            return jax.lax.optimization_barrier(exact)
        rounded = jax.lax.optimization_barrier(exact.astype(self.wide_type.dtype))
        return jnp.where(postscaled, exact, rounded.astype(jnp.float32))

    @property
    def _scales_the_sum(self) -> bool:
        """Whether there is a scale, and it is the same all along K."""
        return self.scaling is not None and (self.scaling.block[0] or self.k) >= self.k

    @property
    def _is_integer(self) -> bool:
        return self.a.element.is_integer and self.b.element.is_integer

    @property
    def _precision(self) -> str | None:
        # JAX's default on a GPU is tf32, which has its own name here.
        return "highest" if "f32" in (self.a.element.name, self.b.element.name) else None

    @property
    def _subscripts(self) -> str:
        a, b, c = _stored(self.a, "mk"), _stored(self.b, "kn"), _stored(self.c, "mn")
        return f"...{a},...{b}->...{c}"

    @property
    def _xla_operand_dtype(self) -> Any:
        """The narrowest type that holds both operands and that XLA multiplies."""
        narrow, wide = sorted([self.a.element, self.b.element], key=lambda element: element.bits)
        if self._is_integer:
            return jnp.int32 if "u8" in (narrow.name, wide.name) else jnp.int8
        if (narrow == wide and wide.bits >= 8) or narrow.bits <= 8 < wide.bits:
            return wide.dtype
        return jnp.bfloat16 if wide.bits <= 8 else jnp.float32

    def _scalar(self, value: float) -> int | float:
        return int(value) if self.c.element.is_integer else value

    def _operand(self, tensor: Tensor, axes: str) -> Operand:
        batch = (self.batch_count,) if self.batch_count > 1 else ()
        stored = _stored(tensor, axes)
        shape = batch + tuple(getattr(self, axis) for axis in stored)
        if self.scaling is None or not tensor.element.is_narrow:
            return Operand(tensor.element, shape)
        along_k, across = self.scaling.block
        block = (1,) * len(batch) + tuple(along_k if axis == "k" else across for axis in stored)
        return Operand(tensor.element, shape, self.scaling, block)


def _values(operand: Any, dtype: Any) -> jax.Array:
    converted = operand.astype(dtype)
    return converted.dequantize() if isinstance(converted, jaxgemm.QuantizedArray) else converted


def _stored(tensor: Tensor, axes: str) -> str:
    return axes[::-1] if tensor.is_column_major else axes
