import dataclasses

import jax
import pytest

import jaxgemm
from jaxgemm._cli import doctor
from jaxgemm._cli.doctor import Facts, find_faults, find_remark

VERSIONS = {"jax": "0.11.2", "jaxlib": "0.11.2", "jax-cuda13-plugin": "0.11.2"}
HEALTHY = Facts(
    VERSIONS,
    is_linux=True,
    extension_cuda="13.0",
    driver_cuda="13.1",
    gpu="NVIDIA H200",
    compute_capability=90,
    backend="gpu",
)


def test_it_reports_the_installation_and_runs_a_product(cli, native):
    outcome = cli("doctor")
    for part in (jax.__version__, *native.ARCHITECTURES, "driver", ": Passed", "All is well"):
        assert part in outcome.out
    count = len(native.kernels()) + len(native.grouped_kernels()) + len(native.conv_kernels())
    assert f" {count} kernels" in outcome.out
    assert outcome.status == 0


@pytest.mark.parametrize(
    ("device", "capability", "forced"),
    [("T4", 75, " f16 on sm75_mma_f16_"), ("L4", 89, " bf16 on sm80_mma_bf16_")],
)
def test_on_another_card_it_also_runs_a_portable_kernel(
    cli, handlers, monkeypatch, device, capability, forced
):
    facts = dataclasses.replace(HEALTHY, gpu=device, compute_capability=capability)
    monkeypatch.setattr(doctor, "gather", lambda: facts)
    monkeypatch.setattr(doctor, "_CPU_SIZE", 64)
    with jaxgemm.options(device=device):
        outcome = cli("doctor")
    assert outcome.status == 0
    assert forced in outcome.out and "16 on xla: Passed" in outcome.out


def test_a_backend_that_cannot_start_is_a_problem(cli, monkeypatch):
    def fail():
        raise AssertionError  # as JAX does, without a message, for JAX_PLATFORMS=cuda and no GPU

    monkeypatch.setattr(jax, "default_backend", fail)
    outcome = cli("doctor")
    assert outcome.status == 1
    assert "Problem: JAX cannot start" in outcome.out


def test_a_wrong_product_is_a_problem(cli, monkeypatch):
    gemm = jaxgemm.gemm
    monkeypatch.setattr(jaxgemm, "gemm", lambda *a, **k: -gemm(*a, **k))
    outcome = cli("doctor")
    assert outcome.status == 1
    assert "Problem: The product went wrong" in outcome.out


@pytest.mark.parametrize(
    ("change", "fix"),
    [
        ({"extension_error": "Build it with pip"}, "Build it with pip"),
        ({"driver_cuda": "12.8"}, "driver for CUDA 13"),
        ({"compute_capability": 70}, "newer GPU"),
        ({"backend": "cpu", "versions": {"jaxlib": "0.11.2"}}, "jax[cuda13]"),
        ({"backend": "cpu", "versions": VERSIONS | {"jaxlib": "0.12.2"}}, "does not match"),
        ({"backend": "cpu", "versions": VERSIONS | {"jax-cuda12-plugin": "0.11.2"}}, "uninstall"),
        ({"backend": "cpu", "variables": {"JAX_PLATFORMS": "cpu"}}, "Unset JAX_PLATFORMS"),
        ({"backend": "cpu", "variables": {"CUDA_VISIBLE_DEVICES": ""}}, "Unset CUDA_VISIBLE"),
        ({"backend": "", "backend_error": "no cuDNN"}, "LD_LIBRARY_PATH"),
    ],
)
def test_each_fault_comes_with_its_fix(change, fix):
    (fault,) = find_faults(dataclasses.replace(HEALTHY, **change))
    assert fix in fault.fix


@pytest.mark.parametrize(
    ("facts", "remark"),
    [
        (Facts({}, is_linux=False, extension_error="not built", backend="cpu"), "No NVIDIA GPU"),
        (dataclasses.replace(HEALTHY, compute_capability=75), "sm75 kernels against f16"),
        (dataclasses.replace(HEALTHY, compute_capability=80), "dense products stay with XLA"),
        (dataclasses.replace(HEALTHY, compute_capability=86), "convolutions stay with XLA"),
        (dataclasses.replace(HEALTHY, compute_capability=89), "run on the sm80 kernels"),
        (dataclasses.replace(HEALTHY, compute_capability=120), "The driver compiles them"),
    ],
)
def test_other_machines_are_not_faults(facts, remark):
    assert find_faults(facts) == []
    assert remark in find_remark(facts)
