"""Helpers that several test files share."""

import sys
from pathlib import Path

# For `benchmarks` and `tools`. Appended, so that an installed jaxgemm comes before the checkout's.
sys.path.append(str(Path(__file__).parents[2]))

from support.accuracy import assert_all_exact, assert_as_accurate_as_xla, assert_exact, in_float64
from tools.fuzz.oracles.arrays import f64, integers, normal

__all__ = [
    "assert_all_exact",
    "assert_as_accurate_as_xla",
    "assert_exact",
    "f64",
    "in_float64",
    "integers",
    "normal",
]
