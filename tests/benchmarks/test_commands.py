"""`run`, `merge` and `report`."""

import json
import re

import pytest

import jaxgemm
from benchmarks.catalog import BENCHMARKS
from benchmarks.report import chart, pages
from benchmarks.results import DEFAULT_PATH, ROOT, ResultsFile
from benchmarks.suites.suite import problems
from jaxgemm._timer import timing


@pytest.fixture
def tiny(shrink, pretend_gpu):
    for name in ("odd", "self-agreement", "batch-invariant"):
        shrink(name, problems("9x11x13"))
    shrink("batched", problems("8x8x8", batch=3))
    shrink("first-call", problems("9x11x13 16x24x32"))


def test_runs_merge_into_one_file_that_becomes_the_page(bench, tiny, tmp_path, reported):
    assert bench("run odd batched --output=results.json --commit=abc123").status == 0
    flags = "regret --regret-count=2 --regret-max=9 --regret-rivals=2"
    assert (
        bench(f"run self-agreement first-call batch-invariant {flags} --output=results.json").status
        == 0
    )
    sections = json.loads((tmp_path / "results.json").read_text())["sections"]
    (row,) = sections["odd"]["rows"]
    assert row["microseconds"] == {"jaxgemm": 1000, "xla": 1000, "padded": 1000}
    assert row["kernel"].startswith("sm90_")
    for row in sections["regret"]["rows"]:
        assert len(row["estimates"]) == 3
        assert set(row["microseconds"]) == {row["kernel"], *row["estimates"], "xla"}
    assert [row["size"] for row in sections["first-call"]["rows"]] == ["16x24x32"]

    report = reported("results.json")
    assert "geomean: 1.000x (target 2.40x: missed)" in report.verdicts["odd"]
    assert "worst: 1.000x (target 0.95x: met)" in report.verdicts["batched"]
    assert "geomean cost: +0.0% (target +10%: met)" in report.verdicts["batch-invariant"]
    assert "worst against XLA: 1.000x (target 0.85x: met)" in report.verdicts["regret"]
    assert re.search(r"\[odd\]\(results.md#odd\) .* XLA \| 1.00x \| 1.00x", report.performance)
    assert "commit abc123" in report.results
    assert "--regret-max=9" in report.results
    assert "## dense" not in report.results
    assert "9x11x13" in report.chart


def test_a_run_of_the_large_problems_keeps_the_traced_rows_and_their_commit(
    bench, pretend_gpu, monkeypatch, tmp_path, shrink, reported
):
    shrink("odd", problems("9x11x13 3x5x7"))
    shrink("mid", problems("3x5x7"))
    assert bench("run odd mid --output=all.json --commit=old").status == 0
    monkeypatch.setattr(timing, "WALL_CLOCK_FLOPS", 1000)
    saved = ResultsFile(tmp_path / "all.json")
    saved.sections["odd"]["rows"][0]["microseconds"] = {}
    saved.save()
    unmeasured = reported("all.json")
    assert "geomean: 1.000x (target 2.40x: not judged)" in unmeasured.verdicts["odd"]
    assert "for 1 of 2 problems" in unmeasured.performance
    assert "9x11x13" not in unmeasured.results

    monkeypatch.setattr(timing, "on_wall_clock", lambda each, **_: dict.fromkeys(each, 2e-3))
    monkeypatch.delattr(timing, "in_one_trace")
    assert bench("run odd mid --keep-traced=all.json --output=new.json --commit=new").status == 0
    assert bench("merge new.json --output=all.json").status == 0
    rows = ResultsFile(saved.path).sections["odd"]["rows"]
    assert [row["microseconds"]["xla"] for row in rows] == [2000, 1000]
    measured = reported("all.json").results
    assert re.search("run odd` on .*commit new.*sustained load.*by the trace.*commit old", measured)
    assert re.search("run mid` on .*commit old.* Timed by the trace.\n", measured)
    shrink("decode", problems("3x5x7"))
    outcome = bench("run decode --keep-traced=all.json --output=new.json")
    assert outcome.is_one_line_error("--keep-traced", "decode", "no row for")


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


def test_a_merge_takes_only_whole_sections_and_keeps_the_others(bench, tmp_path):
    old, new = ResultsFile(tmp_path / "old.json"), ResultsFile(tmp_path / "new.json")
    for name in ("dense", "mid", "odd"):
        list(old.record(name, {}, "", [{"run": 1}]))
    list(new.record("mid", {}, "", [{"run": 2}]))
    next(new.record("odd", {}, "", [{"run": 2}]))
    assert bench("merge new.json --output=old.json").status == 0
    runs = {name: x["rows"][0]["run"] for name, x in ResultsFile(old.path).sections.items()}
    assert runs == {"dense": 1, "mid": 2, "odd": 1}


def test_the_published_pages_are_current_and_give_no_verdicts():
    saved = ResultsFile(DEFAULT_PATH).sections
    sections = {name: saved[name] for name in BENCHMARKS if name in saved}
    rendered = pages.render(sections, ROOT / "docs", has_chart=True)
    assert {path.name for path in rendered} == {"performance.md", "results.md", "README.md"}
    for path, text in rendered.items():
        assert path.read_text() == text, "run `python -m benchmarks report`"
        assert path.name == "README.md" or not re.search(r"\b(targets?|met|missed|judged)\b", text)


def test_only_the_written_part_of_a_readme_is_replaced(reported, tmp_path):
    first, *_, last = re.findall("<!--.*-->\n", (ROOT / "README.md").read_text())
    saved, readme = ResultsFile(DEFAULT_PATH), tmp_path / "README.md"
    saved.path, saved.sections = tmp_path / "f32.json", {"f32": saved.sections["f32"]}
    saved.save()
    readme.write_text(f"before\n{first}stale\n{last}after\n")
    reported("f32.json")
    text = readme.read_text()
    assert text.startswith(f"before\n{first}") and text.endswith(f"{last}after\n")
    assert "highest" in text and "stale" not in text and "GPT-2" not in text


def test_the_chart_names_only_the_cards_of_its_own_bars(tmp_path):
    published = json.loads(DEFAULT_PATH.read_text())["sections"]
    sections = {name: published[name] for name in ("dense", "portable-mma")}
    for name, section in sections.items():
        section["environment"]["device"] = f"the card of {name}"

    assert chart.draw(sections, tmp_path / "chart.svg")
    drawn = (tmp_path / "chart.svg").read_text()
    assert "the card of dense" in drawn
    assert "the card of portable-mma" not in drawn


@pytest.mark.parametrize(
    ("line", "parts"),
    [
        ("run dens", ["'dens'", "dense"]),
        ("run --output=notes.json", ["notes.json", "not a results file"]),
        ("run --output=missing/results.json", ["--output", "no folder"]),
        ("run --regret-max=7", ["--regret-max", "7"]),
        ("run einsums --small", ["--small", "--output"]),
        ("run dense --small --output=results.json", ["--small", "dense"]),
        ("merge absent.json --output=results.json", ["absent.json", "no results"]),
        ("merge notes.json --output=results.json", ["notes.json", "not a results file"]),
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
