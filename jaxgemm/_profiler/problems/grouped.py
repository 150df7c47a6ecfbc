"""The three products of a layer of experts, `ragged_dot` and its gradients, and their space."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

import jaxgemm
from jaxgemm._profiler.kernels import KernelInfo
from jaxgemm._profiler.problems.arrays import SCALE_FLAGS, TYPES, Constant, Operand, values_of
from jaxgemm._profiler.problems.base import Problem
from jaxgemm._profiler.problems.gemm import GemmProblem
from jaxgemm._profiler.problems.spaces import KernelNames, Kernels, ProblemSpace, Size

FORWARD, DGRAD, WGRAD = PRODUCTS = ("forward", "dgrad", "wgrad")
MULTINOMIAL, SKEWED, EQUAL = DISTRIBUTIONS = ("multinomial", "skewed", "equal")
MOST_GROUPS = 2**16
DEFAULT_GROUPS = 8
_RAGGED_AXES = {FORWARD: "rows", WGRAD: "depth"}  # as a kernel names them

Sizes = tuple[int, ...]


@functools.lru_cache(maxsize=256)
def draw_sizes(distribution: str, rows: int, groups: int, seed: int) -> Sizes:
    """Sizes that add up to `rows`."""
    if distribution == EQUAL or groups == 1:
        return tuple((rows + groups - 1 - group) // groups for group in range(groups))
    generator = np.random.default_rng(seed)
    sizes, sharers = np.zeros(groups, np.int64), np.arange(groups)
    if distribution == SKEWED:
        shuffled = generator.permutation(groups)
        sizes[shuffled[0]] = rows // 2
        sharers = shuffled[1 + groups // 4 :]
    sizes[sharers] = generator.multinomial(rows - sizes.sum(), [1 / len(sharers)] * len(sharers))
    return tuple(sizes.tolist())


@dataclass(frozen=True)
class GroupedProblem(Problem):
    """`layer` has the sizes of the forward product, whichever is asked for. M counts all rows.

    forward: `A[M,K] @ B[G,K,N] -> D[M,N]`
    dgrad: `A[M,N] @ B[G,K,N].T -> D[M,K]`, on the forward product's weights as they lie
    wgrad: `A[M,K].T @ B[M,N] -> D[G,K,N]`
    """

    kind, kernel_table = "grouped_gemm", "grouped_kernels"

    layer: GemmProblem
    groups: int
    product: str = FORWARD
    distribution: str | Sizes = MULTINOMIAL  # its name, or the sizes themselves
    seed: int = 0

    @functools.cached_property
    def gemm(self) -> GemmProblem:
        """As if all rows were in one group."""
        layer = self.layer
        if self.product == FORWARD:
            return layer
        if self.product == WGRAD:
            return replace(layer, m=layer.k, k=layer.m, a=layer.a.transposed)
        of_a, of_b = layer.pair_scalings
        return replace(
            layer,
            n=layer.k,
            k=layer.n,
            b=layer.b.transposed,
            scaling=layer.scaling and layer.scaling.transposed,
            pair_scalings=(of_a, of_b and of_b.transposed),
        )

    @property
    def sizes(self) -> Sizes:
        if isinstance(self.distribution, str):
            return draw_sizes(self.distribution, self.layer.m, self.groups, self.seed)
        return self.distribution

    @property
    def size(self) -> str:
        return f"{self.groups} x {self.layer.size}"

    @property
    def variant(self) -> str:
        return f"product={self.product} group_sizes={self._distribution_flag} {self.layer.variant}"

    def arguments(self) -> dict[str, int | float | str]:
        of_layer = self.layer.arguments()
        return {
            **{name: of_layer[name] for name in "mnk"},
            "groups": self.groups,
            "group_sizes": self._distribution_flag,
            "product": self.product,
            **{name: of_layer[name] for name in (*"ABC", *SCALE_FLAGS, "accum")},
        }

    @property
    def _distribution_flag(self) -> str:
        named = self.distribution
        return named if isinstance(named, str) else ",".join(map(str, named))

    def why_unsupported(self) -> str:
        layer = self.layer
        if layer.a.layout != "row" or layer.c.layout != "row" or layer.b.is_interleaved:
            return "a grouped product needs a row-major A and C, and a row- or column-major B"
        if layer.is_mixed and layer.a.element.is_narrow:
            return "of a mixed grouped product only B may be narrow"
        if self.product == WGRAD and (layer.b.is_column_major or layer.is_scaled):
            return "a weight gradient needs a row-major B, and operands without scales"
        return layer.why_unsupported()

    # Arrays

    @property
    def inputs(self) -> list[Operand]:
        a, b = self.gemm.inputs
        sizes = Constant(TYPES["s32"], (self.groups,), values=self.sizes)
        return [a, b if self.product == WGRAD else b.stacked(self.groups), sizes]

    @property
    def result(self) -> Operand:
        d = self.gemm.result
        return d.stacked(self.groups) if self.product == WGRAD else d

    def on_rows(self, rows: int) -> GemmProblem:
        """The product of a group with so many rows."""
        return replace(self.gemm, k=rows) if self.product == WGRAD else replace(self.gemm, m=rows)

    # Cost

    @property
    def flops(self) -> int:
        return self.on_rows(sum(self.sizes)).flops

    @property
    def bytes(self) -> int:
        """Rows in no group and the weights of empty groups are not read. All of D is written."""
        a, b = self.on_rows(sum(self.sizes)).inputs
        copies_of_b = 1 if self.product == WGRAD else self.groups - self.sizes.count(0)
        return a.bytes + copies_of_b * b.bytes + self.result.bytes

    @property
    def reference_bytes(self) -> int:
        return self.on_rows(max(self.sizes)).reference_bytes + 2 * self.result.bytes

    # Ways to compute it

    def with_jaxgemm(self, *inputs: Any) -> jax.Array:
        a, b, sizes = inputs
        return jaxgemm.ragged_dot_general(
            a,
            b,
            sizes,
            self._dimension_numbers,
            precision=self.layer.precision,
            preferred_element_type=self.layer.c.element.dtype,
        )

    def with_xla(self, *inputs: Any) -> jax.Array:
        """Narrow operands are dequantized, since `lax.ragged_dot` takes no scales."""
        (a, b, sizes), layer = inputs, self.layer
        dtype = jnp.bfloat16 if layer.is_scaled_pair or layer.is_fp8 else layer.xla_operand_dtype
        result_dtype = layer.c.element.dtype
        sum_dtype = jnp.int32 if jnp.issubdtype(dtype, jnp.integer) else jnp.float32
        d = jax.lax.ragged_dot_general(
            values_of(a, dtype),
            values_of(b, dtype),
            sizes,
            self._dimension_numbers,
            precision=layer.operand_precision,
            preferred_element_type=dtype if dtype == result_dtype else sum_dtype,
        )
        return d.astype(result_dtype)

    @property
    def _dimension_numbers(self) -> jax.lax.RaggedDotDimensionNumbers:
        if self.product == WGRAD:
            contracted, group_axes = ([0], [0]), []
        else:
            contracted, group_axes = ([1], [2 if self.gemm.b.is_column_major else 1]), [0]
        return jax.lax.RaggedDotDimensionNumbers((contracted, ([], [])), [0], group_axes)


@dataclass(frozen=True)
class GroupedSpace(ProblemSpace):
    """Each layer that the flags describe, in each grouping."""

    problem_type: ClassVar[type[Problem]] = GroupedProblem
    unused_flags: ClassVar[frozenset[str]] = frozenset(
        {"alpha", "beta", "batch_count", "split_k_slices", "act_order"}
        | {"bias", "activation", "gated"}
    )

    groups: Sequence[int]
    group_sizes: Sequence[str | Sizes]  # names of distributions, or one list of sizes
    product: Sequence[str]

    @property
    def _listed_sizes(self) -> Sizes:
        return next((each for each in self.group_sizes if not isinstance(each, str)), ())

    def why_invalid(self) -> str:
        listed = self._listed_sizes
        if not listed:
            return ""
        if wrong := [count for count in self.groups if count != len(listed)]:
            return f"--groups={wrong[0]}, but --group_sizes lists {len(listed)}; drop --groups"
        if wrong := [rows for rows in self.m if rows < sum(listed)]:
            return f"--m={wrong[0]}, but --group_sizes add up to {sum(listed)}; drop or raise --m"
        return ""

    def problems(
        self, kernels: Kernels, default_sizes: Sequence[Size], seed: int
    ) -> Iterator[tuple[Problem, KernelNames]]:
        listed = self._listed_sizes
        space = replace(self, m=(sum(listed),)) if listed and not self.m else self
        counts = self.groups or [len(listed) or DEFAULT_GROUPS]
        for product, tried in self._products(kernels).items():
            in_place = tried and [_as_the_layer_lies(kernel, product) for kernel in tried]
            for distribution in self.group_sizes or [MULTINOMIAL]:
                for layer, names in space.gemms(in_place, default_sizes):
                    for groups in counts:
                        problem = GroupedProblem(layer, groups, product, distribution, seed)
                        yield problem, names

    def _products(self, kernels: Kernels) -> dict[str, Kernels]:
        """If the flags leave the product open, each kernel gets those that it is built for."""
        if self.product or kernels is None:
            return dict.fromkeys(self.product or [FORWARD], kernels)
        return {
            product: able
            for product, axis in _RAGGED_AXES.items()
            if (able := [kernel for kernel in kernels if kernel.ragged in (axis, "any")])
        }


def _as_the_layer_lies(kernel: KernelInfo, product: str) -> KernelInfo:
    """With the layouts that the flags must give for it to read this product's operands in place."""
    layouts = kernel.operand_layouts("row")
    if layouts is None:
        return kernel
    is_b_column_major = product != WGRAD and (layouts[1] == "column") != (product == DGRAD)
    return replace(kernel, unit_strides="kk" if is_b_column_major else "kn")
