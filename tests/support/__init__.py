"""Helpers that several test files share."""

from support.accuracy import assert_all_exact, assert_as_accurate_as_xla, assert_exact, in_float64
from support.arrays import f64, integers, normal

__all__ = [
    "assert_all_exact",
    "assert_as_accurate_as_xla",
    "assert_exact",
    "f64",
    "in_float64",
    "integers",
    "normal",
]
