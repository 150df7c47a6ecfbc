"""Helpers that several test files share."""

from support.accuracy import assert_as_accurate_as_xla, assert_exact
from support.arrays import f64, integers, normal

__all__ = ["assert_as_accurate_as_xla", "assert_exact", "f64", "integers", "normal"]
