"""The rule by which Shardy carries a split from one of a product's arrays to the others."""

from collections.abc import Mapping
from typing import Any

from jax.experimental.custom_partitioning import ArrayMapping, CompoundFactor, SdyShardingRule

from jaxgemm._product.arrays import Labels
from jaxgemm._product.product import Product, Shape


def sharding_rule(
    product: Product, operands: Mapping[str, Any], compass_rank: int, flag_count: int
) -> SdyShardingRule:
    """A label is one factor, unless it has blocks or packed codes.

    Then each array has its own length there. They all hold the same number of granules, which is
    the factor that they share, times what a granule takes in that array.
    """
    sizes = product.sizes(operands)
    factor_sizes: dict[str, int] = {}

    def factor(label: int, length: int) -> str | CompoundFactor:
        granule = product.encoding.granule(label) if product.encoding else 1
        if granule == 1:
            return f"axis{label}"
        count, rest = divmod(sizes[label], granule)
        if rest or count < 2:  # the quantized array cannot be split here
            return f"axis{label}" if length == sizes[label] else f"whole{label}_{length}"
        if length == count:
            return f"axis{label}"
        parts = {f"axis{label}": count, f"within{label}_{length}": length // count}
        factor_sizes.update(parts)
        return CompoundFactor(*parts)

    def mapping(labels: Labels, shape: Shape) -> ArrayMapping:
        return ArrayMapping(*map(factor, labels, shape))

    def argument(role: str, labels: Labels) -> ArrayMapping:
        # A broadcast one follows the result alone (see auto.py). With shared factors it would
        # take a weight's split even where the result does not, and then be gathered again.
        if role in product.step_arrays and len(labels) < product.rank:
            return ArrayMapping(*(f"{role}{label}" for label in labels))
        return mapping(labels, operands[role].shape)

    arguments = [argument(role, labels) for role, labels in product.labels]
    results = [mapping(x.labels, tuple(sizes[y] for y in x.labels)) for x in product.results]
    if compass_rank:
        arguments.append(ArrayMapping(*(f"compass{axis}" for axis in range(compass_rank))))
    whole_axes = {x for array in (*arguments, *results) for x in array if isinstance(x, str)}
    inner: dict[str, Any] = {x: size for x, size in factor_sizes.items() if x not in whole_axes}
    # Shardy wants just those that are used, in the order in which they first appear.
    reduced = {f"axis{label}" for label in product.reduced}
    used = (y for array in arguments for x in array for y in ([x] if isinstance(x, str) else x))
    return SdyShardingRule(
        tuple(arguments),
        (*results, *[ArrayMapping()] * flag_count),
        reduction_factors=tuple(x for x in dict.fromkeys(used) if x in reduced),
        **inner,
    )
