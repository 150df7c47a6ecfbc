import json

import jax
import jax.numpy as jnp
import pytest

import jaxgemm
from benchmarks.catalog import BENCHMARKS, GROUPS
from benchmarks.models import cases, gpt2
from benchmarks.models.steps import Decoder
from examples import llama
from jaxgemm._timer import timing, trace

LLAMA = llama.Config(layers=2, width=128, heads=4, kv_heads=2, mlp_width=256, vocabulary=64)
GPT2 = gpt2.Config(layers=1, width=32, heads=2, vocabulary=67, positions=16)


@pytest.fixture
def tiny(monkeypatch, pretend_gpu):
    """Tiny models, and a timer that takes two more steps and finds ours 1.5 times as fast."""

    def on_wall_clock(steppers, **_):
        for stepper in [*steppers.values()] * 2:
            timing.blocking_call(stepper)
        return {"jaxgemm": 2e-3, "xla": 3e-3}

    for case in cases.build(GPT2, LLAMA, Decoder(LLAMA, 2, 8), batch=2):
        monkeypatch.setitem(BENCHMARKS, case.name, case)
    monkeypatch.setattr(timing, "on_wall_clock", on_wall_clock)


@pytest.fixture
def rows(tmp_path):
    def read():
        sections = json.loads((tmp_path / "results.json").read_text())["sections"]
        return {name: section["rows"][0] for name, section in sections.items()}

    return read


def test_every_case_is_verified_then_shown_on_the_page(bench, tiny, rows, reported):
    outcome = bench("run models --output=results.json")
    assert outcome.status == 0, outcome.out
    assert list(rows()) == GROUPS["models"]
    report = reported("results.json")
    assert "against plain jit: 1.500x (target 1.15x: met)" in report.verdicts["gpt2-train"]
    assert "peak memory: " in report.verdicts["gpt2-train"]
    assert "step: 1.500x (target 2.00x: missed)" in report.verdicts["llama-decode-int4"]
    assert "| the plain scan | 1.50x |" in report.performance
    assert "| llama-decode-int8 | 2.00 | 3.00 | 1.500x |" in report.results
    assert "`python -m benchmarks run models` on" in report.results


@pytest.mark.parametrize(
    ("name", "fault", "culprit"),
    [
        ("gpt2-train", lambda step: lambda state, x: step(state, x.at[0].set(1)), "gradient."),
        ("llama-decode", lambda step: lambda cache, x: (cache, step(cache, x)[1]), "cache."),
        ("llama-decode", lambda step: lambda cache, x: (cache, x[1] * jnp.nan), "nan%"),
    ],
    ids=["other tokens", "a stale cache", "NaN"],
)
def test_a_step_that_differs_is_not_timed(bench, tiny, rows, monkeypatch, name, fault, culprit):
    monkeypatch.setattr(jaxgemm, "accelerate", fault)
    assert bench(f"run {name} --output=results.json").status == 1
    assert rows()[name]["microseconds"] == {}
    assert culprit in rows()[name]["errors"]["jaxgemm"]


def test_a_case_that_raises_loses_no_other(bench, tiny, rows, monkeypatch):
    wrappers = iter([lambda *_: 1 / 0, BENCHMARKS["llama-decode"].step.run])
    monkeypatch.setattr(jaxgemm, "accelerate", lambda step: next(wrappers))
    assert bench("run llama-decode-scan llama-decode --output=results.json").status == 1
    assert rows()["llama-decode-scan"]["errors"]["jaxgemm"].startswith("Failed: ZeroDivisionError")
    assert rows()["llama-decode"]["microseconds"] == {"jaxgemm": 2000, "xla": 3000}


def test_details_give_the_time_by_kernel_the_hlo_and_the_products(
    bench, tiny, monkeypatch, tmp_path
):
    step = [(0, 1000, "norm"), (2000, 5000, "product"), (5000, 6000, "norm")]
    monkeypatch.setattr(
        trace, "device_events", lambda calls: [[trace.Event(*x) for x in step] for _ in calls]
    )
    assert bench("run llama-decode-scan --output=results.json --details=out").status == 0

    def read(name):
        return (tmp_path / "out" / f"llama-decode-scan.{name}").read_text()

    summary, _, _, longest, second, *_ = read("xla.kernels.txt").splitlines()
    assert "5.0 us, in a span of 6.0 us" in summary
    assert (longest.split(), second.split()) == (
        ["3.0", "60.0%", "1", "product"],
        ["2.0", "40.0%", "2", "norm"],
    )
    assert '"jaxgemm_gemm"' in read("jaxgemm.hlo")
    assert '"jaxgemm_gemm"' not in read("xla.hlo")
    assert "scan" in read("products.txt")


def test_quantized_cases_meet_the_unrolled_bf16_step():
    def arguments(name):
        return jax.eval_shape(BENCHMARKS[name].step.draw, jax.random.key(0))

    unrolled = arguments("llama-decode")["xla"]
    for name in ("llama-decode-int4", "llama-decode-int4-scan"):
        assert arguments(name)["xla"] == unrolled
    layers, *_ = arguments("llama-decode-int4-scan")["jaxgemm"].inputs
    assert (layers["up"].shape, layers["up"].block) == ((8, 4096, 14336), (128, 1))


@pytest.mark.parametrize(("peak", "expected"), [(104, "met"), (106, "missed")])
def test_the_gpt2_step_is_held_to_the_plain_ones_memory(peak, expected):
    times, peaks = {"jaxgemm": 1, "xla": 2}, {"jaxgemm": peak, "xla": 100}
    section = {"rows": [{"microseconds": times, "peak_bytes": peaks, "errors": {}}]}
    assert BENCHMARKS["gpt2-train"].checks({"gpt2-train": section})[-1].verdict == expected
