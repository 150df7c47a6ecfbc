import dataclasses
import json
import re

import pytest

import jaxgemm
from benchmarks import regret_study, scores, suites
from benchmarks.results import ResultsFile
from jaxgemm._profiler import kernels
from jaxgemm._profiler.running import timing


@pytest.fixture
def tiny(monkeypatch, pretend_gpu):
    odd = dataclasses.replace(suites.SUITES["odd"], problems=suites.problems("9x11x13"))
    monkeypatch.setitem(suites.SUITES, "odd", odd)
    monkeypatch.setattr(suites, "SELF_AGREEMENT_PROBLEMS", odd.problems)
    monkeypatch.setattr(suites, "BATCH_INVARIANCE_PROBLEMS", odd.problems)
    batched = dataclasses.replace(
        suites.SUITES["batched"], problems=suites.problems("8x8x8", batch=3)
    )
    monkeypatch.setitem(suites.SUITES, "batched", batched)
    monkeypatch.setattr(suites, "FIRST_CALL_PROBLEMS", suites.problems("9x11x13 16x24x32"))


def section(*times, device="card"):
    rows = [{"size": str(i), "microseconds": each, "errors": {}} for i, each in enumerate(times)]
    return {"environment": {"device": device}, "rows": rows}


def verdicts(name, sections):
    return {check.what: (check.measured, check.verdict) for check in scores.checks(name, sections)}


def test_runs_merge_into_one_file_that_becomes_the_page(bench, tiny, tmp_path):
    assert bench("run odd batched --output=results.json --commit=abc123").status == 0
    regret = "regret --regret-count=2 --regret-max=9 --regret-rivals=2"
    assert (
        bench(
            f"run self-agreement first-call batch-invariant {regret} --output=results.json"
        ).status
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

    assert bench("report --results=results.json --docs=.").status == 0
    page = (tmp_path / "performance.md").read_text()
    assert "| [odd](#odd) | geomean | 1.000x | 2.30x | missed |" in page
    assert "| [batched](#batched) | worst | 1.000x | 0.95x | met |" in page
    assert "| geomean cost | +0.0% | +10% | met |" in page
    assert "| worst against XLA | 1.000x | 0.85x | met |" in page
    assert "commit abc123" in page
    assert "--regret-max=9" in page
    assert "## dense" not in page
    assert "9x11x13" in (tmp_path / "performance.svg").read_text()


def test_a_run_of_the_large_problems_keeps_the_traced_rows_and_their_commit(
    bench, pretend_gpu, monkeypatch, tmp_path
):
    def page():
        assert bench("report --results=all.json --docs=.").status == 0
        return (tmp_path / "performance.md").read_text()

    for name, sizes in {"odd": "9x11x13 3x5x7", "mid": "3x5x7"}.items():
        suite = dataclasses.replace(suites.SUITES[name], problems=suites.problems(sizes))
        monkeypatch.setitem(suites.SUITES, name, suite)
    assert bench("run odd mid --output=all.json --commit=old").status == 0
    monkeypatch.setattr(timing, "WALL_CLOCK_FLOPS", 1000)
    saved = ResultsFile(tmp_path / "all.json")
    saved.sections["odd"]["rows"][0]["microseconds"] = {}
    saved.save()
    unmeasured = page()
    assert "| geomean, for 1 of 2 problems | 1.000x | 2.30x | not judged |" in unmeasured
    assert "9x11x13" not in unmeasured

    monkeypatch.setattr(timing, "on_wall_clock", lambda each, **_: dict.fromkeys(each, 2e-3))
    monkeypatch.delattr(timing, "in_one_trace")
    assert bench("run odd mid --keep-traced=all.json --output=new.json --commit=new").status == 0
    assert bench("merge new.json --output=all.json").status == 0
    rows = ResultsFile(saved.path).sections["odd"]["rows"]
    assert [row["microseconds"]["xla"] for row in rows] == [2000, 1000]
    measured = page()
    assert re.search("run odd` on .*commit new.*sustained load.*by the trace.*commit old", measured)
    assert re.search("run mid` on .*commit old.* Timed by the trace.\n", measured)
    monkeypatch.setitem(suites.SUITES, "decode", suite)
    outcome = bench("run decode --keep-traced=all.json --output=new.json")
    assert outcome.is_one_line_error("--keep-traced", "decode", "no row for")


def test_a_fused_suite_names_each_rows_epilogue(bench, pretend_gpu, monkeypatch, tmp_path):
    fused = suites.SUITES["fused"]
    small = tuple(dataclasses.replace(x, m=8, n=16, k=24) for x in fused.problems[:2])
    monkeypatch.setitem(suites.SUITES, "fused", dataclasses.replace(fused, problems=small))
    assert bench("run fused --output=results.json").status == 0
    assert bench("report --results=results.json --docs=.").status == 0
    page = (tmp_path / "performance.md").read_text()
    assert "| [fused](#fused) | geomean | 1.000x | 1.12x | missed |" in page
    assert "| 8x16x24, bias + gelu |" in page
    assert "8x16x24, gated silu" in (tmp_path / "performance.svg").read_text()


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


def test_regret_is_against_our_own_kernels_and_the_pick_is_held_to_xla():
    study = section({"pick": 121, "rival": 100, "xla": 242}, {"pick": 10, "rival": 11, "xla": 8})
    for row in study["rows"]:
        row["kernel"] = "pick"
    found = verdicts("regret", {"regret": study})
    assert found["geomean"] == ("10.0%", "missed")
    assert found["worst against XLA"] == ("0.800x", "missed")
    assert found["where XLA takes 3 to 10 us"] == ("geomean 0.80x; 1 of 1 under 0.85x", "")
    assert found["where XLA takes over 10 us"] == ("geomean 2.00x; 0 of 1 under 0.85x", "")
    assert "where XLA takes under 3 us" not in found


def test_the_cost_of_batch_invariance():
    study = section({"default": 100, "invariant": 144}, {"default": 10, "invariant": 10})
    found = verdicts("batch-invariant", {"batch-invariant": study})
    assert found["geomean cost"] == ("+20.0%", "missed")


def test_self_agreement():
    twins = {
        "self-agreement": section({"first": 100, "second": 101}, {"first": 103, "second": 100})
    }
    assert verdicts("self-agreement", twins) == {"largest difference": ("3.0%", "missed")}


def test_random_problems_are_seeded_half_unaligned_and_of_every_layout():
    problems = regret_study.random_problems(200, 7, 1001)
    assert problems[:50] == regret_study.random_problems(50, 7, 1001)
    assert problems[:50] != regret_study.random_problems(50, 8, 1001)
    sizes = [size for p in problems for size in (p.m, p.n, p.k)]
    assert min(sizes) == 1
    assert 500 < max(sizes) <= 1001
    assert len({(p.a, p.b) for p in problems}) == 4
    aligned = [all(x.shape[-1] % 8 == 0 for x in p.input_shapes) for p in problems]
    assert aligned == [True, False] * 100


def test_rivals_cover_each_plausible_kind_before_the_picks_twins(native):
    pick, twin, solo, padded, direct = (
        "sm90_wgmma_bf16_128x128x64_1x1_cooperative_kn_align8",
        "sm90_wgmma_bf16_128x128x64_2x1_cooperative_kn_align8",
        "sm90_wgmma_bf16_64x64x64_1x1_solo_kn_align8",
        "sm90_wgmma_bf16_64x64x64_1x1_solo_kn_padded_align1",
        "sm90_mma_bf16_16x8x64_direct_align1",
    )
    estimates = {pick: 10, padded: 10, twin: 11, solo: 19, direct: 50, native.REFERENCE_KERNEL: 1}
    plan = kernels.Plan(pick, "", estimates)
    assert regret_study.choose_rivals(plan, 1) == [solo]
    assert regret_study.choose_rivals(plan, 9) == [solo, twin, direct]


@pytest.mark.parametrize(
    ("line", "parts"),
    [
        ("run dens", ["'dens'", "dense"]),
        ("run --output=notes.json", ["notes.json", "not a results file"]),
        ("run --output=missing/results.json", ["--output", "no folder"]),
        ("run --regret-max=7", ["--regret-max", "7"]),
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
