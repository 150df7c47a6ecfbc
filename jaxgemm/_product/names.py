"""The names that `jax.ad_checkpoint.checkpoint_name` gave to values within a product."""

import dataclasses
from collections.abc import Iterable

import jax
import numpy as np
from jax.ad_checkpoint import checkpoint_name

from jaxgemm._product.arrays import convert
from jaxgemm._product.steps import Step


@dataclasses.dataclass(frozen=True)
class Name:
    """It changes no result. It only tells a checkpoint's policy what it may save."""

    text: str
    dtype: np.dtype  # of the value that has it
    steps: tuple[str, ...] = ()  # the names of those that the program applies before it
    branch: int = 0

    def follows(self, steps: Iterable[Step]) -> bool:
        return all(step.name in self.steps for step in steps)

    def given_to(self, value: jax.Array) -> jax.Array:
        return convert(checkpoint_name(convert(value, self.dtype), self.text), value.dtype)
