"""The seeded problems that the cost models are fitted to, written as `jaxgemm profile`'s flags."""

import math
from collections.abc import Callable
from random import Random
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from jaxgemm._base import extension
from jaxgemm._cli.flags import problem_options
from jaxgemm._profiler import kernels
from jaxgemm._profiler.problems.base import Problem
from jaxgemm._profiler.problems.spaces import ProblemSpace
from jaxgemm._timer.timing import is_sustained

if TYPE_CHECKING:
    from jaxgemm._native import Candidate, Device

LARGEST = 16384  # of M, N and K
_MOST_BYTES = 512 << 20
_SUSTAINED_GROWTH = 5  # of a family's most flops
_ALIGNED = 16  # elements, which suits every type

Flags = dict[str, Any]


class _Draws(Random):
    def __init__(self, seed: str, largest: int) -> None:
        super().__init__(seed)
        self._largest = largest

    def size(self, low: int, high: int = LARGEST, unit: int = 1) -> int:
        """Log-uniform, and rounded up to the unit."""
        low, high = min(low, self._largest), min(high, self._largest)
        size = math.exp(self.uniform(math.log(low), math.log(high)))
        return min(math.ceil(round(size) / unit), max(high // unit, 1)) * unit

    def sizes(self, is_aligned: bool = True) -> Flags:
        """Half are multiples of a tile, as in models. A third are large, and some are thin."""
        unit = self.choice([_ALIGNED, 128])
        units = {x: unit if is_aligned else self.choice([1, 1, 2, unit]) for x in "mnk"}
        low = self.choice([128, 128, 1024])
        flags = {x: self.size(low, unit=units[x]) for x in "mnk"}
        if self.random() < 0.25:
            flags[self.choice("mmnk")] = self.size(1, 128, _ALIGNED if is_aligned else 1)
        return flags | self.sometimes(0.15, batch_count=self.size(2, 128))

    def operands(self, a: str, b: str, k_major_share: float = 0) -> Flags:
        if self.random() < k_major_share:
            return {"A": f"{a}:row", "B": f"{b}:column"}
        layouts = self.choice(["row", "row", "column"]), self.choice(["row", "column"])
        return {"A": f"{a}:{layouts[0]}", "B": f"{b}:{layouts[1]}"}

    def epilogue(self) -> Flags:
        activation = {"activation": self.choice(["relu", "gelu", "gelu_exact", "silu"])}
        bias, gate = {"bias": "true"}, {"gated": "true"}
        options: list[Flags] = [bias, {"beta": 1}, {"C": "f32"}, activation]
        return self.choice([*options, activation | bias, activation | gate, activation | gate])

    def sometimes(self, share: float, **flags: Any) -> Flags:
        return flags if self.random() < share else {}


def _dense(draws: _Draws) -> Flags:
    return draws.sizes() | draws.operands("bf16", "bf16")


def _odd(draws: _Draws) -> Flags:
    return draws.sizes(is_aligned=False) | draws.operands("bf16", "bf16")


def _shallow(draws: _Draws) -> Flags:
    """Bound by its stores, which are misaligned in half of them."""
    unit, element = draws.choice([1, _ALIGNED]), draws.choice(["bf16", "tf32"])
    sizes = {"m": draws.size(256, unit=_ALIGNED), "n": draws.size(24, unit=unit)}
    sizes["k"] = draws.size(16, 512, _ALIGNED)
    sizes |= draws.sometimes(0.3, batch_count=draws.size(2, 128))
    return sizes | draws.operands(element, element, k_major_share=1)


def _mid(draws: _Draws) -> Flags:
    """Of a wave or two, where the tile must fit. A quarter are deep enough for stream-K."""
    unit = draws.choice([_ALIGNED, 128])
    flags: Flags = {"m": draws.size(96, 3072, unit), "n": draws.size(768, 6144, unit)}
    flags["k"] = draws.size(256, 4096, unit) if draws.random() < 0.75 else draws.size(8192, unit=64)
    flags |= {"A": "bf16:row", "B": draws.choice(["bf16:row", "bf16:row", "bf16:column"])}
    return flags | draws.sometimes(0.25, **draws.epilogue())


def _tf32(draws: _Draws) -> Flags:
    sizes = draws.sizes(draws.random() < 0.9) | draws.operands("tf32", "tf32")
    return sizes | draws.sometimes(0.25, **draws.epilogue())


def _fused(draws: _Draws) -> Flags:
    return _dense(draws) | draws.epilogue()


def _tiny(draws: _Draws) -> Flags:
    unit = draws.choice([1, 8])
    sizes = {x: draws.size(1, high, unit) for x, high in [("m", 256), ("n", 1024), ("k", 4096)]}
    batch = draws.sometimes(0.3, batch_count=draws.size(2, 256))
    return sizes | batch | draws.operands("bf16", "bf16")


def _k_major(draws: _Draws) -> Flags:
    element = draws.choice(["tf32", "tf32", "s8", "e4m3", "e4m3", "e4m3"])
    flags = draws.sizes(draws.random() < 0.85) | draws.operands(element, element, 0.4)
    if element == "tf32":
        return flags
    flags |= draws.sometimes(0.3, m=draws.size(1, 64))
    forms: list[Flags] = [{}, {"scale_block": "channel/channel"}]
    if element == "e4m3":
        forms += [{"accum": "fast"}, {"scale_block": "128/128x128"}, {"scale_block": "128/128"}]
    return flags | draws.choice(forms)


def _f32(draws: _Draws) -> Flags:
    return draws.sizes(draws.random() < 0.7) | draws.operands("f32", "f32")


def _mixed(draws: _Draws) -> Flags:
    codes = draws.choice(["s4", "s4", "u4", "e2m1", "s8", "s8", "e4m3"])
    unit = draws.choices([128, _ALIGNED, 1], [7, 2, 1])[0]
    blocks = ["128", "128", "128", "64", "32", "channel", "128x128", "1x128", "none"]
    flags: Flags = {
        "m": draws.size(1, 64) if draws.random() < 0.55 else draws.size(64, 4096),
        **{x: draws.size(512, unit=unit) for x in "nk"},
        "A": draws.choice(["bf16", "bf16", "f16"]),
        "B": f"{codes}:{draws.choice(['row', 'row', 'column'])}",
        "scale_block": draws.choice(blocks),
    }
    if flags["scale_block"] != "none":
        flags |= draws.sometimes(0.2, zero_points="true") | draws.sometimes(0.2, scale_type="f32")
    return flags | draws.sometimes(0.2, **draws.epilogue())


def _grouped(draws: _Draws) -> Flags:
    return {
        "operation": "GroupedGemm",
        "product": draws.choice(["forward", "forward", "dgrad", "wgrad"]),
        "groups": draws.size(4, 128),
        "m": draws.size(64),
        **{x: draws.size(512, 8192, 128) for x in "nk"},
    }


def _few_groups(draws: _Draws) -> Flags:
    """Weight gradients that have few tiles, or tf32 rows."""
    flags = _grouped(draws) | {x: draws.size(128, 2048, 128) for x in "nk"}
    if flags["product"] == "wgrad" or draws.random() < 0.3:
        return flags | {"product": "wgrad", "groups": draws.size(2, 8), "m": 4 * draws.size(1024)}
    return flags | {"A": "tf32", "B": "tf32"}


def _portable(draws: _Draws) -> Flags:
    """Half are mixed, since those are what other cards run on the kernels by default."""
    if draws.random() < 0.5:
        return _mixed(draws)
    element = draws.choice(["f16", "f16", "bf16", "tf32", "f32", "s8"])
    return draws.sizes(draws.random() < 0.8) | draws.operands(element, element)


class Family(NamedTuple):
    draw: Callable[[_Draws], Flags]
    kernels: str = "sm90_*"  # the glob of those that compete
    most_flops: float = 3e11  # in 16-bit ones; the GPU's time is better spent on smaller problems
    sustains: bool = True  # whether it has problems that keep the card at its power limit

    @property
    def needs_hopper(self) -> bool:
        return self.kernels.startswith("sm90_")


FAMILIES = {
    "dense": Family(_dense),
    "odd": Family(_odd, most_flops=1e11),
    "shallow": Family(_shallow, most_flops=2e10, sustains=False),
    "mid": Family(_mid, most_flops=1e11),
    "fused": Family(_fused),
    "tiny": Family(_tiny, sustains=False),
    "k_major": Family(_k_major, most_flops=2e11),
    "tf32": Family(_tf32, most_flops=1e11),
    "f32": Family(_f32, "*_f32_*", 1e11),
    "mixed": Family(_mixed, most_flops=2e11),
    "grouped": Family(_grouped),
    "few_groups": Family(_few_groups, most_flops=1e11, sustains=False),
    "portable": Family(_portable, "sm[78]*", 5e10, sustains=False),
}


def draw_flags(
    family: str, seed: int, index: int, largest: int = LARGEST, sustained: bool = False
) -> str:
    """They depend on these arguments alone."""
    draws = _Draws(f"{family}/{seed}/{index}", largest)
    most_flops = FAMILIES[family].most_flops * (_SUSTAINED_GROWTH if sustained else 1)
    while True:
        flags = " ".join(f"--{name}={x}" for name, x in FAMILIES[family].draw(draws).items())
        problem = problem_of(flags)
        if problem.flops > most_flops * problem.gemm.math_rate or problem.why_unsupported():
            continue
        if problem.stored_bytes <= _MOST_BYTES and (is_sustained(problem.flops) or not sustained):
            return flags


@click.command()
@problem_options
def _parse(space: ProblemSpace) -> ProblemSpace:
    return space


def space_of(flags: str) -> ProblemSpace:
    space: ProblemSpace = _parse.main(flags.split(), "profile", standalone_mode=False)
    return space


def problem_of(flags: str) -> Problem:
    (case,) = space_of(flags).cases(kernels=None)
    return case.problem


def candidates_of(family: str, problem: Problem, device: "Device") -> "list[Candidate]":
    """None where a time would include XLA's work, or none of the family's kernels can run it."""
    try:
        plan = kernels.bare_plan(problem, FAMILIES[family].kernels, device)
    except ValueError:
        return []
    if plan is None or kernels.is_reference(plan.kernel):
        return []
    return list(extension.native().candidates(plan, device))
