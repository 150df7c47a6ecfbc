"""The fuzzer on the CPU handlers: that it passes what is right, and fails what is not."""

import inspect
import itertools
import json
import multiprocessing
import shlex

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from click.testing import CliRunner

import jaxgemm
from jaxgemm._product.steps.activation import ACTIVATIONS
from tools.fuzz import calls, pairs, programs, workers
from tools.fuzz.__main__ import describe_failure, main
from tools.fuzz.cases import Dice, Limits, Outcome
from tools.fuzz.families import FORMS, family_of, run_case
from tools.fuzz.oracles.bound import dense

SMALL = Limits(longest=48)
CALLS = [x for x in FORMS if family_of(x) not in ("program", "einsum")]


@pytest.fixture(autouse=True)
def on_cpu_handlers(on_kernels, monkeypatch):
    # For the fuzzer's own processes.
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.mark.parametrize("form", [*CALLS, "einsum/bf16"])
def test_a_case_passes(form):
    outcome = run_case(form, 1, SMALL)
    assert not outcome.fault, describe_failure(outcome, SMALL)


def test_every_argument_and_activation_of_gemm_is_drawn():
    drawn = [calls.gemm(dice, pairs.halves(dice)) for dice in (Dice(x, SMALL) for x in range(99))]
    names = {name for call in drawn for name in (*call.operands, *call.settings)}
    assert names | {"out_sharding"} == set(inspect.signature(jaxgemm.gemm).parameters)
    assert {call.settings["activation"] for call in drawn} == {None, *ACTIVATIONS}


def faults_with(monkeypatch, name, replacement, form, seeds=3):
    real = getattr(jaxgemm, name)
    monkeypatch.setattr(jaxgemm, name, lambda *xs, **kw: replacement(real, *xs, **kw))
    limits = Limits(longest=100, gradients=False)
    return [run_case(form, seed, limits).fault for seed in range(seeds)]


def test_one_element_that_is_one_step_off_fails(monkeypatch):
    def nudged(real, *operands, **settings):
        y = real(*operands, **settings)
        last = (-1,) * y.ndim
        return y.at[last].set(jnp.nextafter(y[last], jnp.full((), np.inf, y.dtype)))

    for fault in faults_with(monkeypatch, "dot_general", nudged, "dense/dot_general"):
        assert "whole values is wrong in" in fault


def test_tf32_in_place_of_true_f32_fails(monkeypatch):
    def rounded(real, a, b, **settings):
        return real(jax.lax.reduce_precision(a, 8, 10), b, **settings)

    faults = faults_with(monkeypatch, "gemm", rounded, "f32/highest", seeds=4)
    assert any("normal values is wrong in" in fault for fault in faults)


@pytest.mark.parametrize(("seed", "is_on_xla"), [(1, True), (6, False)])
def test_only_xla_may_round_a_convolution_to_its_operands_type(monkeypatch, seed, is_on_xla):
    def as_cudnn(x, w, *window, preferred_element_type, **settings):
        return real(x, w, *window, **settings).astype(preferred_element_type)

    real = jaxgemm.conv_general_dilated
    monkeypatch.setattr(jaxgemm, "conv_general_dilated", as_cudnn)
    outcome = run_case("convolution/nhwc", seed, Limits(longest=500))
    assert bool(outcome.kernels) == ("is wrong in" in outcome.fault) == (not is_on_xla)


def test_other_bits_in_a_second_run_fail(monkeypatch):
    runs = itertools.count()

    def flaky(real, *operands, **settings):
        y = real(*operands, **settings)
        return jax.pure_callback(
            lambda y: -np.asarray(y) if next(runs) == 2 else y,
            jax.ShapeDtypeStruct(y.shape, y.dtype),
            y,
            vmap_method="expand_dims",
        )

    (fault,) = faults_with(monkeypatch, "gemm", flaky, "dense/gemm", seeds=1)
    assert "other bits in a second run" in fault


def test_an_exception_fails_and_keeps_the_description(monkeypatch):
    monkeypatch.setattr(jaxgemm, "gemm", lambda **_: 1 / 0)
    outcome = run_case("dense/gemm", 0, SMALL)
    assert "ZeroDivisionError" in outcome.fault and outcome.description.startswith("gemm(a=")


def test_a_program_that_loses_precision_fails(monkeypatch):
    def coarsely(fn, where):
        return lambda x, *rest: fn(jax.lax.reduce_precision(x, 8, 3), *dense(rest))

    monkeypatch.setattr(programs, "accelerate", coarsely)
    outcome = run_case("program/jit", 0, Limits(longest=16, gradients=False))
    assert "where plain JAX's is" in outcome.fault


def test_the_command_of_a_failure_repeats_its_case(tmp_path):
    outcome, rows = run_case("direct/dense", 5, SMALL), tmp_path / "rows"
    command = shlex.split(describe_failure(outcome, SMALL).splitlines()[0])
    assert command[:4] == ["FAILED", "python", "-m", "tools.fuzz"]
    result = CliRunner().invoke(main, [*command[4:], f"--output={rows}"])
    assert result.exit_code == 0, result.output
    assert json.loads(rows.read_text())["description"] == outcome.description
    assert "_direct" in result.output and "1 cases on 1 kernels, 0 failed" in result.output


def test_a_process_that_dies_costs_its_case():
    schedule = workers.Schedule(["dense/gemm"], range(1), seconds=600)
    take = schedule.take

    def take_and_kill():
        (worker,) = set(multiprocessing.active_children()) - others
        worker.kill()
        schedule.take = take
        case = take()
        schedule.stop()
        return case

    schedule.take, others = take_and_kill, set(multiprocessing.active_children())
    (outcome,) = workers.run_all(schedule, SMALL, processes=1, timeout=600)
    assert outcome.fault == "the process ended with status -9"


def test_a_failure_sets_the_exit_status(monkeypatch):
    monkeypatch.setattr(workers, "run_all", lambda *_: [Outcome("f32/highest", 7, fault="wrong")])
    result = CliRunner().invoke(main, ["--longest=64"])
    assert result.exit_code == 1
    assert "python -m tools.fuzz --family=f32/highest --seeds=7 --longest=64\n" in result.output


@pytest.mark.parametrize("flag", ["--seeds=5:2", "--seeds=x", "--family=sparse", "--processes=0"])
def test_a_bad_flag_is_named(flag):
    result = CliRunner().invoke(main, [flag])
    assert result.exit_code == 2 and flag.partition("=")[0] in result.output
