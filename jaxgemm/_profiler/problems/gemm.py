"""One product and its epilogue: its size, its inputs, and how jaxgemm and XLA compute it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import jaxgemm
from jaxgemm._profiler.problems import arrays
from jaxgemm._profiler.problems.arrays import TYPES, ElementType, Operand, Scaling, Tensor
from jaxgemm._profiler.problems.base import DEFAULT_GATE, Epilogue, Problem
from jaxgemm._quant import blocks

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

    kind, kernel_table = "gemm", "kernels"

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
    pair_scalings: arrays.PairScalings = (None, None)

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
            return arrays.pair_arguments(self.pair_scalings)
        return self.scaling.arguments() if self.scaling else dict.fromkeys(arrays.SCALE_FLAGS, "")

    @property
    def sum_type(self) -> ElementType:
        return self.accum or arrays.default_sum_type(self.a.element, self.b.element)

    def why_unsupported(self) -> str:
        """Some combinations of the flags make no product that the API can be asked for."""
        whole_scalars = all(x % 1 == 0 and abs(x) < 2**31 for x in (self.alpha, self.beta))
        if self.c.element.is_integer and not (self.has_integer_operands and whole_scalars):
            return "an s32 result needs integer operands, and s32 values for alpha and beta"
        for operand in self.inputs:
            if operand.scaling and operand.scaling.zero_points and not operand.element.is_integer:
                return f"zero points need integer codes, not {operand.element.name}"
        if self.is_scaled_pair and self.c.element.is_integer:
            return "operands with scales need a floating-point result"
        if any(each and each.act_order for each in self.pair_scalings):
            return "act-order is for a narrow operand against f16 or bf16"
        needs_floats = self.epilogue.gated or self.epilogue.activation not in (None, "relu")
        if needs_floats and self.c.element.is_integer:
            return "a gate, or an activation other than relu, needs a floating-point result"
        if self.accum and self.accum != _optional_sum_type(self):
            operands = f"{self.a.element.name} by {self.b.element.name}"
            default = arrays.default_sum_type(self.a.element, self.b.element).name
            return f"{operands} is summed in {default}, not {self.accum.name}"
        if self.a.is_interleaved or self.b.is_interleaved:
            return _why_not_interleaved(self)
        return _why_not_gated(self) if self.epilogue.gated else ""

    # Narrow operands

    @property
    def is_fp8(self) -> bool:
        return arrays.are_fp8(self.a.element, self.b.element)

    @property
    def is_scaled_pair(self) -> bool:
        return any(self.pair_scalings)

    @property
    def is_scaled(self) -> bool:
        return self.scaling is not None or self.is_scaled_pair

    @property
    def is_mixed(self) -> bool:
        return arrays.are_mixed(self.a.element, self.b.element)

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
                weights = [w.mT if transpose_b else w for w in (b, up)]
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
        """The epilogue is in the result's type, as a model has it and as XLA's patterns expect.

        It is never asked for f16 or fast sums, which not all of XLA's backends have.
        """
        a, b, c, bias, up = self.named(inputs)
        d = _xla_product(self, a, b, c)
        d = self.epilogue.activate(d if bias is None else d + bias)
        return d if up is None else d * _xla_product(self, a, up, None)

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
        runs = {"r": -(-self.k // arrays.INTERLEAVED_RUN), "i": arrays.INTERLEAVED_RUN}
        sizes = {"m": self.m, "n": self.n, "k": self.k, **runs}
        shape = batch + tuple(sizes[axis] for axis in stored)
        if scaling is None or not tensor.element.is_narrow or tensor.is_interleaved:
            return Operand(tensor.element, shape)
        along_k, across = scaling.block
        block = (1,) * len(batch) + tuple(along_k if axis == "k" else across for axis in stored)
        return Operand(tensor.element, shape, scaling, block)


def _stored(tensor: Tensor, axes: str) -> str:
    if tensor.is_interleaved:  # K's runs, the free axis, and the place in a run
        return f"r{axes.replace('k', '')}i"
    return axes[::-1] if tensor.is_column_major else axes


def _optional_sum_type(problem: GemmProblem) -> ElementType | None:
    if problem.is_fp8:
        return TYPES["fast"]
    return problem.a.element if problem.a.element == problem.b.element == TYPES["f16"] else None


def _why_not_interleaved(problem: GemmProblem) -> str:
    needed = f"s8:{arrays.INTERLEAVED_A}", f"s8:{arrays.INTERLEAVED_B}", "s32"
    if (str(problem.a), str(problem.b), problem.c.element.name) != needed:
        return "an interleaved product needs A={}, B={} and C={}".format(*needed)
    if problem.k % (run := arrays.INTERLEAVED_RUN):
        return f"interleaved operands need a multiple of {run} for K, not {problem.k}"
    if problem.alpha != 1 or problem.beta or problem.epilogue:
        return "an interleaved product is a dot_general, which has no alpha, beta or epilogue"
    return ""


def _why_not_gated(problem: GemmProblem) -> str:
    if problem.alpha != 1 or problem.beta or problem.epilogue.bias:
        return "a gated product has no alpha, beta or bias"
    if problem.a.element.is_narrow or problem.c.element.dtype != problem.a.element.dtype:
        return "a gated product needs a wide A, and its result has A's type"
    is_b_transposed = problem.b.is_column_major and problem.scaling is None
    if problem.a.is_column_major or problem.c.is_column_major or is_b_transposed:
        return "gated_gemm takes row-major arrays, or a B with scales in either layout"
    if problem.scaling and problem.scaling.act_order:
        return "weights with different act-orders cannot share a kernel"
    return ""


def _xla_product(problem: GemmProblem, a: Any, b: Any, c: jax.Array | None) -> jax.Array:
    result_dtype = problem.c.element.dtype
    factors, scale = _xla_factors(problem, a, b)
    # A conversion after an fp8 product would be a pass of its own.
    writes_result = factors[0].dtype == result_dtype or problem.is_fp8
    is_plain = writes_result and problem.alpha == 1 and c is None and scale is None
    is_exact = jnp.issubdtype(factors[0].dtype, jnp.integer)
    accumulator_dtype = jnp.int32 if is_exact else jnp.float32
    d = jnp.einsum(
        problem.subscripts,
        *factors,
        precision=problem.operand_precision,
        preferred_element_type=result_dtype if is_plain else accumulator_dtype,
    )
    if is_plain:
        return d
    epilogue_dtype = jnp.int32 if problem.c.element.is_integer else jnp.float32
    d = problem.scalar(problem.alpha) * d.astype(epilogue_dtype)
    if scale is not None:
        d *= scale
    if c is not None:
        d += problem.scalar(problem.beta) * c.astype(epilogue_dtype)
    return d.astype(result_dtype)


def _xla_factors(problem: GemmProblem, a: Any, b: Any) -> tuple[list[jax.Array], jax.Array | None]:
    """What XLA multiplies, and a scale for the result if an 8-bit pair's can wait for it."""
    scalings = list(filter(None, problem.pair_scalings))
    if any(each.varies_along(problem.k) or each.zero_points for each in scalings):
        return [arrays.values_of(x, jnp.bfloat16) for x in (a, b)], None
    codes = [getattr(x, "qvalue", x) for x in (a, b)] if scalings else [a, b]
    if not problem.is_fp8:
        codes = [arrays.values_of(x, problem.xla_operand_dtype) for x in codes]
    if not scalings:
        return codes, None
    return codes, problem.outer(jnp.sum, *map(_spread_scale, (a, b), problem.inputs))


def _spread_scale(array: Any, operand: Operand) -> jax.Array:
    """In f32, and made to broadcast against the codes."""
    if operand.scaling is None:
        return jnp.ones((1, 1), jnp.float32)
    return blocks.spread(array.scale.astype(jnp.float32), operand.shape, operand.block)
