import dataclasses

from benchmarks import suites
from jaxgemm._profiler import kernels


def test_the_group_is_verified_and_reaches_the_page(bench, pretend_gpu, monkeypatch, tmp_path):
    for name in suites.CONV_SECTIONS:
        first = suites.SUITES[name].problems[0]
        spans = tuple(span._replace(size=6) for span in first.spans)
        small = (dataclasses.replace(first, n=1, c=3, k=8, spans=spans),)
        suite = dataclasses.replace(suites.SUITES[name], problems=small)
        monkeypatch.setitem(suites.SUITES, name, suite)
    outcome = bench("run conv --output=results.json")
    assert outcome.status == 0, outcome.out

    assert bench("report --results=results.json --docs=.").status == 0
    page = (tmp_path / "performance.md").read_text()
    assert "| [dgrad](#dgrad) | worst | 1.000x | 0.85x | met |" in page
    assert "| [resnet50-fprop](#resnet50-fprop) | geomean | 1.000x |  |  |" in page
    assert "| 1x6x6x3>8 7x7/2 pad 3 | 1000 | 1000 | 1.000x |" in page
    assert "_fprop_" in page.partition("## resnet50-fprop")[2]
    assert "dgrad, against XLA" in (tmp_path / "performance.svg").read_text()


def test_the_real_sizes_reach_convolution_kernels(native):
    assert len(suites.SUITES["resnet50-dgrad"].problems) == 23
    for name in suites.CONV_SECTIONS:
        for problem in suites.SUITES[name].problems:
            assert f"_{problem.conv_kind}_" in kernels.plan(problem, "H200").pick, problem
