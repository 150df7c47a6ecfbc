"""The harness, on programs of its own."""

import json
import os
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgemm
from benchmarks.benchmark import Run
from benchmarks.catalog import BENCHMARKS, GROUPS
from benchmarks.harness import pipeline
from benchmarks.programs.definition import Program, Setup, programs
from benchmarks.results import ROOT
from benchmarks.studies.einsums import EinsumJob
from benchmarks.studies.programs import Case, ProgramJob
from jaxgemm._profiler.running.measure import Settings
from jaxgemm._timer import timing, trace


def matrix():
    return jnp.ones((8, 8), jnp.bfloat16)


def loss(w, x):
    return (x @ w).astype(jnp.float32).sum()


def descent(loss):
    return lambda w, x: w - jax.grad(loss)(w, x)


def with_callback(x):
    return jax.pure_callback(np.negative, jax.ShapeDtypeStruct(x.shape, x.dtype), x @ x)


def failing_on_the_host(x):
    return jax.pure_callback(lambda x: 1 / 0, jax.ShapeDtypeStruct(x.shape, x.dtype), x @ x)


# They take the names of real ones, which the command line knows.
TRAINS, LEFT, OTHER, LAST = GROUPS["models"][:4]
KERNELS = [(0, 1e5, "norm"), (2e5, 18e5, "product"), (18e5, 28e5, "norm")]


@pytest.fixture
def define(monkeypatch, pretend_gpu):
    """Programs, and a timer that takes another step and finds ours 1.5 times as fast."""

    def on_wall_clock(runners, **_):
        for runner in runners.values():
            timing.blocking_call(runner)
        return {name: 3e-3 if name == "xla" else 2e-3 for name in runners}

    def define(name, build, **fields):
        program = Program(name, "Its summary", lambda small: build(), **fields)
        monkeypatch.setitem(programs(), name, program)
        monkeypatch.setitem(BENCHMARKS, name, Case.of(program))

    monkeypatch.setattr(timing, "on_wall_clock", on_wall_clock)
    monkeypatch.setattr(
        trace, "device_events", lambda x: [[trace.Event(*y) for y in KERNELS]] * len(x)
    )
    return define


@pytest.fixture
def run(bench, tmp_path):
    def run(line, status=0):
        outcome = bench(f"run {line} --processes=0 --output=results.json")
        assert outcome.status == status, outcome.out + outcome.err
        sections = json.loads((tmp_path / "results.json").read_text())["sections"]
        return {name: section["rows"][0] for name, section in sections.items()}

    return run


def test_programs_are_verified_timed_and_shown_beside_their_predictions(
    define, run, reported, launched, tmp_path
):
    name = next(x for x in GROUPS["programs"] if x not in GROUPS["models"])
    define(name, lambda: Setup(loss, (matrix(), matrix()), descent, (0,)), held_out=True, target=2)
    define(LEFT, lambda: Setup(jnp.sin, (matrix(),)))
    rows = run(f"{name} {LEFT} --details=out")
    assert launched.names_match("sm*")
    assert rows[name]["microseconds"] == {"xla": 3000, "jaxgemm": 2000, "grad outside": 2000}
    predicted = rows[name]["predicted"]["jaxgemm"]
    assert predicted["taken"] == predicted["products"] > 0 and predicted["speedup"] > 0
    assert (rows[LEFT]["same"], rows[LEFT]["microseconds"]) == ({"jaxgemm": "xla"}, {})

    (tmp_path / "README.md").write_text((ROOT / "README.md").read_text())
    report = reported("results.json")
    assert "against plain jit: 1.500x (target 2.00x: missed)" in report.verdicts[name]
    assert "with grad outside: 1.500x (target 2.00x: missed)" in report.verdicts[name]
    assert "against plain jit: 1.000x (target 0.97x: met)" in report.verdicts[LEFT]
    assert "| plain jit | 1.50x | 1.50x | yes |" in report.performance
    assert "| plain jit | untouched | - | - |" in report.performance
    assert re.search(r"\| 2.00 \| 3.00 \| 1.500x \| 1.500x \| [\d.]+x \| \d of \d", report.results)
    first = (tmp_path / "README.md").read_text().partition("| --- | --- | --- |\n")[2]
    assert re.match(r"\| 2 whole programs.*\| 1.22x, from 1.00x to 1.50x", first)

    def detail(suffix):
        return (tmp_path / "out" / f"{name}.{suffix}").read_text()

    summary, _, _, longest, second, *_ = detail("xla.kernels.txt").splitlines()
    assert "2700.0 us, in a span of 2800.0 us" in summary
    assert longest.split() + second.split()[2:] == ["1600.0", "59.3%", "1", "product", "2", "norm"]
    assert '"jaxgemm_gemm"' in detail("jaxgemm.hlo") and '"jaxgemm_gemm"' not in detail("xla.hlo")
    assert "bf16[8,8]" in detail("jaxgemm.products.txt")


@pytest.mark.parametrize(("factor", "shown"), [(1.25, "25.0%"), (np.nan, "inf%")])
def test_a_result_that_differs_is_not_timed(define, run, reported, monkeypatch, factor, shown):
    def pair(x):
        return x, x[0]

    monkeypatch.setattr(jaxgemm, "accelerate", lambda fn: lambda x: (x * 9, x[0] * factor))
    define(OTHER, lambda: Setup(pair, (matrix(),), compared=lambda result: {"row": result[1]}))
    row = run(OTHER, status=1)[OTHER]
    assert row["microseconds"] == {}
    assert row["errors"] == {"jaxgemm": f"Incorrect: result['row'] is {shown} from the plain one"}
    assert "| plain jit | failed |" in reported("results.json").performance


def test_a_program_that_fails_loses_no_other(define, run):
    define(TRAINS, lambda: 1 / 0)
    define(LEFT, lambda: Setup(lambda x: x.missing, (matrix(),), plain_fn=jnp.sin))
    define(OTHER, lambda: Setup(failing_on_the_host, (matrix(),)))
    define(LAST, lambda: Setup(with_callback, (matrix(),)))  # which cannot be handed over
    rows = run(f"{TRAINS} {LEFT} {OTHER} {LAST}", status=1)
    assert "ZeroDivisionError" in rows[TRAINS]["errors"]["inputs"]
    assert "AttributeError" in rows[LEFT]["errors"]["jaxgemm"]
    assert "xla raised" in rows[OTHER]["errors"]["running"]
    assert (rows[LAST]["errors"], rows[LAST]["microseconds"]["jaxgemm"]) == ({}, 2000)


def test_what_was_handed_over_is_not_traced_again(define, run, monkeypatch):
    monkeypatch.delattr("benchmarks.harness.timer.prepared")
    define(OTHER, lambda: Setup(jnp.matmul, (matrix(), matrix())))
    row = run(f"{OTHER} --take-all")[OTHER]
    assert row["same"] == {"taken": "jaxgemm"}
    assert row["microseconds"] == {"xla": 3000, "jaxgemm": 2000, "taken": 2000}


def test_what_cannot_be_loaded_is_compiled_again(define, run, monkeypatch):
    def refuse(*_, **__):
        raise jax.errors.JaxRuntimeError("no such handler")

    monkeypatch.setattr("jax.experimental.serialize_executable.deserialize_and_load", refuse)
    define(OTHER, lambda: Setup(jnp.matmul, (matrix(), matrix())))
    assert run(OTHER)[OTHER]["microseconds"] == {"xla": 3000, "jaxgemm": 2000}


class Fatal(EinsumJob):
    """It ends the process that unpickles it."""

    def __reduce__(self):
        return os._exit, (1,)


def test_real_processes_hand_over_their_programs_and_outlive_a_crash(without_gpu):
    job = EinsumJob(0, "mk,k->m", {"m": 2, "k": 2}, "bf16", "none", "none", "none")
    run = Run(Settings(), processes=1)
    crashed, timed = pipeline.measure([Fatal(**vars(job)), job], run, wave=2)
    assert crashed["errors"] == {"compiling": "Failed: the process ended"}
    assert timed["errors"] == {} and 0 < timed["microseconds"]["direct"] < 1000


def test_a_program_that_compiles_for_too_long_is_given_up(without_gpu):
    run = Run(Settings(), processes=1, compile_seconds=0.001)
    (row,) = pipeline.measure([EinsumJob.drawn(0, small=True)], run, wave=1)
    assert row["errors"] == {"compiling": "Failed: no answer in 0 s"}


def test_quantized_steps_meet_the_unrolled_bf16_step():
    def shapes(name):
        return ProgramJob(name, small=True).trial().inputs.shapes

    scanned = shapes("llama-decode-int4-scan")
    assert scanned["xla"] == shapes("llama-decode")["xla"]
    up = scanned["jaxgemm"][1]["up"]
    assert (up.shape, up.block) == ((2, 128, 256), (128, 1))


@pytest.mark.parametrize(
    ("name", "some"), [("gpt2-train", "gradient.layers.0.qkv.w"), ("llama-decode", "cache.k")]
)
def test_each_gradient_and_the_new_cache_must_agree_on_their_own(name, some):
    trial = ProgramJob(name, small=True).trial()
    step = trial.variants["xla"].fn
    assert some in jax.eval_shape(lambda *x: trial.compared(step(*x)), *trial.inputs.shapes["xla"])


@pytest.mark.parametrize(("peak", "expected"), [(104, "met"), (106, "missed")])
def test_the_gpt2_step_is_held_to_the_plain_ones_memory(peak, expected):
    times, peaks = {"jaxgemm": 1, "xla": 2}, {"jaxgemm": peak, "xla": 100}
    section = {"rows": [{"microseconds": times, "peak_bytes": peaks, "errors": {}}]}
    assert BENCHMARKS["gpt2-train"].checks({"gpt2-train": section})[-1].verdict == expected
