"""The arrays of a `MixedProblem`, and its result by NumPy alone."""

import dataclasses
import functools

import jax.numpy as jnp
import numpy as np

from support.kernel_table import is_postscaled
from support.mixed_problem import FOUR_BIT_TYPES, MixedProblem
from support.quantized_samples import INTEGER_CODES, every_code

E8M0 = "float8_e8m0fnu"


def typed(values, dtype):
    """Rounded once to `dtype`, or taken as they are if they have it."""
    values = np.asarray(values)
    if values.dtype == jnp.dtype(dtype):
        return values
    with np.errstate(over="ignore"):
        wide = values if values.dtype == np.float32 else values.astype(np.float64)
        return wide.astype(jnp.dtype(dtype))


def f32(values):
    return np.asarray(values).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class MixedValues:
    """Each array has its own type, and the axes `[batch, M or K, K or N]` whatever the layout."""

    problem: MixedProblem
    x: np.ndarray
    codes: np.ndarray
    scale: np.ndarray | None
    zero: np.ndarray | None
    c: np.ndarray | None

    def buffers(self):
        """By role, as they lie in memory."""
        p = self.problem
        arrays = {p.x_role: self.x, p.side: self.codes, "scale": self.scale, "zero": self.zero}
        stored = {
            role: np.ascontiguousarray(x if p.axes[role] in ("mk", "kn", "mn") else x.mT)
            for role, x in {**arrays, "c": self.c}.items()
            if x is not None
        }
        if p.code in FOUR_BIT_TYPES:
            nibbles = stored[p.side].view(np.uint8) & 15
            stored[p.side] = _in_runs(nibbles) if p.is_packed else _in_pairs(nibbles)
        return stored

    def weights(self, scales_sums=False, columns=slice(None)):
        """In f32. Where the scale multiplies sums, it is `code - zero` that takes the wide type."""
        p, codes = self.problem, f32(self.codes[..., columns])
        if p.block is None:
            return codes

        def spread(entries):
            across = f32(entries[..., np.arange(p.n)[columns] // (p.block[1] or p.n)])
            return across.take(np.arange(p.k) // (p.block[0] or p.k), axis=1)

        steps = codes if self.zero is None else codes - spread(self.zero)
        if scales_sums or p.scale_counts[0] == 1:
            return f32(typed(steps, p.wide)) * spread(self.scale)
        return f32(typed(steps * spread(self.scale), p.wide))

    def sums(self, scales_sums):
        """`x @ weights` in f64, a few columns at a time so that they stay in the cache."""
        x, starts = self.x.astype(np.float64), range(0, self.problem.n, 128)
        with np.errstate(invalid="ignore"):
            parts = [x @ self.weights(scales_sums, slice(start, start + 128)) for start in starts]
        return np.concatenate(parts, axis=-1)

    def expected(self, kernel):
        """What that kernel must give, if f32 holds every partial sum."""
        return self._results(is_postscaled(kernel))

    @functools.cached_property
    def _results(self):
        @functools.cache
        def result(scales_sums):
            total = self.sums(scales_sums)
            total += 0 if self.c is None else f32(self.c)
            return typed(total if self.problem.side == "b" else total.mT, self.problem.out_dtype)

        return result


def _in_pairs(nibbles):
    """XLA's own 4-bit arrays: neighbours share a byte, across the ends of rows too."""
    flat = np.pad(nibbles.ravel(), (0, nibbles.size % 2))
    return flat[::2] | flat[1::2] << 4


def _in_runs(nibbles):
    """Format version 1, along the rows: byte j of a run of 16 has codes j and j + 8."""
    batch, rows, columns = nibbles.shape
    runs = np.pad(nibbles, [(0, 0), (0, -rows % 16), (0, 0)]).reshape(batch, -1, 2, 8, columns)
    return (runs[:, :, 0] | runs[:, :, 1] << 4).reshape(batch, -1, columns)


def draw(problem, **given):
    """Seeded values whose sums f32 holds exactly, though many weights need rounding.

    `given` replaces arrays by name, and is broadcast to their shapes.
    """
    p = problem
    rng = np.random.default_rng([p.m, p.k, p.n])
    codes = every_code(p.code)
    if p.code not in INTEGER_CODES:
        codes = codes[np.isin(f32(codes), np.arange(-32, 33) / 2)]
    scales = [0.5, 1, 2] if p.scale == E8M0 else np.arange(2, 8) / 4
    zeros = f32(codes)
    if p.zero in ("int8", "uint8"):
        zeros = zeros.clip(np.iinfo(p.zero).min, np.iinfo(p.zero).max)
    counts = p.block and p.scale_counts
    recipes = {
        "x": (range(-2, 3), (p.m, p.k), p.wide),
        "codes": (codes, (p.k, p.n), p.code),
        "scale": (scales, counts, p.block and p.dtype_of("scale")),
        "zero": (zeros, counts, p.zero),
        "c": (range(-99, 100), (p.m, p.n), p.c_dtype),
    }
    assert set(given) <= {name for name, (*_, dtype) in recipes.items() if dtype}

    def array(name, choices, shape, dtype):
        if dtype is None:
            return None
        if name in given:
            return np.broadcast_to(typed(given[name], dtype), (p.batch, *shape))
        picks = rng.integers(len(choices), size=(p.batch, *shape), dtype=np.uint8)
        return typed(choices, dtype)[picks]

    return MixedValues(p, **{name: array(name, *recipe) for name, recipe in recipes.items()})


def draw_inexact(problem):
    """Values whose result shows the order of summation and the rounding of weights."""
    rng = np.random.default_rng([problem.m, problem.k, problem.n, 1])
    given = {"x": rng.standard_normal((problem.batch, problem.m, problem.k))}
    if problem.block:
        # 12 bits, which every kernel applies exactly.
        given["scale"] = rng.integers(2**11, 2**12, problem.scale_counts) / 2**14
    return draw(problem, **given)
