import dataclasses
import json
import sys
import types

from benchmarks import accuracy_study, peers, scores, suites
from jaxgemm._profiler import kernels

PRECISIONS = [suites.SUITES[name] for name in suites.PRECISION_SECTIONS]


def shrink(monkeypatch, name):
    """To its first problem."""
    suite = suites.SUITES[name]
    problem = dataclasses.replace(suite.problems[0], m=16, n=32, k=256)
    monkeypatch.setitem(suites.SUITES, name, dataclasses.replace(suite, problems=(problem,)))


def page_of(bench, tmp_path):
    assert bench("report --results=all.json --docs=.").status == 0
    return (tmp_path / "performance.md").read_text()


def test_each_kind_of_peer_reaches_the_page_and_one_that_fails_says_so(
    bench, pretend_gpu, monkeypatch, tmp_path
):
    names = ["fp8-blocks", "8-bit", "fp8-decode", "layouts"]
    for name in names:
        shrink(monkeypatch, name)
    monkeypatch.setattr(peers, "why_no_torch", lambda: "")
    monkeypatch.setitem(sys.modules, "torch", types.ModuleType("torch"))
    outcome = bench(f"run {' '.join(names)} --output=all.json")
    assert outcome.status == 1
    assert "scaled_mm: Failed: PyTorch raised AttributeError" in outcome.out

    page = page_of(bench, tmp_path)
    assert "| 16x32x256 e4m3, b[N,K], scales 128/128x128 | 1000 | - | - |" in page
    assert "| [8-bit](#8-bit) | geomean | 1.000x | 0.95x | met |" in page
    assert "| [fp8-decode](#fp8-decode) | worst | 1.000x | 1.70x | missed |" in page
    assert "| [layouts](#layouts) | worst | 1.000x | 0.85x | met |" in page


def test_the_real_sizes_reach_hoppers_kernels(native):
    for problem in (x for suite in PRECISIONS if suite.worst for x in suite.problems):
        plan = kernels.plan(problem, "H200")
        assert plan.pick.startswith("sm90_") and "XLA" not in plan.reason, (problem, plan.reason)
        assert problem.is_mixed or "_bf16_" not in plan.pick, problem


def test_quantize_is_judged_on_the_rows_that_have_a_target():
    row = {"bytes": 3, "copy_bytes": 4, "errors": {}}
    rows = [
        row | {"has_target": judged, "microseconds": {"jaxgemm": time, "copy": 10, "negation": 12}}
        for judged, time in [(True, 7.5), (True, 10), (False, 30)]
    ]
    (check,) = scores.checks("quantize", {"quantize": {"rows": rows}})
    assert (check.measured, check.verdict) == ("0.750x", "missed")


def test_the_accuracy_study_names_its_kernels_and_outlives_a_refusal(
    bench, pretend_gpu, monkeypatch, tmp_path
):
    f32, _, bf16, *_, fast = accuracy_study.MODES
    monkeypatch.setattr(accuracy_study, "MODES", (f32, bf16, fast))
    monkeypatch.setattr(accuracy_study, "SIDE", 16)
    monkeypatch.setattr(accuracy_study, "DEPTHS", (64,))
    bench("run accuracy --output=all.json")
    rows = json.loads((tmp_path / "all.json").read_text())["sections"]["accuracy"]["rows"]
    expected = {
        f32.name: ("_split_", 1e-6),
        bf16.name: ("_bf16_", 1e-2),
        fast.name: ("_fastacc", 1e-2),
    }
    assert len(rows) == 9
    for row in rows:
        kernel, largest_error = expected[row["mode"]]
        assert kernel in row["kernels"]["jaxgemm"]
        assert row["rms"]["jaxgemm"] < largest_error
        assert (row["rms"]["jaxgemm"] > 1e-4) or row["mode"] != bf16.name
        assert ("xla" in row["rms"]) != ("xla" in row["errors"])

    page = page_of(bench, tmp_path)
    assert "## accuracy\n" in page and "| f32 highest | wide | 64 |" in page
    assert "| [accuracy](#accuracy) | f32 highest, XLA's error over ours at its least |" in page
