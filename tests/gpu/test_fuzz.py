"""A short run of the fuzzer. Its einsums are in test_accuracy.py."""

import fnmatch

import pytest

from tools.fuzz.__main__ import describe_failure
from tools.fuzz.cases import Limits
from tools.fuzz.families import FORMS, family_of, run_case

pytestmark = pytest.mark.gpu

# The seeds for each of a family's forms, and globs that must each match a kernel that ran.
RUNS = {
    "dense": (3, ["sm90_wgmma_*f16_*"]),
    "gated": (2, ["sm90_wgmma_*"]),
    "grouped": (2, ["sm90_*_grouped_*", "*_narrow_*", "*_fp8_*", "sm[78]*_grouped_*"]),
    "quantized": (2, ["sm90_*_narrow_*"]),
    "8-bit": (2, ["sm90_wgmma_int8_*", "sm90_wgmma_fp8_*"]),
    "f32": (3, ["*_f32_*", "*_tf32_*"]),
    "convolution": (4, ["*_fprop_*", "*_dgrad_*"]),
    "direct": (2, ["*_direct_*"]),
    "portable": (2, ["sm80_mma_*", "sm75_*"]),
}


def launches_of(forms, seeds, limits):
    outcomes = [run_case(form, seed, limits) for form in forms for seed in range(seeds)]
    failures = [describe_failure(x, limits) for x in outcomes if x.fault]
    assert not failures, "\n".join(failures)
    return {name for x in outcomes for name in x.kernels}


@pytest.mark.parametrize("family", RUNS)
def test_a_family_of_calls(family):
    seeds, globs = RUNS[family]
    names = launches_of([x for x in FORMS if family_of(x) == family], seeds, Limits(longest=500))
    assert not [glob for glob in globs if not fnmatch.filter(names, glob)], names


def test_a_program():
    assert launches_of(["program/remat"], 1, Limits(longest=16))
