"""Expands the flags into grouped problems: each layer that they describe, in each grouping."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from jaxgemm._profiler.kernels import KernelInfo
from jaxgemm._profiler.problems.base import Problem
from jaxgemm._profiler.problems.group_sizes import MULTINOMIAL, Sizes
from jaxgemm._profiler.problems.grouped import DGRAD, FORWARD, WGRAD, GroupedProblem
from jaxgemm._profiler.problems.spaces import KernelNames, Kernels, ProblemSpace, Size

DEFAULT_GROUPS = 8
_RAGGED_AXES = {FORWARD: "rows", WGRAD: "depth"}  # as a kernel names them


@dataclass(frozen=True)
class GroupedSpace(ProblemSpace):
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
