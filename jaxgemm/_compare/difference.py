"""How far two sides' results lie apart."""

import functools
import math
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxgemm._ops.trees import is_quantized

_MOST_ON_HOST = 1 << 20  # elements, which NumPy sums sooner than XLA compiles


class Difference(NamedTuple):
    relative: float = 0.0  # by norm. Infinite where only one side is NaN, or an infinity.
    result: str = ""  # the one that differs most
    is_finite: bool = True  # whether every element of the plain side is


def by_result(tree: Any, name: str = "result") -> OrderedDict[str, list[Any]]:
    """The leaves of each element of a tuple, list, dict or module, in order.

    Pooling them all would let gradients hide the loss. Taking each alone would raise an alarm for
    a gradient that is zero but for its roundings, as that of a bias of attention's keys is.
    """
    found: OrderedDict[str, list[Any]] = OrderedDict()
    for path, leaf in jax.tree.leaves_with_path(tree, is_quantized):
        found.setdefault(name + jax.tree_util.keystr(path[:1]), []).append(leaf)
    return found


def difference(ours: Mapping[str, Sequence[Any]], plain: Mapping[str, Sequence[Any]]) -> Difference:
    """The largest of any result. Floats are pooled apart from counters and keys."""
    pools: dict[tuple[str, bool], list[list[float]]] = {}
    for name, leaves in plain.items():
        for pair in zip(ours[name], leaves, strict=True):
            own, theirs = map(_as_numbers, pair)
            if theirs.size:
                key = name, bool(jnp.issubdtype(theirs.dtype, jnp.inexact))
                pools.setdefault(key, []).append(_measured(own, theirs))
    worst, is_finite = Difference(), True
    for (name, _), measures in pools.items():
        errors, norms, finite = zip(*measures, strict=True)
        error, norm = math.hypot(*errors), math.hypot(*norms)
        relative = error / norm if norm else math.inf if error else 0.0
        is_finite &= all(finite)
        if relative > worst.relative:
            worst = Difference(relative, name)
    return worst._replace(is_finite=is_finite)


def _as_numbers(leaf: Any) -> Any:
    if is_quantized(leaf):
        return leaf.dequantize()
    return jax.random.key_data(leaf) if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) else leaf


def _measured(ours: Any, plain: Any) -> list[float]:
    """The norm of their difference, that of `plain`, and whether that is all finite."""
    if plain.size > _MOST_ON_HOST or not getattr(plain, "is_fully_addressable", True):
        parts = _on_device(ours, plain)
    else:
        with np.errstate(all="ignore"):
            parts = _parts(np, np.asarray(ours), np.asarray(plain))
    error_unit, error, unit, norm, clashes, is_finite = map(float, parts)
    return [math.inf if clashes else 2 * error_unit * error, unit * norm, is_finite]


def _parts(xp: Any, ours: Any, plain: Any) -> tuple[Any, ...]:
    is_exact = not jnp.issubdtype(plain.dtype, jnp.inexact)
    wide = np.float32 if is_exact or plain.dtype.itemsize < 4 else plain.dtype
    a, b = ours.astype(wide), plain.astype(wide)
    finite = xp.isfinite(a) & xp.isfinite(b)
    clashes = ~finite & (a != b) & ~(xp.isnan(a) & xp.isnan(b))
    half_errors = abs(xp.where(finite, a / 2 - b / 2, 0))  # a whole one may overflow
    if is_exact:  # integers may differ by less than f32 shows
        half_errors = xp.maximum(half_errors, (ours != plain).astype(wide) / 2)
    norms = (*_norm(xp, half_errors), *_norm(xp, abs(xp.where(finite, b, 0))))
    return *norms, clashes.any(), xp.isfinite(b).all()


def _norm(xp: Any, magnitudes: Any) -> tuple[Any, Any]:
    """A unit, and the norm in that unit, so that no square overflows or vanishes."""
    limits = np.finfo(magnitudes.dtype)
    unit = xp.clip(magnitudes.max(), limits.tiny, 1 / limits.tiny)  # XLA may take its reciprocal
    return unit, xp.sqrt(xp.square(magnitudes / unit).sum())


_on_device = jax.jit(functools.partial(_parts, jnp))
