"""The arrays of a `MixedProblem`, its result by NumPy alone, and its runs on chosen kernels."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

import jaxgemm
from jaxgemm._base.extension import native
from support.guard_bands import launch_each_guarded
from support.kernel_table import is_postscaled
from support.launches import Launches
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


def assert_right(result, values, kernel, how=""):
    """NaN equals NaN."""
    expected = values.expected(kernel)
    assert result.dtype == expected.dtype
    got, expected = f32(result).reshape(expected.shape), f32(expected)
    wrong = np.argwhere((got != expected) & ~(np.isnan(got) & np.isnan(expected)))
    assert not len(wrong), (
        f"{kernel} {how} has {len(wrong)} wrong of {got.size}, first at {wrong[:4].tolist()}: "
        f"{got[*wrong[0]]}, not {expected[*wrong[0]]}, in {values.problem}"
    )


def launch_each(values, kernels, offsets=None, split_k=0):
    """By name, each kernel's result between guard bands. It compiles nothing, so it is cheap."""
    requests = [{"kernel": kernel, "split_k": split_k} for kernel in kernels]
    outcomes = launch_each_guarded(values.problem, values.buffers(), offsets, requests)
    results = {outcome.kernel: outcome.results[0] for outcome in outcomes}
    assert list(results) == list(kernels)
    return results


def check_launches(values, kernels=None, offsets=None, split_k=0):
    kernels = kernels or values.problem.kernels(offsets)
    for kernel, result in launch_each(values, kernels, offsets, split_k).items():
        assert_right(result, values, kernel, f"at {offsets} in {split_k} slices")


def gemm_operands(values):
    """`x[M, K]` and the weights `[K, N]` of a problem that has the default layout and no batch."""
    problem = values.problem
    assert (problem.x_axes, problem.codes_axes, problem.batch) == ("mk", "kn", 1)
    if problem.block is None:
        return values.x[0], values.codes[0]
    zero = None if values.zero is None else values.zero[0]
    weights = jaxgemm.QuantizedArray(values.codes[0], values.scale[0], zero, block=problem.block)
    return values.x[0], weights


def gemm_on_side(problem, x, weights, *args, **keywords):
    keywords.setdefault("out_dtype", problem.out_dtype)
    if problem.side == "b":
        return jaxgemm.gemm(x, weights, *args, **keywords)
    return jaxgemm.gemm(weights, x, *args, transpose_a=True, transpose_b=True, **keywords)


def check_through_gemm(cases):
    """Each of these values on each of its problem's kernels, at the price of one compilation."""
    runs = [(i, kernel) for i, values in enumerate(cases) for kernel in values.problem.kernels()]

    def product(operands, i, kernel):
        with jaxgemm.options(kernel=kernel):
            return gemm_on_side(cases[i].problem, *operands[i])

    launched = Launches(native())
    every_product = jax.jit(lambda operands: [product(operands, *run) for run in runs])
    results = jax.device_get(every_product([gemm_operands(values) for values in cases]))
    assert set(launched.names) == {kernel for _, kernel in runs}
    for (i, kernel), result in zip(runs, results, strict=True):
        assert_right(result, cases[i], kernel)
