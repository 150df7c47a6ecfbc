"""The types in which devices add up a product's partial sums, where it stands for one of JAX's."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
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
        """Ragged or not. JAX converts to and from the few types that an algorithm has."""
        avals: list[Any] = [atom.aval for atom in (*eqn.invars[:2], *eqn.outvars)]
        (a, b, result), precision = (aval.dtype for aval in avals), eqn.params["precision"]
        if not is_algorithm(precision):
            return cls(result)
        if isinstance(precision, lax.DotAlgorithm):
            return cls(np.dtype(precision.accumulation_type))
        a, b = _one_of(precision.supported_lhs_types, a), _one_of(precision.supported_rhs_types, b)
        return cls(_one_of(precision.supported_output_types(a, b), result))


def _one_of(supported: Sequence[Any] | None, dtype: np.dtype) -> np.dtype:
    types = list(map(np.dtype, supported or [dtype]))
    return dtype if dtype in types else types[0]
