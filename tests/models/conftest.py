"""Whole models. Folding asks the planner, and these tests run on the CPU."""

import pytest
from accelerate.conftest import planned_on_the_cpu  # noqa: F401
from accelerate.test_frameworks import nnx  # noqa: F401

pytest.register_assert_rewrite("models.comparison", "models.layers")
