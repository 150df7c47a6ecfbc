import dataclasses
import json
import sys
from pathlib import Path

import pytest

import jaxgemm
from jaxgemm._cli.invoke import invoke
from jaxgemm._profiler import hardware, timing, workload

# Appended, so that an installed jaxgemm still comes before the checkout's.
sys.path.append(str(Path(__file__).parents[2]))

from benchmarks import scores, studies, suites
from benchmarks.__main__ import benchmarks
from benchmarks.results import ResultsFile


@pytest.fixture
def bench(cli):
    return lambda line: cli(line, lambda arguments: invoke(benchmarks, arguments, "benchmarks"))


@pytest.fixture
def tiny(monkeypatch, handlers):
    """Small shapes on whatever device there is, with a timer that gives everyone 1 ms."""
    monkeypatch.setattr(hardware, "on_gpu", lambda: True)
    monkeypatch.setattr(workload, "choose_set_count", lambda problem: 1)
    monkeypatch.setattr(timing, "time_calls", lambda names, **_: dict.fromkeys(names, 1e-3))
    odd = dataclasses.replace(suites.SUITES["odd"], problems=suites.problems("9x11x13"))
    monkeypatch.setitem(suites.SUITES, "odd", odd)
    monkeypatch.setattr(suites, "SELF_AGREEMENT_PROBLEMS", odd.problems)
    monkeypatch.setattr(suites, "FIRST_CALL_PROBLEMS", suites.problems("9x11x13 16x24x32"))


def section(*times, device="card"):
    rows = [{"size": str(i), "microseconds": each, "errors": {}} for i, each in enumerate(times)]
    return {"environment": {"device": device}, "rows": rows}


def verdicts(name, sections):
    return {check.what: (check.measured, check.verdict) for check in scores.checks(name, sections)}


def test_runs_merge_into_one_file_that_becomes_the_page(bench, tiny, native, tmp_path):
    assert bench("run odd --output=results.json --commit=abc123").status == 0
    regret = "regret --regret-count=1 --regret-min=9 --regret-max=9 --regret-any"
    assert bench(f"run self-agreement first-call {regret} --output=results.json").status == 0
    sections = json.loads((tmp_path / "results.json").read_text())["sections"]
    (row,) = sections["odd"]["rows"]
    assert row["microseconds"] == {"jaxgemm": 1000, "xla": 1000, "padded": 1000}
    assert row["kernel"] == native.REFERENCE_KERNEL
    assert [row["size"] for row in sections["first-call"]["rows"]] == ["16x24x32"]

    assert bench("report --results=results.json --docs=.").status == 0
    page = (tmp_path / "performance.md").read_text()
    assert "| [odd](#odd) | geomean | 1.000x | 2.30x | missed |" in page
    assert "commit abc123" in page
    assert "--regret-max=9" in page
    assert "## dense" not in page
    assert "9x11x13" in (tmp_path / "performance.svg").read_text()


def test_a_wrong_result_fails_the_run_and_gets_no_ratio(bench, tiny, monkeypatch):
    gemm = jaxgemm.gemm
    monkeypatch.setattr(jaxgemm, "gemm", lambda *a, **k: -gemm(*a, **k))
    outcome = bench("run odd --output=results.json")
    assert outcome.status == 1
    assert "Incorrect" in outcome.out
    assert "geomean" not in outcome.out


def test_an_interrupted_suite_keeps_its_rows_and_the_last_whole_run(tmp_path):
    def interrupted():
        yield {"run": 2}
        raise KeyboardInterrupt

    path = tmp_path / "results.json"
    list(ResultsFile(path).record("dense", {}, "", [{"run": 1}]))
    with pytest.raises(KeyboardInterrupt):
        list(ResultsFile(path).record("dense", {}, "", interrupted()))
    saved = ResultsFile(path)
    assert saved.sections["dense"]["rows"] == [{"run": 1}]
    assert saved.unfinished["dense"]["rows"] == [{"run": 2}]


def test_ratios_are_against_the_faster_peer():
    dense = section(
        {"jaxgemm": 10, "xla": 9, "cublas": 20}, {"jaxgemm": 10, "xla": 30, "cublas": 16}
    )
    assert verdicts("dense", {"dense": dense}) == {
        "geomean": ("1.200x", "met"),
        "worst": ("0.900x", "missed"),
    }


def test_a_target_is_not_judged_without_one_of_its_peers():
    found = verdicts("dense", {"dense": section({"jaxgemm": 10, "xla": 20})})
    assert found["geomean"] == ("2.000x", "not judged")


@pytest.mark.parametrize(
    ("time", "expected"), [(102, ("+2.0%", "met")), (104, ("+4.0%", "missed"))]
)
def test_transposed_layouts_are_held_to_the_plain_one(time, expected):
    sections = {"dense": section({"jaxgemm": 100}), "dense-tn": section({"jaxgemm": time})}
    assert verdicts("dense-tn", sections)["time over untransposed"] == expected


def test_regret_and_self_agreement():
    assert scores.regret({"kernel": "a", "microseconds": {"a": 11, "b": 10}}) == pytest.approx(0.1)
    twins = {
        "self-agreement": section({"first": 100, "second": 101}, {"first": 103, "second": 100})
    }
    assert verdicts("self-agreement", twins) == {"largest difference": ("3.0%", "missed")}


def test_random_shapes_are_seeded_aligned_and_in_range():
    shapes = studies.random_problems(50, 7, 100, 1001, aligned=True)
    assert shapes == studies.random_problems(50, 7, 100, 1001, aligned=True)
    assert shapes != studies.random_problems(50, 8, 100, 1001, aligned=True)
    assert all(size % 8 == 0 and 100 <= size <= 1001 for p in shapes for size in (p.m, p.n, p.k))


@pytest.mark.parametrize(
    ("line", "parts"),
    [
        ("run dens", ["'dens'", "dense"]),
        ("run --output=notes.json", ["notes.json", "not a results file"]),
        ("run --output=missing/results.json", ["--output", "no folder"]),
        ("run --regret-min=9 --regret-max=15", ["--regret-min", "multiple of 8"]),
        ("report --results=absent.json", ["absent.json", "no results"]),
    ],
)
def test_bad_arguments_get_one_line(bench, tmp_path, line, parts):
    (tmp_path / "notes.json").write_text("[1]")
    outcome = bench(line)
    assert outcome.is_one_line_error(*parts), outcome.err
    assert (tmp_path / "notes.json").read_text() == "[1]"


def test_it_refuses_to_publish_cpu_times(bench, without_gpu):
    assert bench("run dense --output=results.json").is_one_line_error("no GPU")
