"""`strict` plans for an H100, and a warning that a test does not expect fails it."""

import warnings

import pytest


@pytest.fixture(autouse=True)
def quiet_and_on_the_cpu(native, on_xla):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "quantize_model")
        yield
