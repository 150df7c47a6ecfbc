"""Expands the flags' lists of values into problems, each with the kernels to try on it."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jaxgemm._profiler.gemm_problem import GemmProblem
from jaxgemm._profiler.kernels import KernelInfo
from jaxgemm._profiler.tensors import TYPES, ElementType, Tensor

Size = tuple[int, int, int]
Tensors = tuple[Tensor, Tensor, Tensor]

DEFAULT_DIMENSION = 1024


@dataclass(frozen=True)
class TensorChoice:
    """A tensor flag's value. None leaves that part to each kernel, or else to the default."""

    element: ElementType | None = None
    layout: str | None = None


@dataclass(frozen=True)
class Case:
    problem: GemmProblem
    kernels: tuple[str, ...] | None  # None for the planner's choice


@dataclass(frozen=True)
class ProblemSpace:
    m: Sequence[int]
    n: Sequence[int]
    k: Sequence[int]
    a: Sequence[TensorChoice]
    b: Sequence[TensorChoice]
    c: Sequence[TensorChoice]
    alpha: Sequence[float]
    beta: Sequence[float]
    batch_count: Sequence[int]
    split_k_slices: Sequence[int]

    @property
    def combinations(self) -> int:
        return math.prod(len(values) or 1 for values in vars(self).values())

    def cases(
        self, kernels: Sequence[KernelInfo] | None, default_sizes: Sequence[Size] = ()
    ) -> Iterator[Case]:
        """`default_sizes`, if any, stand in when none of m, n and k is given."""
        dimensions = (self.m, self.n, self.k)
        sizes: Sequence[tuple[int, ...]] = default_sizes
        if any(dimensions) or not default_sizes:
            sizes = list(itertools.product(*(given or [DEFAULT_DIMENSION] for given in dimensions)))
        for choices in itertools.product(self.a, self.b, self.c):
            for tensors, names in _group_by_tensors(*choices, kernels).items():
                for alpha, beta, slices, batch, (m, n, k) in itertools.product(
                    self.alpha, self.beta, self.split_k_slices, self.batch_count, sizes
                ):
                    yield Case(GemmProblem(m, n, k, *tensors, alpha, beta, batch, slices), names)


def _group_by_tensors(
    a: TensorChoice, b: TensorChoice, c: TensorChoice, kernels: Sequence[KernelInfo] | None
) -> dict[Tensors, tuple[str, ...] | None]:
    """What the flags leave open, each kernel fills in. One that takes anything joins them all."""
    if kernels is None:
        return {_resolve(a, b, c, None): None}
    groups: dict[Tensors, list[str]] = {}
    for kernel in kernels:
        if not kernel.takes_anything:
            groups.setdefault(_resolve(a, b, c, kernel), []).append(kernel.name)
    universal = [kernel.name for kernel in kernels if kernel.takes_anything]
    groups = groups or {_resolve(a, b, c, None): []}
    return {tensors: (*names, *universal) for tensors, names in groups.items()}


def _resolve(
    a: TensorChoice, b: TensorChoice, c: TensorChoice, kernel: KernelInfo | None
) -> Tensors:
    fallback = (kernel and kernel.element) or TYPES["bf16"]
    a_element, b_element = a.element or b.element or fallback, b.element or a.element or fallback
    c_layout = c.layout or "row"
    a_layout, b_layout = (kernel and kernel.operand_layouts(c_layout)) or ("row", "row")
    return (
        Tensor(a_element, a.layout or a_layout),
        Tensor(b_element, b.layout or b_layout),
        Tensor(c.element or _default_result(a_element, b_element), c_layout),
    )


def _default_result(a: ElementType, b: ElementType) -> ElementType:
    if a.is_integer and b.is_integer:
        return TYPES["s32"]
    wide = {element.name for element in (a, b) if element.bits >= 16} or {"bf16"}
    return TYPES[wide.pop() if wide in ({"f16"}, {"bf16"}) else "f32"]
