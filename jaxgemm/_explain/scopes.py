"""Where an equation stands in a program, and why `accelerate` left it there."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
from jax.extend.core import JaxprEqn

from jaxgemm._base import compat
from jaxgemm._base.places import Place
from jaxgemm._explain.bodies import is_reached, scope_of
from jaxgemm._route.reasons import Reason

# Whether `explain` is tracing. JAX keys its caches on it, so no other trace holds a `Mark`.
is_explaining = jax.make_user_context(False)


class Mark(str):
    """A name scope that says why a product is left. Its derivatives and batches inherit it."""

    reason: Reason

    def __new__(cls, reason: Reason) -> Mark:
        mark = super().__new__(cls, f"left to XLA, as {reason}")  # JAX compares scopes as text
        mark.reason = reason
        return mark


def reason_on(eqn: JaxprEqn) -> Reason | None:
    names = compat.scope_names(eqn.source_info.name_stack)
    return next((name.reason for name in reversed(names) if isinstance(name, Mark)), None)


@dataclasses.dataclass(frozen=True)
class Scope:
    """What encloses a jaxpr."""

    inside: tuple[str, ...] = ()
    caller: Place = dataclasses.field(default_factory=Place)
    names: tuple[str, ...] = ()  # of `jax.named_scope`s
    repeats: int = 1  # the lengths of its scans, multiplied
    barrier: str = ""  # the outermost of `inside` that `accelerate` does not rewrite
    left_for: Reason | None = None  # the mark on a call around it

    def within(self, eqn: JaxprEqn) -> Scope:
        name, length = scope_of(eqn), eqn.params.get("length")
        return Scope(
            (*self.inside, name),
            Place.of(eqn.source_info).called_from(self.caller),
            self.named(eqn.source_info.name_stack),
            self.repeats * (length if name == "scan" and isinstance(length, int) else 1),
            self.barrier or ("" if is_reached(eqn) else name),
            reason_on(eqn) or self.left_for,
        )

    def named(self, name_stack: Any) -> tuple[str, ...]:
        own = (name for name in compat.scope_names(name_stack) if not isinstance(name, Mark))
        return (*self.names, *own)

    def locate(self, eqn: JaxprEqn, place: Place | None = None) -> dict[str, Any]:
        """The fields of a `Site` that say where it is."""
        return {
            "place": (place or Place.of(eqn.source_info)).called_from(self.caller).text,
            "scope": "/".join(self.named(eqn.source_info.name_stack)),
            "inside": self.inside,
            "repeats": self.repeats,
        }
