"""Every code and every e8m0 scale keeps its value. An identity matrix shows each weight."""

import numpy as np
import pytest
from support.mixed_problem import MixedProblem
from support.mixed_values import E8M0, check_launches, check_through_gemm, draw, f32, typed
from support.problems import HALF_TYPES
from support.quantized_samples import CODES, every_code

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("wide", HALF_TYPES)]

K, N = 256, 288


def all_codes(code):
    """Each of the first columns has every finite code. NaN or infinity spoils a whole column."""
    codes = every_code(code)
    finite, others = codes[np.isfinite(f32(codes))], codes[~np.isfinite(f32(codes))]
    matrix = finite[np.add.outer(np.arange(K), 3 * np.arange(N)) % len(finite)]
    for index, other in enumerate(others):
        matrix[31 * index + 5, N - 1 - 3 * index] = other
    return matrix


def showing_all_codes(problem):
    given = {"x": np.eye(K), "codes": all_codes(problem.code)}
    if problem.block:  # at most 1, so that f16 holds the largest e5m2
        choices = [1, 0.5, 0.25] if problem.scale == E8M0 else [1, 0.75, 0.5]
        given["scale"] = np.random.default_rng(0).choice(choices, problem.scale_counts)
    return draw(problem, **given)


def encodings(code, wide, portable):
    raw = MixedProblem(K, K, N, code, wide, portable=portable)
    scaled = [raw.but(block=(128, 1)), raw.but(block=(None, 1), scale="float32")]
    if code == "float4_e2m1fn":
        scaled.append(raw.but(block=(32, 1), scale=E8M0))
    return [raw, *scaled]


@pytest.mark.parametrize("code", CODES)
def test_raw_and_quantized_on_either_side(code, wide, portable):
    sides = "abab" if wide == "float16" else "baba"
    problems = [x.but(side=y) for x, y in zip(encodings(code, wide, portable), sides, strict=False)]
    check_through_gemm([showing_all_codes(problem) for problem in problems])


@pytest.mark.parametrize("code", CODES)
def test_with_unit_stride_along_k(code, wide, portable):
    for problem, side in zip(encodings(code, wide, portable), "abab", strict=False):
        check_launches(showing_all_codes(problem.but(codes_axes="nk", side=side)))


@pytest.mark.parametrize("side", "ab")
def test_every_e8m0_scale_with_every_e2m1_code(side, wide, portable):
    powers = 2.0 ** (np.arange(-24, 16) if wide == "float16" else np.arange(-127, 128))
    problem = MixedProblem(
        64, 64, 144, "float4_e2m1fn", wide, (32, 1), E8M0, side=side, portable=portable
    )
    codes = f32(every_code(problem.code))[np.add.outer(np.arange(64), np.arange(144)) % 16]
    # The gain keeps the least results normal in f32.
    for scales, gain in [(powers[powers < 1], 1024), (powers[powers >= 1], 1)]:
        scale = np.stack([np.resize(scales, 144), np.resize(scales[::-1], 144)])
        fits = np.isfinite(f32(typed(codes * scale.repeat(32, 0), wide)))
        scale[1, -1] = np.nan
        check_launches(draw(problem, x=gain * np.eye(64), codes=codes * fits, scale=scale))
