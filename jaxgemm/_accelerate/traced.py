"""A traced function of pytrees, whose jaxpr can be edited and called, and what rewrites one."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol

import jax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from jaxgemm._accelerate.hoist.invariants import NO_LOOPS, Loops
from jaxgemm._base.options import Options
from jaxgemm._ops.trees import is_quantized


@dataclasses.dataclass(frozen=True)
class Traced:
    """A jaxpr over the leaves of its arguments and results."""

    closed: Any
    results: list[Any]  # their shapes

    @classmethod
    def of(cls, fn: Callable[..., list[Any]], args: Sequence[Any]) -> Traced:
        return cls(*jax.make_jaxpr(fn, return_shape=True)(*jax.tree.map(_type, args)))

    def edited(self, **changes: Any) -> Traced:
        jaxpr = self.closed.jaxpr.replace(**changes)
        return Traced(ClosedJaxpr(jaxpr, self.closed.consts), self.results)

    def regrouped(self, leaves: Sequence[Any]) -> list[Any]:
        return jax.tree.unflatten(jax.tree.structure(self.results), leaves)

    def __call__(self, *args: Any) -> list[Any]:
        return self.regrouped(jaxpr_as_fun(self.closed)(*jax.tree.leaves(args)))


class Rewriter(Protocol):
    """What the rules for nested jaxprs need of `rewriter.Rewriter`, which calls them."""

    @property
    def options(self) -> Options: ...

    @property
    def groups_siblings(self) -> bool: ...

    @property
    def marks(self) -> bool: ...

    @property
    def loops(self) -> Loops: ...

    def call(
        self, fn: Callable[..., Sequence[Any]], args: Sequence[Any], is_rule: bool = False
    ) -> list[Any]: ...

    def rewrite(
        self,
        jaxpr: Any,
        args: Sequence[Any],
        unpacked: Collection[int] = (),
        loops: Loops = NO_LOOPS,
    ) -> Traced: ...

    def for_batches(self) -> Rewriter: ...

    def value_of(self, constant: Any) -> Any: ...

    def evaluate(self, closed: Any, args: Sequence[Any]) -> list[Any]: ...


def as_weak_as(written: Any, value: Any) -> Any:
    """A body may have been traced for a weak type that its operand has lost since."""
    if is_quantized(value) or not isinstance(written, jax.core.ShapedArray):
        return value
    return _type(value).update(weak_type=written.weak_type)


def _type(value: Any) -> Any:
    return value if isinstance(value, jax.core.AbstractValue) else jax.typeof(value)
