import dataclasses
import json

from benchmarks import peers, suites
from benchmarks.suite import GROUPED_MM
from jaxgemm._profiler import kernels
from jaxgemm._profiler.running.contenders import XLA_PROGRAM


def test_the_group_is_verified_and_reaches_the_page(bench, pretend_gpu, monkeypatch, tmp_path):
    for name in ("ragged-wgrad", "ragged-int4"):
        first = suites.SUITES[name].problems[0]
        layer = dataclasses.replace(first.layer, m=12, n=128, k=128)
        small = (dataclasses.replace(first, layer=layer, groups=3),)
        suite = dataclasses.replace(suites.SUITES[name], problems=small)
        monkeypatch.setitem(suites.SUITES, name, suite)
    monkeypatch.setitem(peers.PEERS, GROUPED_MM, XLA_PROGRAM)
    outcome = bench("run ragged-wgrad ragged-int4 --output=results.json")
    assert outcome.status == 0, outcome.out
    sections = json.loads((tmp_path / "results.json").read_text())["sections"]
    (row,) = sections["ragged-wgrad"]["rows"]
    assert set(row["microseconds"]) == {"jaxgemm", GROUPED_MM, "xla"}

    assert bench("report --results=results.json --docs=.").status == 0
    page = (tmp_path / "performance.md").read_text()
    assert "| [ragged-wgrad](#ragged-wgrad) | geomean | 1.000x | 1.05x | missed |" in page
    assert "| [ragged-int4](#ragged-int4) | worst | 1.000x | 2.20x | missed |" in page
    assert f"| {row['workspace_bytes']:,} | {row['kernel']} |" in page
    chart = (tmp_path / "performance.svg").read_text()
    assert "ragged-wgrad, against PyTorch" in chart
    assert "3 x 12x128x128 bf16 by s4" in chart


def test_the_real_sizes_reach_grouped_kernels(native):
    for name in suites.RAGGED_SECTIONS:
        for problem in suites.SUITES[name].problems:
            assert "_grouped" in kernels.plan(problem, "H200").pick, problem
