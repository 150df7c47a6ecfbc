import dataclasses
import json

import jax
import pytest

import jaxgemm
from benchmarks import quantized_study, quantized_suites, scores, suites
from benchmarks.results import DEFAULT_PATH
from jaxgemm._profiler import kernels
from jaxgemm._profiler.running import hardware, workload

SECTIONS = {
    name: suites.SUITES[name].problems
    if name in suites.SUITES
    else quantized_suites.ZERO_POINT_PROBLEMS
    for name in suites.QUANTIZED_SECTIONS
}
CONTESTS = [x for name, each in SECTIONS.items() for x in quantized_study.contests(name, each)]


def shrunk(problems):
    """One tiny problem for each format."""
    return tuple(dict.fromkeys(dataclasses.replace(x, m=128, n=160, k=256) for x in problems))


@pytest.fixture
def tiny(monkeypatch, pretend_gpu):
    for name in SECTIONS.keys() & suites.SUITES.keys():
        suite = dataclasses.replace(suites.SUITES[name], problems=shrunk(SECTIONS[name]))
        monkeypatch.setitem(suites.SUITES, name, suite)
    monkeypatch.setattr(quantized_suites, "ZERO_POINT_PROBLEMS", shrunk(SECTIONS["zero-points"]))


def test_every_section_is_verified_then_merged_into_the_page(bench, tiny, tmp_path):
    outcome = bench("run quantized --output=new.json")
    assert outcome.status == 0, outcome.out
    new = json.loads((tmp_path / "new.json").read_text())["sections"]
    assert list(new) == list(SECTIONS)
    assert all(row["kernel"].startswith("sm90_") for x in new.values() for row in x["rows"])
    assert [row["weights"] for row in new["formats"]["rows"]] == [
        "s4 b[K,N], groups of 32",
        "s4 b[K,N], groups of 128, f16 scales",
        "s4 b[K,N], groups of 128, f16 activations",
        "s4 b[K,N], groups of 128, act-order",
        "e2m1 b[K,N], groups of 32, ue8m0 scales",
        "e4m3 b[N,K], blocks of 128x128, f32 scales",
        "s4 b[K,N], raw",
        "s4 a[M,K], groups of 128",
    ]

    (tmp_path / "all.json").write_bytes(DEFAULT_PATH.read_bytes())
    assert bench("merge new.json --output=all.json").status == 0
    assert bench("report --results=all.json --docs=.").status == 0
    page = (tmp_path / "performance.md").read_text()
    assert "| [int4-decode](#int4-decode) | geomean | 1.000x | 2.60x | missed |" in page
    assert "| [int4-sweep](#int4-sweep) | at M = 128 | 1.000x | 1.30x | missed |" in page
    assert "| [int4-gradient](#int4-gradient) | worst | 1.000x | 0.80x | met |" in page
    assert "| [zero-points](#zero-points) | worst cost | +0.0% | +5% | met |" in page
    assert "## dense\n" in page
    assert "int8-decode, against 16-bit XLA" in (tmp_path / "performance.svg").read_text()


def test_ignored_zero_points_fail_the_run_and_get_no_cost(bench, tiny, monkeypatch):
    gemm = jaxgemm.gemm

    def without_zero_points(x, w, *c, **options):
        return gemm(x, jaxgemm.QuantizedArray(w.qvalue, w.scale, block=w.block), *c, **options)

    monkeypatch.setattr(jaxgemm, "gemm", without_zero_points)
    outcome = bench("run zero-points --output=results.json")
    assert outcome.status == 1
    assert "zero points, jaxgemm: Incorrect" in outcome.out
    assert "symmetric: Incorrect" not in outcome.out
    assert "worst cost" not in outcome.out


@pytest.mark.parametrize(("time", "verdict"), [(105, "met"), (106, "missed")])
def test_zero_points_are_judged_on_their_worst_shape(time, verdict):
    rows = [{"microseconds": {"jaxgemm": x, "symmetric": 100}, "errors": {}} for x in (100, time)]
    assert scores.checks("zero-points", {"zero-points": {"rows": rows}})[-1].verdict == verdict


def test_the_sweep_has_the_powers_of_two_and_their_midpoints():
    counts = [problem.m for problem in SECTIONS["int4-sweep"]]
    assert (counts[:7], counts[-3:], len(counts)) == (
        [1, 2, 3, 4, 6, 8, 12],
        [2048, 3072, 4096],
        24,
    )


def test_the_narrow_weights_of_a_call_are_well_past_l2(monkeypatch):
    monkeypatch.setattr(hardware, "on_gpu", lambda: True)
    monkeypatch.setattr(hardware, "memory_bytes", lambda: 60 << 30)
    for problem in (contest.problem for contest in CONTESTS):
        assert workload.choose_set_count(problem) * problem.narrow.bytes >= 250 << 20, problem


def test_the_real_sizes_reach_mixed_input_kernels(native):
    mixed = {kernel.name for kernel in kernels.table() if kernel.narrow}
    for problem in {contest.problem for contest in CONTESTS}:
        assert kernels.plan(problem, "H200").pick in mixed, problem


def test_the_gradient_is_one_product_on_the_packed_weights(for_h100):
    (problem,) = SECTIONS["int4-gradient"]
    assert problem.input_shapes[1].block == (128, 1)
    gradient = jax.jit(quantized_study.BACKWARD.product, static_argnums=0)
    traced = gradient.trace(problem, *problem.input_shapes)
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    (call,) = [line for line in text.splitlines() if "@jaxgemm_gemm" in line]
    assert "tensor<2048x14336xui8>" in call
    assert "dot_general" not in text
