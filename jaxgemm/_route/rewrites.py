"""What XLA does around a product, to bring it within reach of the kernels."""

import abc
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import jax

from jaxgemm._base.tracing import Arrays
from jaxgemm._product import dequantization
from jaxgemm._product.arrays import RESULT, Labels, transposed
from jaxgemm._product.product import Product
from jaxgemm._route.call import Types, bytes_of
from jaxgemm._route.exactness import HIGHEST
from jaxgemm._route.reasons import Dequantizes, Lack, Note, Reason, all_of

Operands = Mapping[str, jax.Array]
Multiply = Callable[[Any, Operands], Arrays]


@dataclasses.dataclass(frozen=True)
class Rewrite(abc.ABC):
    """Of this product, for operands of these types."""

    product: Any
    types: Types

    # Whether it also multiplies a product other than the one `left`, which needs its own route.
    forks: ClassVar[bool] = False

    @abc.abstractmethod
    def left(self) -> tuple[Any, Types]:
        """The product that `apply` has left to multiply, and its operands' types."""

    @abc.abstractmethod
    def apply(self, operands: Operands, multiply: Multiply) -> Arrays:
        """The product's results, from those that `multiply` gives for what is left."""

    def notes(self) -> list[Reason]:
        return []

    def passes(self) -> list[float]:
        """The bytes that each of XLA's kernels moves for it. By default, one for each new array."""
        _, after = self.left()
        old = {role: x for role, x in self.types.items() if role in after}
        changed = (
            x for x in old if (old[x].shape, old[x].dtype) != (after[x].shape, after[x].dtype)
        )
        made = self.product.context.beside_passes if self.product.context else ()
        return [bytes_of(after[x]) + (0 if x in made else bytes_of(old[x])) for x in changed]

    def joined_bytes(self) -> float:
        """Those of copies that the program's own passes make for it."""
        return 0

    def launches(self) -> int:
        """Of what is left."""
        return 1

    def _result_bytes(self, dtype: Any) -> float:
        return bytes_of(jax.ShapeDtypeStruct(self.product.result_shape(self.types), dtype))


class KeepExact(Rewrite):
    """For XLA, whose autotuner might round here what it keeps exact for `jnp.matmul`."""

    def left(self) -> tuple[Product, Types]:
        return dataclasses.replace(self.product, precision=HIGHEST), self.types

    def apply(self, operands: Operands, multiply: Multiply) -> Arrays:
        return multiply(self.left()[0], operands)


class Unfuse(Rewrite):
    """XLA applies the steps to the wide sum of a product with one branch."""

    def left(self) -> tuple[Any, Types]:
        bare = self.product.unfinished(self.types)
        return bare, {role: self.types[role] for role in bare.axes}

    def apply(self, operands: Operands, multiply: Multiply) -> Arrays:
        bare = self.product.unfinished(operands)
        return self.product.finish(multiply(bare, {x: operands[x] for x in bare.axes}), operands)

    def notes(self) -> list[Reason]:
        return [Note.UNFUSES(all_of(step.name for step in self.product.steps))]


class GateHalves(Rewrite):
    """XLA gates the halves of the whole result, as the program was written."""

    def left(self) -> tuple[Product, Types]:
        return self.product.whole(self.types), self.types

    def apply(self, operands: Operands, multiply: Multiply) -> Arrays:
        return self.product.finish(multiply(self.left()[0], operands), operands)

    def notes(self) -> list[Reason]:
        return [Note.GATES_HALVES(Lack.GATE_HALVES())]

    def passes(self) -> list[float]:
        return [
            2 * self._result_bytes(self.left()[0].dtype) + self._result_bytes(self.product.dtype)
        ]


@dataclasses.dataclass(frozen=True)
class Dequantize(Rewrite):
    why: Reason

    def left(self) -> tuple[Product, Types]:
        return dequantization.dequantized_types(self.product, self.types)

    def apply(self, operands: Operands, multiply: Multiply) -> Arrays:
        return dequantization.multiply_decoded(self.product, operands, multiply)

    def notes(self) -> list[Reason]:
        kind = Dequantizes.OPERAND if self.product.is_scaled_pair else Dequantizes.FOR_DENSE_KERNEL
        return [kind(dequantization.narrow_role(self.product, self.types), self.why)]


@dataclasses.dataclass(frozen=True)
class Transpose(Rewrite):
    orders: Mapping[str, Labels]  # the new one of each array that moves
    joins_k: bool  # whether batch invariance asks for it

    def left(self) -> tuple[Product, Types]:
        product, types = self.product, dict(self.types)
        axes = {role: self.orders.get(role, labels) for role, labels in product.axes.items()}
        for role in self.orders.keys() - {RESULT}:
            shape = [types[role].shape[product.axes[role].index(label)] for label in axes[role]]
            types[role] = jax.ShapeDtypeStruct(shape, types[role].dtype)
        return product.relabelled(axes, self.orders.get(RESULT)), types

    def apply(self, operands: Operands, multiply: Multiply) -> Arrays:
        moved = {
            role: transposed(operands[role], labels, self.orders.get(role, labels))
            for role, labels in self.product.axes.items()
        }
        wanted, results = self.product.result, multiply(self.left()[0], moved)
        return tuple(transposed(x, self.orders.get(RESULT, wanted), wanted) for x in results)

    def notes(self) -> list[Reason]:
        return [(Note.TRANSPOSES_K if self.joins_k else Note.TRANSPOSES)(all_of(self.orders))]

    def passes(self) -> list[float]:
        return [self._moved_bytes(role) for role in self.orders if not self._is_joined(role)]

    def joined_bytes(self) -> float:
        return sum(map(self._moved_bytes, filter(self._is_joined, self.orders)))

    def _is_joined(self, role: str) -> bool:
        """Not between two products, where the pass may have to keep the array in both orders."""
        context = self.product.context
        return context is not None and role in context.beside_passes and not context.shuffled

    def _moved_bytes(self, role: str) -> float:
        results = self._result_bytes(self.product.dtype) * len(self.product.results)
        return 2 * (results if role == RESULT else bytes_of(self.types[role]))


def rearrangements(product: Product, sizes: Mapping[int, int]) -> list[dict[str, Labels]]:
    """Candidate new orders for some of the arrays, those that move the fewest elements first.

    The tensor-core kernels need each matrix's minor axis to be M, N or K, and few other axes once
    neighbours merge. Codes that meet a wide operand stay as they lie, and `up` moves with `b`.
    """
    arrays = {RESULT: product.result, **product.axes}
    pinned = () if product.is_scaled_pair else product.quantized_roles
    movable = [x for x in ("a", "b", *product.step_arrays, RESULT) if x not in pinned]

    def significant(labels: Labels) -> Labels:
        return tuple(label for label in labels if sizes[label] != 1)

    candidates: list[dict[str, Labels]] = []
    for count in range(1, len(movable) + 1):
        for moved in itertools.combinations(movable, count):
            fixed = [arrays[role] for role in (RESULT, "a", "b") if role not in moved]
            options = [
                [
                    order
                    for order in _grouped_orders(product, arrays[role], fixed, sizes)
                    if significant(order) != significant(arrays[role])
                ]
                for role in moved
            ]
            candidates += [dict(zip(moved, x, strict=True)) for x in itertools.product(*options)]
    if product.gated:
        candidates = [{**x, "up": x["b"]} if "b" in x else x for x in candidates]

    def elements(candidate: dict[str, Labels]) -> int:
        return sum(math.prod(sizes[label] for label in order) for order in candidate.values())

    return sorted(candidates, key=elements)


def keeps_k_whole(product: Product, orders: Mapping[str, Labels], sizes: Mapping[int, int]) -> bool:
    """Whether `a` and `b` would both hold the contracted axes side by side, in the order of `a`.

    Then they merge into one K. Otherwise the order of summation depends on the axes between them.
    """
    wanted = [label for label in product.contracted if sizes[label] != 1]
    if len(wanted) < 2 or 0 in sizes.values():
        return True
    for role in ("a", "b"):
        order = [label for label in orders.get(role, product.axes[role]) if sizes[label] != 1]
        if order[order.index(wanted[0]) :][: len(wanted)] != wanted:
            return False
    return True


def _grouped_orders(
    product: Product, labels: Labels, fixed: list[Labels], sizes: Mapping[int, int]
) -> Iterator[Labels]:
    """`labels` as batch, rows, columns. Each group runs as in the `fixed` arrays, so it merges."""
    precedence = [*itertools.chain(*fixed), *product.result, *product.contracted]
    batch, *groups = (
        tuple(sorted(set(group) & set(labels), key=precedence.index))
        for group in (*product.groups(), product.contracted)
    )
    minor = [label for label in labels if sizes[label] != 1][-1:]
    for order in itertools.permutations(group for group in groups if group):
        # A minor group stays minor: flipping a matrix for its alignment is the planner's matter.
        if not any(set(minor) & set(group) for group in order[:-1]):
            yield (*batch, *itertools.chain(*order))
