"""The benchmarks run on the profiler, and their tests on its fixtures."""

import dataclasses
import re
import types

import pytest
from profiler.conftest import cli, handlers, pretend_gpu, read_csv, without_gpu  # noqa: F401

from benchmarks.__main__ import benchmarks
from benchmarks.catalog import BENCHMARKS
from jaxgemm._cli.invoke import invoke


@pytest.fixture
def bench(cli):  # noqa: F811
    return lambda line: cli(line, lambda arguments: invoke(benchmarks, arguments, "benchmarks"))


@pytest.fixture
def shrink(monkeypatch):
    """Gives a benchmark other problems."""

    def replace(name, problems, **changes):
        small = dataclasses.replace(BENCHMARKS[name], problems=tuple(problems), **changes)
        monkeypatch.setitem(BENCHMARKS, name, small)

    return replace


@pytest.fixture
def reported(bench, tmp_path):
    """What `report` writes of a results file, and by name the verdicts that it prints."""

    def report(path):
        docs = tmp_path / "docs"
        docs.mkdir(exist_ok=True)
        outcome = bench(f"report --results={path} --docs=docs")
        assert outcome.status == 0, outcome.err
        written = {file.name: file.read_text() for file in docs.iterdir()}
        return types.SimpleNamespace(
            verdicts=dict(re.findall(r"^(\S+)\n((?:  .*\n)*)", outcome.out, re.MULTILINE)),
            performance=written["performance.md"],
            results=written["results.md"],
            chart=written.get("performance.svg"),
        )

    return report


@pytest.fixture
def verdicts():
    """Of a benchmark, given each section as its rows' times."""

    def judge(name, sections, **columns):
        def section(rows):
            rows = [{"size": i, "microseconds": x, "errors": {}} for i, x in enumerate(rows)]
            return {"environment": {"device": "card"}, "rows": [row | columns for row in rows]}

        checks = BENCHMARKS[name].checks({x: section(rows) for x, rows in sections.items()})
        return {check.what: (check.measured, check.verdict) for check in checks}

    return judge
