"""Fixtures that run a test on Hopper's own kernels, and again on the portable ones."""

import pytest
from support.kernel_table import TENSOR_CORES

import jaxgemm

AMPERE = "sm80_mma_*"


@pytest.fixture(params=[False, True], ids=["hopper", "portable"])
def portable(request):
    return request.param


@pytest.fixture
def generation(portable):
    """The glob that what runs must match. On Hopper's own kernels nothing is forced."""
    with jaxgemm.options(kernel=AMPERE if portable else None):
        yield AMPERE if portable else TENSOR_CORES
