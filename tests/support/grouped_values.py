"""The forms of `Grouped` problems, their arrays, their results by NumPy, and their launches."""

import functools

import jax.numpy as jnp
import numpy as np
import pytest

from support import mixed_values
from support.forcing import bits
from support.fused_values import EXACT_FACTORS, SHORT_SCALES
from support.grouped_problem import STACK, Grouped
from support.guard_bands import CheckedValues, assert_no_faults, describe_fault
from support.kernel_table import is_postscaled
from support.mixed_values import E8M0, f32, typed
from support.modes import E4M3, E5M2

PLAIN = {
    "bf16": {"dtype": "bfloat16"},
    "f16": {"dtype": "float16"},
    "f16acc": {"dtype": "float16", "precision": "f16"},
    "f32": {"dtype": "float32"},
    "tf32": {"dtype": "float32", "precision": "tf32"},
    "int8": {"dtype": "int8"},
}
FP8 = {
    "fp8": {"dtype": E4M3, "b_dtype": E5M2},
    "fp8_rows": {"dtype": E5M2, "b_dtype": E4M3, "a_scale": "m", "b_scale": "sn"},
    "fp8_groups": {"dtype": E4M3, "a_scale": "", "b_scale": "s", "scale_dtype": "bfloat16"},
    "fp8_blocks": {
        "dtype": E4M3,
        "a_scale": "mk",
        "b_scale": "snk",
        "blocks": {"k": 128, "n": 128},
    },
    "fp8_columns": {"dtype": E4M3, "a_scale": "km", "b_scale": "skn", "blocks": {"k": 128}},
    "fp8_shared": {"dtype": E4M3, "b_scale": "kn", "blocks": {"k": 128, "n": 128}},
}
MIXED = {
    "int4_bf16": {"code": "uint4", "wide": "bfloat16", "block": (128, 1), "zero": "uint8"},
    "int4_f16": {"code": "int4", "wide": "float16", "block": (128, 1)},
    "int8_bf16": {"code": "int8", "wide": "bfloat16", "block": (None, 1)},
    "int8_f16": {"code": "int8", "wide": "float16", "block": (128, 1), "zero": "int8"},
    "mxfp4": {"code": "float4_e2m1fn", "wide": "bfloat16", "block": (32, 1), "scale": E8M0},
    "e4m3_bf16": {"code": E4M3, "wide": "bfloat16", "block": (128, 128), "scale": "float32"},
    "raw_int8": {"code": "int8", "wide": "float16"},
}
FORMS = {
    f"{name}-{layout}": Grouped(layout, encoding)
    for encodings, layouts in [(PLAIN, ["kn", "kk", "mn"]), (FP8 | MIXED, ["kk", "kn"])]
    for name, encoding in encodings.items()
    for layout in layouts
}
# One for each mainloop and loader: enough for what depends on the groups and not on the types.
MAIN = [
    *["bf16-kn", "f16-kk", "bf16-mn", "tf32-kk", "tf32-mn", "int8-kn", "int8-mn"],
    *["fp8_rows-kn", "fp8_blocks-kk", "int4_bf16-kn", "int8_f16-kk"],
]


def each_form(names=FORMS):
    return pytest.mark.parametrize("form", [pytest.param(FORMS[x], id=x) for x in names])


class GroupedValues(CheckedValues):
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
        for role in problem.epilogue:
            choices = EXACT_FACTORS if role == "d_scale" else range(-9, 10)
            drawn = self._rng.choice(choices, problem.shape(role))
            self.buffers[role] = typed(drawn, problem.dtype_of(role))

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
        sums = np.zeros(problem.shape("d"))
        for layer, rows in problem.spans():
            if problem.ragged == "rows":
                sums[rows] = a[rows] @ b[layer]
            else:
                sums[layer] = a[rows].T @ b[rows]
        if problem.epilogue:
            sums = np.maximum(sums * self._spread("d_scale", 1) + self._spread("bias", 0), 0)
        return typed(sums, problem.out_dtype)

    def _spread(self, role, absent):
        if role not in self.problem.epilogue:
            return absent
        values = self.buffers[role].astype(np.float64)
        return values[:, None] if self.problem.epilogue[role] == "m" else values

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
        return describe_fault(kernel, got, expected, is_wrong)


def check_each_kind(*problems):
    assert_no_faults(*(GroupedValues(problem).faults() for problem in problems))
