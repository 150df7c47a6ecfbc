"""The types in which devices add up a product's partial sums, where it stands for one of JAX's."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from jaxgemm._base.precision import is_algorithm


@dataclasses.dataclass(frozen=True)
class Exchange:
    """Those of the plain program, so that as many bytes cross between devices.

    XLA adds a dot's partial sums in the dot's own type. JAX gives that type to the dots of its
    derivatives too, so every product that a rule derives keeps its `Exchange`.
    """

    dtype: np.dtype
    # The steps' operands that the program applies in their own type, and so sums their gradients.
    unwidened: tuple[str, ...] = ()

    @classmethod
    def of_dot(cls, eqn: JaxprEqn) -> Exchange:
        """Ragged or not. An algorithm writes only some types, which JAX converts to any other."""
        avals: list[Any] = [atom.aval for atom in (*eqn.invars[:2], *eqn.outvars)]
        (a, b, result), precision = (aval.dtype for aval in avals), eqn.params["precision"]
        if not is_algorithm(precision):
            return cls(result)
        if isinstance(precision, lax.DotAlgorithm):
            return cls(np.dtype(precision.accumulation_type))
        written = list(map(np.dtype, precision.supported_output_types(a, b) or [result]))
        return cls(result if result in written else written[0])
