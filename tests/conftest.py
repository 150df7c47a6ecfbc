"""Eight CPU devices, the `gpu` marker, and fixtures that choose and watch what runs a product."""

import contextlib
import os

import hypothesis
import jax
import pytest
from support.launches import Launches

import jaxgemm
from jaxgemm._base import devices, extension
from jaxgemm._base.options import cpu_test_handlers, ignoring_time

# For pytest-xdist's workers, which inherit it: each would start a spinning thread on every core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_cpu_enable_async_dispatch", False)  # so that discarded calls are counted

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


def _has_hopper():
    gpu = devices.first_gpu()
    return gpu is not None and gpu.compute_capability == devices.HOPPER


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not _has_hopper():
        if os.environ.get("JAXGEMM_REQUIRE_GPU") == "1":
            pytest.fail("JAXGEMM_REQUIRE_GPU=1, but JAX sees no Hopper GPU", pytrace=False)
        pytest.skip("needs a Hopper GPU")


@pytest.fixture(autouse=True)
def taking(request):
    """Small products would stay with XLA, and test nothing. `by_gain` routes as for users."""
    is_default = request.node.get_closest_marker("by_gain")
    with contextlib.nullcontext() if is_default else ignoring_time():
        yield


@pytest.fixture
def native():
    """The compiled extension. Only Linux builds it, so its absence there is a failure."""
    if not extension.is_built() and os.uname().sysname != "Linux":
        pytest.skip("needs the compiled extension")
    return extension.native()


@pytest.fixture
def launched(native):
    """The kernels that handlers have chosen since the test began."""
    return Launches(native)


@pytest.fixture
def on_kernels(native):
    """Products take the FFI path: to the kernels on a Hopper GPU, to the C++ reference on a CPU."""
    device = contextlib.nullcontext() if _has_hopper() else _on_cpu()
    with device, cpu_test_handlers():
        yield


@pytest.fixture
def on_xla():
    """Products run on XLA's own ops, as they do for a user without a GPU."""
    with _on_cpu():
        yield


@pytest.fixture
def for_h100(native):
    """Lowering for CUDA plans for an H100, whichever GPU this machine has."""
    with jaxgemm.options(device="H100"):
        yield


@pytest.fixture(params=["kernels", "xla"])
def path(request):
    """Runs a test both ways."""
    request.getfixturevalue(f"on_{request.param}")
    return request.param


def _on_cpu():
    return jax.default_device(jax.devices("cpu")[0])
