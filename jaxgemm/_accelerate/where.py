"""Asks the user's `where` about each product."""

import dataclasses
from collections.abc import Callable

import numpy as np
from jax.extend import source_info_util
from jax.extend.core import JaxprEqn

from jaxgemm._base.options import Options, Taking
from jaxgemm._explain.report import Site
from jaxgemm._explain.scopes import Scope
from jaxgemm._explain.sites import Written


@dataclasses.dataclass(frozen=True, eq=False)  # the function itself may have no hash
class Where:
    function: Callable[[Site], bool | None]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(
                f"where must be a function of a product, or None, got {self.function!r}. "
                "To take every product, pass where=lambda product: True."
            )


@dataclasses.dataclass(frozen=True)
class Asker:
    """For the equations of one jaxpr."""

    where: Where
    scope: Scope

    @classmethod
    def here(cls, where: Where) -> "Asker":
        return cls(where, Scope(names=Scope().named(source_info_util.current_name_stack())))

    def within(self, eqn: JaxprEqn) -> "Asker":
        return Asker(self.where, self.scope.within(eqn))

    def options_for(self, eqn: JaxprEqn, default: Options) -> Options | None:
        """None if the product is to be left."""
        site = dataclasses.replace(Written.of_equation(eqn).site(), **self.scope.locate(eqn))
        answer = self.where.function(site)
        if answer is None:
            return default
        if not isinstance(answer, bool | np.bool_):
            raise TypeError(
                f"where must return True, False or None, but for {site.product} at {site.place} "
                f"it returned {answer!r}."
            )
        return default.taking_at_least(Taking.INSISTENT) if answer else None
