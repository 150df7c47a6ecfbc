"""Transposes that may bring a product within reach of the tensor-core kernels.

Those need each matrix's minor axis to be M, N or K, and few other axes once neighbours merge.
"""

import itertools
import math
from collections.abc import Iterator, Mapping

from jaxgemm._product.arrays import Labels
from jaxgemm._product.product import Product

RESULT = "d"


def rearrangements(product: Product, sizes: Mapping[int, int]) -> list[dict[str, Labels]]:
    """Candidate new orders for some of the arrays, those that move the fewest elements first.

    Codes that meet a wide operand stay as they lie, and `up` moves with `b`.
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


def keeps_k_whole(
    product: Product, transposes: Mapping[str, Labels], sizes: Mapping[int, int]
) -> bool:
    """Whether `a` and `b` would both hold the contracted axes side by side, in the order of `a`.

    Then they merge into one K. Otherwise the order of summation depends on the axes between them.
    """
    wanted = [label for label in product.contracted if sizes[label] != 1]
    if len(wanted) < 2 or 0 in sizes.values():
        return True
    for role in ("a", "b"):
        order = [label for label in transposes.get(role, product.axes[role]) if sizes[label] != 1]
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


def rearranged(
    product: Product, transposes: Mapping[str, Labels], sizes: Mapping[int, int]
) -> tuple[Product, dict[int, int]]:
    """The product over the transposed arrays, and the sizes of its new labels."""
    axes = {role: transposes.get(role, labels) for role, labels in product.axes.items()}
    moved = product.relabelled(axes, result=transposes.get(RESULT, product.result))
    new_sizes = {
        new: sizes[old]
        for role in ("a", "b")
        for new, old in zip(moved.axes[role], axes[role], strict=True)
    }
    return moved, new_sizes
