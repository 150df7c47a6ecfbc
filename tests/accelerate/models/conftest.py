"""Whole models."""

import pytest
from accelerate.test_frameworks import nnx  # noqa: F401

pytest.register_assert_rewrite("accelerate.models.comparison", "accelerate.models.layers")
