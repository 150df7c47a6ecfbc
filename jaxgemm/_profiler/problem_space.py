"""Expands the flags' lists of values into problems, each with the kernels to try on it."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jaxgemm._profiler.epilogue import DEFAULT_GATE, Epilogue
from jaxgemm._profiler.gemm_problem import GemmProblem
from jaxgemm._profiler.kernels import KernelInfo, is_postscaled
from jaxgemm._profiler.scaling import ScaleBlock, Scaling, default_scale_type
from jaxgemm._profiler.tensors import (
    INTERLEAVED_A,
    INTERLEAVED_B,
    TYPES,
    ElementType,
    Tensor,
    are_mixed,
    default_sum_type,
)

Size = tuple[int, int, int]

DEFAULT_DIMENSION = 1024
DEFAULT_BLOCK: ScaleBlock = (128, 1)


@dataclass(frozen=True)
class TensorChoice:
    """A tensor flag's value. None leaves that part to each kernel, or else to the default."""

    element: ElementType | None = None
    layout: str | None = None


@dataclass(frozen=True)
class BlockChoice:
    """A value of `--scale_block`. With neither field, the kernel or the other flags decide."""

    block: ScaleBlock | None = None
    is_raw: bool = False


class _Choices(NamedTuple):
    """One value of each flag that bears on the arrays' types."""

    a: TensorChoice
    b: TensorChoice
    c: TensorChoice
    scale_block: BlockChoice
    scale_type: ElementType | None
    zero_points: bool
    act_order: bool
    accum: ElementType | None

    @property
    def is_interleaved(self) -> bool:
        return self.a.layout == INTERLEAVED_A or self.b.layout == INTERLEAVED_B

    @property
    def asks_for_scales(self) -> bool:
        details = (self.scale_block.block, self.scale_type, self.zero_points, self.act_order)
        return any(details) and not self.scale_block.is_raw


class _Arrays(NamedTuple):
    a: Tensor
    b: Tensor
    c: Tensor
    scaling: Scaling | None
    accum: ElementType | None


@dataclass(frozen=True)
class Case:
    problem: GemmProblem
    kernels: tuple[str, ...] | None  # None for the planner's choice
    at_any_width: frozenset[str] = frozenset()  # those that run though wider loads would fit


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
    scale_block: Sequence[BlockChoice]
    scale_type: Sequence[ElementType | None]
    zero_points: Sequence[bool]
    act_order: Sequence[bool]
    bias: Sequence[bool]
    activation: Sequence[str | None]
    gated: Sequence[bool]
    accum: Sequence[ElementType | None]

    @property
    def combinations(self) -> int:
        return math.prod(len(values) or 1 for values in vars(self).values())

    @property
    def has_scaled_problems(self) -> bool:
        return any(_resolve(choices, None).scaling for choices in self._choices())

    def cases(
        self,
        kernels: Sequence[KernelInfo] | None,
        default_sizes: Sequence[Size] = (),
        at_any_width: frozenset[str] = frozenset(),
    ) -> Iterator[Case]:
        """`default_sizes`, if any, stand in when none of m, n and k is given."""
        dimensions = (self.m, self.n, self.k)
        sizes: Sequence[tuple[int, ...]] = default_sizes
        if any(dimensions) or not default_sizes:
            sizes = list(itertools.product(*(given or [DEFAULT_DIMENSION] for given in dimensions)))
        # Flags that mean nothing for some types would otherwise repeat those problems.
        groups = dict.fromkeys(
            group for choices in self._choices() for group in _group(choices, kernels).items()
        )
        epilogues = dict.fromkeys(
            Epilogue(bias, activation or (DEFAULT_GATE if gated else None), gated)
            for bias, activation, gated in itertools.product(self.bias, self.activation, self.gated)
        )
        for (a, b, c, scaling, accum), names in groups:
            for epilogue, alpha, beta, slices, batch, (m, n, k) in itertools.product(
                epilogues, self.alpha, self.beta, self.split_k_slices, self.batch_count, sizes
            ):
                problem = GemmProblem(
                    m, n, k, a, b, c, alpha, beta, batch, slices, scaling, epilogue, accum
                )
                yield Case(problem, names, at_any_width)

    def _choices(self) -> Iterator[_Choices]:
        lists = [getattr(self, flag) for flag in _Choices._fields]
        return itertools.starmap(_Choices, itertools.product(*lists))


def _group(
    choices: _Choices, kernels: Sequence[KernelInfo] | None
) -> dict[_Arrays, tuple[str, ...] | None]:
    """What the flags leave open, each kernel fills in. One that takes anything joins them all."""
    if kernels is None:
        return {_resolve(choices, None): None}
    groups: dict[_Arrays, list[str]] = {}
    for kernel in kernels:
        if not kernel.takes_anything:
            groups.setdefault(_resolve(choices, kernel), []).append(kernel.name)
    universal = [kernel.name for kernel in kernels if kernel.takes_anything]
    groups = groups or {_resolve(choices, None): []}
    return {arrays: (*names, *universal) for arrays, names in groups.items()}


def _resolve(choices: _Choices, kernel: KernelInfo | None) -> _Arrays:
    a, b = _operand_types(choices, kernel)
    c_layout = choices.c.layout or "row"
    a_layout, b_layout = (kernel and kernel.operand_layouts(c_layout)) or ("row", "row")
    if choices.is_interleaved:
        a_layout, b_layout = INTERLEAVED_A, INTERLEAVED_B
    accum = choices.accum or (kernel.accum if kernel and a == b == kernel.element else None)
    return _Arrays(
        Tensor(a, choices.a.layout or a_layout),
        Tensor(b, choices.b.layout or b_layout),
        Tensor(choices.c.element or _default_result(a, b), c_layout),
        _scaling(choices, a, b, kernel) if are_mixed(a, b) else None,
        None if accum == default_sum_type(a, b) else accum,
    )


def _operand_types(choices: _Choices, kernel: KernelInfo | None) -> tuple[ElementType, ElementType]:
    a, b = choices.a.element, choices.b.element
    default = _default_operand(choices, kernel)
    if not (choices.asks_for_scales or (kernel and kernel.narrow)) or choices.is_interleaved:
        return a or b or default, b or a or default
    wide = default if default.bits == 16 else TYPES["bf16"]
    is_4_bit = choices.asks_for_scales or (kernel and kernel.is_for_4_bit_codes)
    narrow = TYPES["s4" if is_4_bit else "s8"]
    a = a or (narrow if b and not b.is_narrow else wide)
    return a, b or (wide if a.is_narrow else narrow)


def _default_operand(choices: _Choices, kernel: KernelInfo | None) -> ElementType:
    if choices.is_interleaved or choices.accum == TYPES["s32"]:
        return TYPES["s8"]
    if choices.accum == TYPES["f16"]:
        return TYPES["f16"]
    return (kernel and kernel.element) or TYPES["bf16"]


def _scaling(
    choices: _Choices, a: ElementType, b: ElementType, kernel: KernelInfo | None
) -> Scaling | None:
    codes, wide = (a, b) if a.is_narrow else (b, a)
    is_needed = kernel is not None and (
        is_postscaled(kernel.name) or (kernel.is_for_4_bit_codes and codes.bits == 4)
    )
    if choices.scale_block.is_raw or not (choices.asks_for_scales or is_needed):
        return None
    return Scaling(
        choices.scale_block.block or DEFAULT_BLOCK,
        choices.scale_type or default_scale_type(codes, wide),
        choices.zero_points,
        choices.act_order,
    )


def _default_result(a: ElementType, b: ElementType) -> ElementType:
    if a.is_integer and b.is_integer:
        return TYPES["s32"]
    wide = {element.name for element in (a, b) if element.bits >= 16} or {"bf16"}
    return TYPES[wide.pop() if wide in ({"f16"}, {"bf16"}) else "f32"]
