"""What `accelerate` saw around a product, as far as it bears on XLA's time and ours."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxgemm._product.arrays import RESULT


class Hoisting(NamedTuple):
    """Of a product in a loop, whose operands are copies in a form that suits the kernels."""

    copying: float = 0  # microseconds for each turn
    as_written: float = 1  # XLA's time for the originals, over that for the copies


NO_HOISTING = Hoisting()


@dataclasses.dataclass(frozen=True)
class Context:
    sums_as: np.dtype  # the type of the `dot_general`'s result, as the program has it
    layers: tuple[str, ...] = ()  # operands that a loop takes from a stack, which XLA would copy
    # These may also name the result.
    beside_passes: tuple[str, ...] = ()  # that XLA writes or reads in a pass of its own anyway
    fusable: tuple[str, ...] = ()  # whose pass XLA could take into its own product
    shuffled: tuple[str, ...] = ()  # that XLA might transpose on their way to another product
    is_two_dots: bool = False  # whether the program has one for each branch of a gate
    hoisting: Hoisting = NO_HOISTING

    def turned(self, role: str, dtype: np.dtype) -> "Context":
        """Of the product that makes this operand's cotangent."""

        def kept(roles: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(x for x in roles if x not in (role, RESULT))

        # What a pass reads in the program, a pass makes in its derivative.
        turn = {role: RESULT, RESULT: role}
        passes, shuffled = (
            tuple(turn.get(x, x) for x in each) for each in (self.beside_passes, self.shuffled)
        )
        return Context(dtype, kept(self.layers), passes, kept(self.fusable), shuffled)
