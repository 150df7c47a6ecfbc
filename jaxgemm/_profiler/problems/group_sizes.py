"""How a grouped problem's rows are shared among its groups."""

import functools

import numpy as np

MULTINOMIAL, SKEWED, EQUAL = DISTRIBUTIONS = ("multinomial", "skewed", "equal")
MOST_GROUPS = 2**16

Sizes = tuple[int, ...]


@functools.lru_cache(maxsize=256)
def draw(distribution: str, rows: int, groups: int, seed: int) -> Sizes:
    """Sizes that add up to `rows`."""
    if distribution == EQUAL or groups == 1:
        return tuple((rows + groups - 1 - group) // groups for group in range(groups))
    generator = np.random.default_rng(seed)
    sizes, sharers = np.zeros(groups, np.int64), np.arange(groups)
    if distribution == SKEWED:
        shuffled = generator.permutation(groups)
        sizes[shuffled[0]] = rows // 2
        sharers = shuffled[1 + groups // 4 :]
    sizes[sharers] = generator.multinomial(rows - sizes.sum(), [1 / len(sharers)] * len(sharers))
    return tuple(sizes.tolist())
