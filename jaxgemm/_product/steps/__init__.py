"""What follows a product's sum. Each module here is one step, and nothing lists them.

A step is a `Factor`, an `Addend` or a `Curve`, or only adds results. The rules of JAX's
transformations need no more than that, and so hold for a new step as they are.
"""

import abc
import dataclasses
import enum
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jax.core import ShapedArray

from jaxgemm._base.meshes import has_shards
from jaxgemm._base.tracing import Arrays
from jaxgemm._product.arrays import Labels, Result, convert, spread

Tangents = Sequence[jax.Array | None]  # for each branch; None where nothing moves it


class Applier(enum.IntEnum):
    """What applies a step under plain `jit`, cheapest first."""

    CUBLAS = 0
    TRITON = 1  # XLA's own product kernels, if it reads the sum once; or else a pass
    PASS = 2


@dataclasses.dataclass(frozen=True)
class Inputs:
    """A product's operands, as its steps read them."""

    operands: Mapping[str, Any]
    axes: Mapping[str, Labels]
    wide: ShapedArray  # the type of the sum while the steps work on it
    unwidened: Collection[str] = ()  # the roles whose gradient devices add up in its own type

    def spread(self, role: str, default: complex | None = None) -> jax.Array:
        """In the sum's shape and type. `default` stands for a scalar that is no operand."""
        if role not in self.operands:
            return spread(default, (), self.wide)
        value, like = self.operands[role], self.wide
        if role in self.unwidened and has_shards(like.sharding.mesh):
            like = like.update(dtype=value.dtype)  # in which the broadcast's transpose sums
        return convert(spread(value, self.axes[role], like), self.wide.dtype)

    def with_operands(self, operands: Mapping[str, Any]) -> "Inputs":
        return dataclasses.replace(self, operands={**self.operands, **operands})


@dataclasses.dataclass(frozen=True)
class Step(abc.ABC):
    order: ClassVar[int]  # in which XLA applies steps; the kernels too, but add the bias before c
    scalars: ClassVar[tuple[str, ...]] = ()  # the roles of operands that only `vmap` gives labels
    arrays: ClassVar[tuple[str, ...]] = ()  # and of those with any of the result's labels

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """As `explain` lists it."""

    @property
    def roles(self) -> tuple[str, ...]:
        """Of every operand that it may read."""
        return (*self.arrays, *self.scalars)

    def is_left_with(self, roles: Collection[str]) -> bool:
        """Whether it still does anything in a product with just these operands."""
        return all(role in roles for role in self.arrays)

    def attributes(self) -> dict[str, Any]:
        """What a handler needs of it, beside its operands."""
        return {}

    def applier(self, roles: Collection[str], dtype: np.dtype, has_tangent: bool) -> Applier:
        """With these operands, and for a result of that type."""
        if isinstance(self, Addend):
            return Applier.CUBLAS
        return Applier.TRITON if isinstance(self, Factor) else Applier.PASS

    def is_as_written(self, roles: Collection[str], dtype: np.dtype) -> bool:
        """Whether in that type it rounds no more than the ops that it was folded from."""
        return True

    def results(self, output: Result, branches: int) -> tuple[Result, ...]:
        """Those that it adds to the product's `output`."""
        return ()

    def renumbered(self, number: Mapping[int, int]) -> Self:
        """With the new number of any label that it holds."""
        return self


@dataclasses.dataclass(frozen=True, kw_only=True)
class Factor(Step):
    """Multiplies the sum by its one operand. So it commutes with sums, and tangents keep it."""

    # The type in which the operand's gradient keeps the sum. If None, a second product makes it.
    keeps_sum_as: np.dtype | None = None

    @property
    def role(self) -> str:
        return self.roles[0]

    def apply(self, total: jax.Array, inputs: Inputs) -> jax.Array:
        return total * inputs.spread(self.role)


class Addend(Step):
    """Adds a term that does not depend on the sum."""

    @abc.abstractmethod
    def term(self, inputs: Inputs) -> jax.Array: ...

    @abc.abstractmethod
    def tangent(self, moving: Mapping[str, jax.Array], inputs: Inputs) -> jax.Array:
        """Of the term, from those of some of its own operands."""

    @abc.abstractmethod
    def cotangent(self, role: str, cotangent: jax.Array, inputs: Inputs) -> jax.Array:
        """Of one of its operands, before the sum over the labels that this lacks."""

    def apply(self, total: jax.Array, inputs: Inputs) -> jax.Array:
        return total + self.term(inputs)


class Curve(Step):
    """A function of the sum of each branch, element by element, that is not linear."""

    @property
    def reads_result(self) -> bool:
        """Whether `tangent` can take its result in place of its argument."""
        return False

    @property
    def needs_wide_argument(self) -> bool:
        return False

    @abc.abstractmethod
    def apply(self, sums: Arrays, held_as: np.dtype | None) -> Arrays:
        """`held_as` is the type in which a kernel holds one branch while it sums the next."""

    @abc.abstractmethod
    def tangent(self, sums: Arrays, tangents: Tangents) -> Tangents: ...


def real_attribute(name: str, value: complex) -> float:
    if value.imag:
        raise NotImplementedError(f"{name} is {value}, but the kernels take only a real one.")
    return value.real
