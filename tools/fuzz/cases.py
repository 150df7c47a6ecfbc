"""What every kind of case is given, how it draws its sizes, and what it reports."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from tools.fuzz.oracles.arrays import Shape

T = TypeVar("T")


@dataclass(frozen=True)
class Limits:
    longest: int = 8192  # of any dimension
    gradients: bool = True


class Dice:
    """Every choice that makes a case, from one seed."""

    def __init__(self, seed: int | Sequence[int], limits: Limits) -> None:
        self.rng, self.limits = np.random.default_rng(seed), limits

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def one_of(self, *choices: T) -> T:
        return choices[self.rng.integers(len(choices))]

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return [items[at] for at in self.rng.permutation(len(items)).tolist()]

    def log_uniform(self, least: int, most: int) -> int:
        return int(math.exp(self.rng.uniform(math.log(min(least, most)), math.log(most + 1))))

    def lengths(self, *longest: int) -> Shape:
        """A length up to each of these. In half of the draws all of them make aligned rows."""
        is_aligned = self.chance(0.5)
        return tuple(self._length(min(x, self.limits.longest), is_aligned) for x in longest)

    def _length(self, longest: int, is_aligned: bool) -> int:
        if self.chance(0.07):
            return self.one_of(0, 1, 1, 1)
        length = self.log_uniform(4, longest)
        if is_aligned:
            return length + -length % self.one_of(16, 16, 64)
        is_near_a_tile_edge = length > 64 and self.chance(0.3)
        return length // 64 * 64 + self.one_of(-1, 1, 2, 4, 8) if is_near_a_tile_edge else length

    def broadcasting_to(self, shape: Shape) -> Shape:
        kept = shape[self.rng.integers(len(shape) + 1) :]
        return tuple(self.one_of(length, length, 1) for length in kept)

    def wants_gradients(self) -> bool:
        return self.chance(0.3) and self.limits.gradients


@dataclass
class Outcome:
    """Filled in as the case goes, so that an exception leaves its description."""

    form: str
    seed: int
    description: str = ""
    fault: str = ""
    spoils_process: bool = False  # as an illegal access does, after which CUDA refuses every call
    kernels: list[str] = field(default_factory=list)  # that were launched
    share_of_bound: float | None = None  # the worst, where plain JAX sets the bound
    details: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0


# It draws a case and runs it, and raises an AssertionError for a wrong result.
Form = Callable[[Dice, Outcome], None]
