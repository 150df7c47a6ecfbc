"""Any window, and those at the limits of TMA's im2col mode, on both of the loaders."""

import dataclasses

import pytest
from support.conv_problem import BY_TMA, Conv, check

from tools.fuzz.oracles.conv import Case, random_case

pytestmark = pytest.mark.gpu


def along(axis, taps=1, stride=1, padding=(0, 0), lhs_dilation=1, rhs_dilation=1):
    """A window on one long axis. The other has two plain taps."""

    def pair(own, other):
        return (other, own) if axis else (own, other)

    steps = pair(stride, 1), pair(padding, (1, 0)), pair(lhs_dilation, 1), pair(rhs_dilation, 1)
    return Conv(Case((2, *pair(300, 3), 16), pair(taps, 2), 8, *steps))


# The last window that TMA takes, and the first that it does not.
LIMITS = {
    "stride": [{"taps": 3, "stride": x} for x in (8, 9)],
    "stride of a phase": [{"taps": 3, "stride": x, "lhs_dilation": 2} for x in (16, 18)],
    "padding before": [{"padding": (x, 0)} for x in (128, 129)],
    "cropping before": [{"padding": (-x, 0)} for x in (127, 128)],
    "padding after": [{"padding": (0, x)} for x in (127, 128)],
    "cropping after": [{"padding": (0, -x)} for x in (128, 129)],
    "reach": [{"taps": 2, "rhs_dilation": x, "padding": (128, 128)} for x in (255, 256)],
    "taps": [{"taps": x, "padding": (128, 128)} for x in (256, 257)],
}


@pytest.mark.parametrize("limit", LIMITS)
def test_both_sides_of_a_limit_of_tma(limit):
    problems = [along(axis, **window) for axis in (0, 1) for window in LIMITS[limit]]
    assert [bool(x.kernels(glob=BY_TMA)) for x in problems] == [True, False] * 2
    check(problems, Conv.of_each_loader)


@pytest.mark.parametrize("images", [1, 300])
def test_images_or_results_of_one_pixel(images):
    cases = [
        Case((images, 1, 1, 8), (1, 1)),
        Case((images, 1, 1, 72), (3, 3), padding=((1, 1), (1, 1))),
        Case((images, 1, 1, 8), (2, 3), padding=((1, 2), (2, 2)), lhs_dilation=(2, 2)),
        Case((images, 3, 4, 8), (3, 4), layout="HWOI"),
        Case((images, 2, 2, 8), (1, 1), strides=(8, 3)),
    ]
    assert all(Conv(case).kernels(glob=BY_TMA) for case in cases)
    check(map(Conv, cases), Conv.of_each_kind)


def test_windows_that_meet_only_padding():
    cases = [
        Case((2, 3, 3, 8), (1, 1), padding=((-3, 4), (0, 0))),
        Case((2, 3, 3, 8), (1, 1), padding=((0, 0), (5, -4))),
        Case((2, 3, 3, 8), (1, 1), strides=(2, 2), padding=((1, 0),) * 2, lhs_dilation=(2, 2)),
    ]
    check(map(Conv, cases), Conv.of_each_loader)


def random_problem(seed):
    case = random_case(seed, channels=(8, 16, 72), largest=14)
    if seed % 5 == 0:
        (top, bottom), (left, right) = case.padding
        padding = (top + seed % 41, bottom), (left, right + seed % 37)
        case = dataclasses.replace(case, padding=padding)
    dtype = "float16" if seed % 3 == 0 else "bfloat16"
    return Conv(case, dtype, flips=seed % 2 == 0, out_dtype="float32" if seed % 7 < 2 else dtype)


@pytest.mark.parametrize("first_seed", range(0, 150, 10))
def test_random_windows(first_seed):
    problems = [random_problem(first_seed + index) for index in range(10)]
    assert all(len(problem.of_each_loader()) == 2 for problem in problems)
    check(problems, Conv.of_each_loader)
