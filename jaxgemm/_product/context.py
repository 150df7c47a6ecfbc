"""What `accelerate` saw around a product, as far as it bears on XLA's time and ours."""

import dataclasses

import numpy as np

from jaxgemm._product.arrays import RESULT


@dataclasses.dataclass(frozen=True)
class Context:
    sums_as: np.dtype  # the type of the `dot_general`'s result, as the program has it
    layers: tuple[str, ...] = ()  # operands that a loop takes from a stack, which XLA would copy
    # Operands, and the result, beside an elementwise op that XLA may fuse into its own product.
    fusable: tuple[str, ...] = ()
    shuffled: tuple[str, ...] = ()  # those that XLA might transpose on their way to another product
    is_two_dots: bool = False  # whether the program has one for each branch of a gate

    def turned(self, role: str, dtype: np.dtype) -> "Context":
        """Of the product that makes this operand's cotangent, whose neighbours are unknown."""
        layers = tuple(x for x in self.layers if x != role)
        fusable = tuple(x for x in self.fusable if x not in (role, RESULT))
        turn = {role: RESULT, RESULT: role}
        return Context(dtype, layers, fusable, tuple(turn.get(x, x) for x in self.shuffled))
