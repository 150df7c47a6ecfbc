import dataclasses
import fnmatch
import json

import jaxgemm
from benchmarks import chart, suites
from benchmarks.results import DEFAULT_PATH

PORTABLE = [suites.SUITES[name] for name in suites.PORTABLE_SECTIONS]


def first_problem_shrunk(suite):
    """Its M stays, since that is what a target goes by."""
    problem = dataclasses.replace(suite.problems[0], n=16, k=128)
    return dataclasses.replace(suite, problems=(problem,), kernels=suite.kernels[:1])


def test_each_section_runs_on_its_family_and_reaches_the_page(
    bench, pretend_gpu, monkeypatch, tmp_path
):
    for suite in PORTABLE:
        monkeypatch.setitem(suites.SUITES, suite.name, first_problem_shrunk(suite))
    (tmp_path / "all.json").write_bytes(DEFAULT_PATH.read_bytes())
    outcome = bench("run portable --output=all.json")
    assert outcome.status == 0, outcome.out
    sections = json.loads((tmp_path / "all.json").read_text())["sections"]
    for suite in PORTABLE:
        (row,) = sections[suite.name]["rows"]
        assert fnmatch.fnmatchcase(row["kernel"], suite.kernels[0])

    assert bench("report --results=all.json --docs=.").status == 0
    page = (tmp_path / "performance.md").read_text()
    assert "| [portable-mma](#portable-mma) | at M = 4096 | 1.000x | 0.50x | met |" in page
    assert "| [portable-wmma](#portable-wmma) | at M = 4096 | 1.000x | 0.30x | met |" in page
    assert "| [portable-simt](#portable-simt) | at M = 4096 | 1.000x | 0.80x | met |" in page
    assert "| [portable-int4](#portable-int4) | at M = 16 | 1.000x | 1.80x | missed |" in page


def test_the_real_sizes_reach_their_kernels_as_they_lie(native):
    for suite in PORTABLE:
        for problem, glob in zip(suite.problems, suite.kernels, strict=True):
            with jaxgemm.options(kernel=glob):
                (entry,) = jaxgemm.explain(
                    problem.with_jaxgemm, *problem.input_shapes, device="H100"
                )
            assert fnmatch.fnmatchcase(entry.kernel, glob) and "XLA" not in entry.reason, entry


def test_the_chart_names_only_the_cards_of_its_own_bars(tmp_path):
    published = json.loads(DEFAULT_PATH.read_text())["sections"]
    sections = {name: published[name] for name in ("dense", "portable-mma")}
    for name, section in sections.items():
        section["environment"]["device"] = f"the card of {name}"

    assert chart.draw(sections, tmp_path / "chart.svg")
    drawn = (tmp_path / "chart.svg").read_text()
    assert "the card of dense" in drawn
    assert "the card of portable-mma" not in drawn
