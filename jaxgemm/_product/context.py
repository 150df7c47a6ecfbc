"""What `accelerate` saw around a product, as far as it bears on XLA's time and ours."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxgemm._base.dtypes import is_narrow
from jaxgemm._product.arrays import RESULT


class Copying(NamedTuple):
    """Of a product whose operands are copies in a form that suits the kernels. In microseconds."""

    making: float = 0  # for each use
    as_written: float = 0  # how much longer XLA takes on the originals


NO_COPYING = Copying()


@dataclasses.dataclass(frozen=True)
class Context:
    sums_as: np.dtype  # the type of the `dot_general`'s result, as the program has it
    layers: tuple[str, ...] = ()  # operands that a loop takes from a stack, which XLA would copy
    looped: tuple[str, ...] = ()  # that a loop carries or keeps, so XLA picks their order for free
    updated: tuple[str, ...] = ()  # arguments that the program has written into, as into a cache
    # These may also name the result.
    beside_passes: tuple[str, ...] = ()  # that XLA writes or reads in a pass of its own anyway
    fusable: tuple[str, ...] = ()  # whose pass XLA could take into its own product
    shuffled: tuple[str, ...] = ()  # that XLA might transpose on their way to another product
    is_differentiated: bool = False  # so that the plain program keeps what its derivative needs
    is_two_dots: bool = False  # whether the program has one for each branch of a gate
    is_in_one_type: bool = False  # whether it has the sum and all the steps in the result's type
    copying: Copying = NO_COPYING
    # Where the program decodes codes itself: the type in which XLA may multiply them.
    multiplies_as: np.dtype | None = None
    # Those whose values XLA writes out first, each with this product's share of that pass.
    decoded: tuple[tuple[str, float], ...] = ()
    partial_sums: int = 0  # that XLA writes, one for each group of K, to scale them and add them up

    def turned(self, role: str, dtype: np.dtype) -> "Context":
        """Of the product that makes this operand's cotangent."""

        def kept(roles: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(x for x in roles if x not in (role, RESULT))

        # What a pass reads in the program, a pass makes in its derivative.
        turn = {role: RESULT, RESULT: role}
        passes, shuffled = (
            tuple(turn.get(x, x) for x in each) for each in (self.beside_passes, self.shuffled)
        )
        turned = Context(
            dtype,
            layers=kept(self.layers),
            looped=kept(self.looped),
            beside_passes=passes,
            fusable=kept(self.fusable),
            shuffled=shuffled,
        )
        if self.multiplies_as is None or is_narrow(self.multiplies_as):  # a cotangent is wide
            return turned
        decoded = tuple((x, 1.0) for x, _ in self.decoded if x != role)
        return dataclasses.replace(turned, multiplies_as=self.multiplies_as, decoded=decoded)
