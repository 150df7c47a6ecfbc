"""`alpha * sum`."""

import dataclasses
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgemm._product.steps import Applier, Factor, Inputs, real_attribute


@dataclasses.dataclass(frozen=True)
class Alpha(Factor):
    order, name, scalars = 10, "alpha", ("alpha",)

    value: complex = 1  # used if there is no such operand

    def is_left_with(self, roles: Collection[str]) -> bool:
        return "alpha" in roles or self.value != 1

    def applier(self, roles: Collection[str], dtype: np.dtype, has_tangent: bool) -> Applier:
        return Applier.TRITON if "alpha" in roles else Applier.CUBLAS

    def is_as_written(self, roles: Collection[str], dtype: np.dtype) -> bool:
        is_in_range = abs(self.value) <= float(jnp.finfo(dtype).max)
        return is_in_range and np.array(self.value, dtype).item() == self.value

    def attributes(self) -> dict[str, Any]:
        return {"alpha": real_attribute("alpha", self.value)}

    def apply(self, total: jax.Array, inputs: Inputs) -> jax.Array:
        return total * inputs.spread("alpha", self.value)
