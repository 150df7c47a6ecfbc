"""The arrays of a `Grouped` problem, its result by NumPy alone, and its launches."""

import functools

import jax.numpy as jnp
import numpy as np

from support import mixed_values
from support.forcing import bits
from support.fused_values import SHORT_SCALES
from support.grouped_problem import STACK
from support.guard_bands import launch_each_guarded, noting
from support.kernel_table import is_postscaled
from support.mixed_values import f32, typed


class GroupedValues:
    """Seeded values whose sums f32 holds exactly, or with `exact=False` show their order."""

    def __init__(self, problem, exact=True):
        self.problem, self._rng, self._spoiled = problem, np.random.default_rng(0), []
        self.expected = functools.cache(self._expected)
        self.buffers = {"sizes": np.array(problem.sizes, np.int32)}
        if problem.offset:
            self.buffers["offset"] = np.array(problem.offset, np.int32)
        if problem.is_mixed:
            self._mixed = (mixed_values.draw if exact else mixed_values.draw_inexact)(problem.mixed)
            self.buffers |= self._mixed.buffers()
        for role in ["a"] if problem.is_mixed else ["a", "b", *problem.einsum.scales]:
            self.buffers[role] = self._draw(role, exact)

    def _draw(self, role, exact):
        shape, dtype = self.problem.shape(role), self.problem.dtype_of(role)
        if not exact and dtype != "int8":
            return typed(self._rng.standard_normal(shape, np.float32), dtype)
        choices = range(-128, 128) if dtype == "int8" else range(-2, 3)
        choices = typed(SHORT_SCALES if "scale" in role else choices, dtype)
        return choices[self._rng.integers(len(choices), size=shape, dtype=np.uint8)]

    def spoil(self, value):
        """Puts NaN or inf in every other group, and in all rows and layers that none reads."""
        problem, spans = self.problem, list(self.problem.spans())
        self.expected(False), self.expected(True)
        self._spoiled = spans[1::2]
        is_clean = {"m": np.zeros(problem.rows, bool), STACK: np.zeros(problem.layers, bool)}
        for layer, rows in spans[::2]:
            is_clean["m"][rows] = is_clean[STACK][layer] = True
        for role, letters in problem.letters.items():
            if role != "d" and jnp.issubdtype(self.buffers[role].dtype, jnp.floating):
                spoiled = self.buffers[role] = self.buffers[role].copy()
                for letter in set(letters) & set(is_clean):
                    along = np.moveaxis(spoiled, letters.index(letter), 0)
                    along[~is_clean[letter]] = typed(value, spoiled.dtype)
        return self

    def _operand(self, role):
        """With its scale applied."""
        einsum, values = self.problem.einsum, f32(self.buffers[role])
        scale = f"{role}_scale"
        return (
            values * einsum.spread(scale, self.buffers[scale]) if scale in einsum.scales else values
        )

    def _expected(self, scales_sums):
        problem, a = self.problem, self._operand("a").astype(np.float64)
        if problem.is_mixed:
            b = self._mixed.weights(scales_sums)
        else:
            b = self._operand("b").mT if problem.layout == "kk" else self._operand("b")
        result = np.zeros(problem.shape("d"), problem.out_dtype)
        for layer, rows in problem.spans():
            if problem.ragged == "rows":
                result[rows] = typed(a[rows] @ b[layer], result.dtype)
            else:
                result[layer] = typed(a[rows].T @ b[rows], result.dtype)
        return result

    def fault(self, kernel, result):
        """What is wrong with that kernel's result, or None."""
        expected = self.expected(is_postscaled(kernel))
        if not self._spoiled and bits(result) == bits(expected):
            return None
        got, expected = (x if x.dtype == np.int32 else f32(x) for x in (result, expected))
        is_wrong, by_row = got != expected, self.problem.ragged == "rows"
        for layer, rows in self._spoiled:
            place = rows if by_row else layer
            is_wrong[place] = np.isfinite(got[place])
        if not is_wrong.any():
            return None
        first = tuple(np.argwhere(is_wrong)[0].tolist())
        return (
            f"{kernel} has {is_wrong.sum()} wrong, at {_runs_by_axis(is_wrong)}; "
            f"{first} is {got[first]}, not {expected[first]}"
        )

    def launch(self, requests, offsets=None):
        """Yields the kernel's name and its result for each name or request, between guard bands."""
        requests = [{"kernel": x} if isinstance(x, str) else x for x in requests]
        assert requests
        outcomes = launch_each_guarded(self.problem, self.buffers, offsets, requests)
        for request, outcome in zip(requests, outcomes, strict=True):
            assert outcome.kernel == request.get("kernel", outcome.kernel)
            yield outcome.kernel, outcome.results[0]

    def faults(self, names=None, offsets=None):
        """A line for each of these kernels that is wrong. By default one of each kind runs."""
        names, case = names or self.problem.of_each_kind(offsets), f"{self.problem} at {offsets}"
        with noting(case):
            faults = [self.fault(*outcome) for outcome in self.launch(names, offsets)]
        faults = [f"  {fault}" for fault in faults if fault]
        return [f"{len(faults)} of {len(names)} kernels fail {case}:", *faults] if faults else []


def _runs_by_axis(mask):
    """Such as "[3:7 64:65, 0:48]": the first few runs of indices at which any is set."""
    described = []
    for axis in range(mask.ndim):
        along = np.moveaxis(mask, axis, 0).reshape(mask.shape[axis], -1).any(1)
        runs = np.flatnonzero(np.diff(along, prepend=False, append=False)).reshape(-1, 2)
        described.append(" ".join(f"{a}:{b}" for a, b in runs[:4]) + " ..." * (len(runs) > 4))
    return f"[{', '.join(described)}]"


def assert_no_faults(*reports):
    """One failure tells of every kernel and case, since the next run may be far off."""
    lines = [line for report in reports for line in report]
    if lines:
        raise AssertionError("\n".join(lines))


def check_each_kind(*problems):
    assert_no_faults(*(GroupedValues(problem).faults() for problem in problems))
