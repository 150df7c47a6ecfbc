"""Blocks, and the types and values of scales and zero points."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from support.kernel_table import is_postscaled
from support.mixed_problem import MixedProblem
from support.mixed_values import E8M0, check_launches, draw, f32, launch_each
from support.problems import HALF_TYPES, RESULT_TYPES
from support.quantized_samples import CODES, INTEGER_CODES

pytestmark = pytest.mark.gpu

each_wide_type = pytest.mark.parametrize("wide", HALF_TYPES)

GROUPS = [(size, 1) for size in (32, 64, 96, 128, 256, 384)]
BLOCKS = [(None, None), (None, 1), *GROUPS, (128, 128), (1, 32), (1, 128), (32, None)]
EXTREME_ZEROS = {
    "int8": [-128, 127, 0, -1],
    "uint8": [0, 255, 128, 127],
    "int32": [-(2**31), 2**31 - 1, 2**24 + 1, 2049, -257, 3],
    "float16": [-65504, 65504, 0.5, -7.25, 2**-24],
    "bfloat16": [-(2**30), 2**20, 0.5, -7.25, 255],
    "float32": [-1e9, 1e6 + 0.5, 1 / 3, -7.25, 2049],
}


@each_wide_type
@pytest.mark.parametrize("block", BLOCKS, ids=str)
def test_blocks_that_are_whole_or_end_short(block, wide, portable):
    whole = MixedProblem(19, 768, 272, wide=wide, block=block, portable=portable)
    short = whole.but(k=808)
    for problem in [
        whole.but(code="uint4", zero="uint8"),
        short.but(code="int4", side="a"),
        short.but(code="uint4", zero="uint8", codes_axes="nk"),
        short.but(code="int8", zero="int8", k=809, n=267),
        whole.but(code="float8_e4m3fn", scale="float32", codes_axes="nk"),
    ]:
        check_launches(draw(problem))


@each_wide_type
@pytest.mark.parametrize("code", CODES)
def test_every_bit_of_every_type_of_scale(code, wide, portable):
    """Postscaled kernels round no weight, and the others round each one once."""
    rng = np.random.default_rng(0)
    zero = {"uint4": "uint8", "int8": "int8"}.get(code)
    for scale, block in itertools.product([*RESULT_TYPES, E8M0], [(128, 1), (None, 1)]):
        problem = MixedProblem(256, 256, 48, code, wide, block, scale, zero, portable=portable)
        has_two_terms = code in ("int4", "uint4") and wide == "bfloat16"
        digits = 1 if scale == E8M0 else 12 if has_two_terms else 24
        counts = problem.scale_counts
        scales = rng.integers(2 ** (digits - 1), 2**digits, counts) / 2**digits
        scales *= 2.0 ** rng.integers(-8, 4, counts)
        scales *= 1 if scale == E8M0 else rng.choice([-1, 1], counts)
        check_launches(draw(problem, x=np.eye(256), scale=scales))


@pytest.mark.parametrize("code", INTEGER_CODES)
@pytest.mark.parametrize("scale", ["bfloat16", "float32"])
def test_weights_at_both_ends_of_the_range_keep_every_bit(code, scale, portable):
    rng = np.random.default_rng(0)
    highest = 124 if "4" in code else 120
    for block, exponent in itertools.product([(32, 1), (128, 1), (1, 32)], [-125, highest]):
        problem = MixedProblem(256, 256, 48, code, "bfloat16", block, scale, portable=portable)
        scales = rng.integers(128, 256, problem.scale_counts) / 256 * 2.0**exponent
        check_launches(draw(problem, x=np.eye(256), scale=scales))


def test_two_terms_of_a_longer_f32_scale_move_few_weights_to_a_neighbour(portable):
    problem = MixedProblem(256, 256, 512, "uint4", block=(32, 1), scale="float32", zero="uint8")
    scales = np.random.default_rng(0).uniform(0.01, 1, problem.scale_counts)
    values = draw(problem, x=np.eye(256), scale=scales)
    for kernel, got in launch_each(values, problem.but(portable=portable).kernels()).items():
        assert not is_postscaled(kernel)
        expected = values.expected(kernel)
        assert (abs(got - expected) <= float(jnp.finfo("bfloat16").eps) * abs(expected)).all()
        assert (got != expected).mean() < 0.005


@each_wide_type
@pytest.mark.parametrize("code", INTEGER_CODES)
def test_extreme_zero_points_of_every_type(code, wide, portable):
    rng = np.random.default_rng(0)
    for zero, extremes in EXTREME_ZEROS.items():
        # Without groups, it is `code - zero` that the wide type must hold.
        for block in [(128, 1), (None, 1), (1, 32)] if "8" in zero else [(128, 1)]:
            problem = MixedProblem(256, 256, 48, code, wide, block, zero=zero, portable=portable)
            zeros = rng.choice(extremes, problem.scale_counts)
            within_f16 = 2 ** -np.ceil(np.log2(np.maximum(abs(zeros) / 4096, 1)))
            scales = within_f16 * rng.integers(2, 8, zeros.shape) / 4
            check_launches(draw(problem, x=np.eye(256), scale=scales, zero=zeros))


@pytest.mark.parametrize("block", [(32, 1), (128, 1), (1, 32)], ids=str)
@pytest.mark.parametrize(("code", "zero"), [("uint8", 255), ("uint4", 15), ("int4", -8)])
def test_a_zero_code_past_the_end_of_k_would_overflow_f16(code, zero, block, portable):
    for k, axes in [(131, "kn"), (200, "kn"), (160, "kn"), (384, "kn"), (200, "nk")]:
        zero_type = "uint8" if zero > 0 else "int8"
        problem = MixedProblem(9, k, 48, code, "float16", block, zero=zero_type, codes_axes=axes)
        codes = zero - np.sign(zero) * np.random.default_rng(k).integers(0, 2, (k, 48))
        values = draw(problem.but(portable=portable), codes=codes, zero=zero, scale=8192)
        assert np.isfinite(f32(values.weights())).all()
        check_launches(values)
