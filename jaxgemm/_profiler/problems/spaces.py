"""Expands the flags' lists of values into problems, each with the kernels to try on it."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from jaxgemm._profiler.kernels import KernelInfo, is_postscaled
from jaxgemm._profiler.problems import arrays
from jaxgemm._profiler.problems.arrays import TYPES, ElementType, ScaleBlock, Scaling, Tensor
from jaxgemm._profiler.problems.base import DEFAULT_GATE, Epilogue, Problem
from jaxgemm._profiler.problems.gemm import GemmProblem

Size = tuple[int, int, int]
Kernels = Sequence[KernelInfo] | None  # None for the planner's choice
KernelNames = tuple[str, ...] | None  # likewise

DEFAULT_DIMENSION = 1024
DEFAULT_BLOCK: ScaleBlock = (128, 1)


@dataclass(frozen=True)
class TensorChoice:
    """A tensor flag's value. None leaves that part to each kernel, or else to the default."""

    element: ElementType | None = None
    layout: str | None = None


@dataclass(frozen=True)
class BlockChoice:
    """A value of `--scale_block`. With no field, the kernel or the other flags decide."""

    block: ScaleBlock | None = None
    is_raw: bool = False
    pair: tuple[ScaleBlock | None, ScaleBlock | None] | None = None  # of A and B; None is raw

    @property
    def names_a_block(self) -> bool:
        return bool(self.block or self.pair)

    @property
    def blocks(self) -> tuple[ScaleBlock | None, ScaleBlock | None]:
        """For A and for B, where scales are wanted."""
        return self.pair or (self.block or DEFAULT_BLOCK,) * 2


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
        return self.a.layout == arrays.INTERLEAVED_A or self.b.layout == arrays.INTERLEAVED_B

    @property
    def asks_for_scales(self) -> bool:
        details = (self.scale_type, self.zero_points, self.act_order)
        return (self.scale_block.names_a_block or any(details)) and not self.scale_block.is_raw


@dataclass(frozen=True)
class Case:
    problem: Problem
    kernels: KernelNames
    at_any_width: frozenset[str] = frozenset()  # those that run though wider loads would fit


@dataclass(frozen=True)
class ProblemSpace:
    """That of `Gemm`. Another operation's adds flags, and builds its `problems` on `gemms`."""

    problem_type: ClassVar[type[Problem]] = GemmProblem
    unused_flags: ClassVar[frozenset[str]] = frozenset()  # fields that must keep their defaults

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
        return any(_resolve(choices, None).is_scaled for choices in self._choices())

    def why_invalid(self) -> str:
        """Which flags contradict each other, or ""."""
        return ""

    def for_a_cpu(self) -> "ProblemSpace":
        """With defaults that a CPU can time in a few seconds."""
        return self

    def cases(
        self,
        kernels: Kernels,
        default_sizes: Sequence[Size] = (),
        at_any_width: frozenset[str] = frozenset(),
        seed: int = 0,
    ) -> Iterator[Case]:
        """`default_sizes`, if any, stand in when none of m, n and k is given."""
        for problem, names in self.problems(kernels, default_sizes, seed):
            yield Case(problem, names, at_any_width)

    def problems(
        self, kernels: Kernels, default_sizes: Sequence[Size], seed: int
    ) -> Iterator[tuple[Problem, KernelNames]]:
        return self.gemms(kernels, default_sizes)

    def gemms(
        self, kernels: Kernels, default_sizes: Sequence[Size]
    ) -> Iterator[tuple[GemmProblem, KernelNames]]:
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
        for types, names in groups:
            for epilogue, alpha, beta, slices, batch, (m, n, k) in itertools.product(
                epilogues, self.alpha, self.beta, self.split_k_slices, self.batch_count, sizes
            ):
                sized = replace(types, m=m, n=n, k=k, batch_count=batch, split_k_slices=slices)
                yield replace(sized, alpha=alpha, beta=beta, epilogue=epilogue), names

    def _choices(self) -> Iterator[_Choices]:
        lists = [getattr(self, flag) for flag in _Choices._fields]
        return itertools.starmap(_Choices, itertools.product(*lists))


def _group(choices: _Choices, kernels: Kernels) -> dict[GemmProblem, KernelNames]:
    """What the flags leave open, each kernel fills in. One that takes anything joins them all."""
    if kernels is None:
        return {_resolve(choices, None): None}
    groups: dict[GemmProblem, list[str]] = {}
    for kernel in kernels:
        if not kernel.takes_anything:
            groups.setdefault(_resolve(choices, kernel), []).append(kernel.name)
    universal = [kernel.name for kernel in kernels if kernel.takes_anything]
    groups = groups or {_resolve(choices, None): []}
    return {types: (*names, *universal) for types, names in groups.items()}


def _resolve(choices: _Choices, kernel: KernelInfo | None) -> GemmProblem:
    """With its types, layouts and scales, and no size yet."""
    a, b = _operand_types(choices, kernel)
    c_layout = choices.c.layout or "row"
    a_layout, b_layout = (kernel and kernel.operand_layouts(c_layout)) or ("row", "row")
    if choices.is_interleaved:
        a_layout, b_layout = arrays.INTERLEAVED_A, arrays.INTERLEAVED_B
    accum = choices.accum or (kernel.accum if kernel and kernel.multiplies(a, b) else None)
    pair_scalings = _pair_scalings(choices, a, b)
    return GemmProblem(
        m=0,
        n=0,
        k=0,
        a=Tensor(a, choices.a.layout or a_layout),
        b=Tensor(b, choices.b.layout or b_layout),
        c=Tensor(choices.c.element or _default_result(a, b, any(pair_scalings)), c_layout),
        scaling=_scaling(choices, a, b, kernel) if arrays.are_mixed(a, b) else None,
        accum=None if accum == arrays.default_sum_type(a, b) else accum,
        pair_scalings=pair_scalings,
    )


def _operand_types(choices: _Choices, kernel: KernelInfo | None) -> tuple[ElementType, ElementType]:
    a, b = choices.a.element, choices.b.element
    default = _default_operand(choices, kernel)
    wants_mixed = (choices.asks_for_scales and not default.is_narrow) or (kernel and kernel.narrow)
    if not wants_mixed or choices.is_interleaved:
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
    if choices.accum == TYPES["fast"]:
        return TYPES["e4m3"]
    given = filter(None, (choices.a.element, choices.b.element))
    is_pair = choices.scale_block.pair and all(element.bits == 8 for element in given)
    return (kernel and kernel.element) or TYPES["e4m3" if is_pair else "bf16"]


def _scaling(
    choices: _Choices, a: ElementType, b: ElementType, kernel: KernelInfo | None
) -> Scaling | None:
    codes, wide = (a, b) if a.is_narrow else (b, a)
    is_needed = kernel is not None and (
        is_postscaled(kernel.name) or (kernel.is_for_4_bit_codes and codes.bits == 4)
    )
    block = choices.scale_block.blocks[0 if a.is_narrow else 1]
    if block is None or choices.scale_block.is_raw or not (choices.asks_for_scales or is_needed):
        return None
    return Scaling(
        block,
        choices.scale_type or arrays.default_scale_type(codes, wide),
        choices.zero_points,
        choices.act_order,
    )


def _pair_scalings(choices: _Choices, a: ElementType, b: ElementType) -> arrays.PairScalings:
    if not (choices.asks_for_scales and arrays.are_8_bit_pair(a, b)) or choices.is_interleaved:
        return None, None
    details = choices.scale_type or TYPES["f32"], choices.zero_points, choices.act_order
    of_a, of_b = (
        Scaling(block, *details, is_centred=False) if block else None
        for block in choices.scale_block.blocks
    )
    return of_a, of_b


def _default_result(a: ElementType, b: ElementType, is_scaled: bool) -> ElementType:
    if a.is_integer and b.is_integer and not is_scaled:
        return TYPES["s32"]
    wide = {element.name for element in (a, b) if element.bits >= 16} or {"bf16"}
    return TYPES[wide.pop() if wide in ({"f16"}, {"bf16"}) else "f32"]
