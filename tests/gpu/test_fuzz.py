"""A short run of the fuzzer. Its einsums are in test_accuracy.py."""

import fnmatch

import pytest

from tools.fuzz.__main__ import describe_failure
from tools.fuzz.cases import Limits
from tools.fuzz.families import FORMS, family_of, run_case

pytestmark = pytest.mark.gpu

# Globs that must each match a kernel that ran.
KERNELS = {
    "dense": ["sm90_wgmma_*f16_*"],
    "gated": ["sm90_wgmma_*"],
    "grouped": ["sm90_*_grouped_*", "*_narrow_*", "*_fp8_*", "sm[78]*_grouped_*"],
    "quantized": ["sm90_*_narrow_*", "sm90_*_packed_*"],
    "8-bit": ["sm90_wgmma_int8_*", "sm90_wgmma_fp8_*"],
    "f32": ["*_f32_*", "*_tf32_*"],
    "convolution": ["*_fprop_*", "*_dgrad_*"],
    "direct": ["*_direct_*"],
    "portable": ["sm80_mma_*", "sm75_*"],
}


def kernels_of(form, seed, limits):
    outcome = run_case(form, seed, limits)
    assert not outcome.fault, describe_failure(outcome, limits)
    return outcome.kernels


@pytest.mark.parametrize("family", KERNELS)
def test_a_family_of_calls(family):
    """Two seeds, and more only while a kind of kernel has not run: the planner's picks may move."""
    forms, wanted = [x for x in FORMS if family_of(x) == family], KERNELS[family]
    for seed in range(20):
        names = [name for form in forms for name in kernels_of(form, seed, Limits(longest=500))]
        wanted = [glob for glob in wanted if not fnmatch.filter(names, glob)]
        if seed and not wanted:
            break
    assert not wanted


def test_a_program():
    assert kernels_of("program/remat", 0, Limits(longest=16))
