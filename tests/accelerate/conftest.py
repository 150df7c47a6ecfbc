"""Folding asks the planner, and these tests run on the CPU unless they say otherwise."""

import math

import jax
import pytest

from jaxgemm._route import preparation

pytest.register_assert_rewrite("support.models")


@pytest.fixture(autouse=True)
def planned_on_the_cpu(native, on_xla):
    pass


@pytest.fixture
def nnx():
    pytest.importorskip("flax")
    if jax.__version_info__ >= (0, 12, 2):
        return pytest.importorskip("flax.nnx", reason="NNX lags this jax", exc_type=ImportError)
    from flax import nnx

    return nnx


@pytest.fixture
def whatever_it_costs(monkeypatch):
    """Copies operands, even for products that are small enough to run."""
    monkeypatch.setattr(preparation, "_WORTH_A_COPY", math.inf)
    monkeypatch.setattr(preparation, "_preparation", preparation._preparation.__wrapped__)
