"""What each study measures, and how it is judged."""

import json

import pytest

from benchmarks.catalog import BENCHMARKS
from benchmarks.studies import accuracy, quantize, regret
from jaxgemm._profiler import kernels
from jaxgemm._timer import trace


def test_regret_is_against_our_own_kernels_and_the_pick_is_held_to_xla(verdicts):
    rows = [{"pick": 121, "rival": 100, "xla": 242}, {"pick": 10, "rival": 11, "xla": 8}]
    found = verdicts("regret", {"regret": rows}, kernel="pick")
    assert found["geomean regret"] == ("+10.0%", "missed")
    assert found["worst against XLA"] == ("0.800x", "missed")
    assert found["where XLA takes 3 to 10 us"] == ("0.80x (1 of 1 under 0.85x)", "")
    assert found["where XLA takes over 10 us"] == ("2.00x (0 of 1 under 0.85x)", "")
    assert "where XLA takes under 3 us" not in found


def test_random_problems_are_seeded_half_unaligned_and_of_every_layout():
    drawn = regret.random_problems(200, 7, 1001)
    assert drawn[:50] == regret.random_problems(50, 7, 1001)
    assert drawn[:50] != regret.random_problems(50, 8, 1001)
    sizes = [size for p in drawn for size in (p.m, p.n, p.k)]
    assert min(sizes) == 1
    assert 500 < max(sizes) <= 1001
    assert len({(p.a, p.b) for p in drawn}) == 4
    aligned = [all(x.shape[-1] % 8 == 0 for x in p.input_shapes) for p in drawn]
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
    assert regret.choose_rivals(plan, 1) == [solo]
    assert regret.choose_rivals(plan, 9) == [solo, twin, direct]


def test_the_cost_of_batch_invariance(verdicts):
    rows = [{"default": 100, "invariant": 144}, {"default": 10, "invariant": 10}]
    found = verdicts("batch-invariant", {"batch-invariant": rows})
    assert found["geomean cost"] == ("+20.0%", "missed")


def test_self_agreement(verdicts):
    twins = {"self-agreement": [{"first": 100, "second": 101}, {"first": 103, "second": 100}]}
    assert verdicts("self-agreement", twins) == {"largest difference": ("3.0%", "missed")}


@pytest.mark.parametrize(("time", "verdict"), [(105, "met"), (106, "missed")])
def test_zero_points_are_judged_on_their_worst_shape(time, verdict):
    rows = [{"microseconds": {"jaxgemm": x, "symmetric": 100}, "errors": {}} for x in (100, time)]
    assert BENCHMARKS["zero-points"].checks({"zero-points": {"rows": rows}})[-1].verdict == verdict


def test_quantize_is_judged_on_the_rows_that_have_a_target():
    row = {"bytes": 3, "copy_bytes": 4, "errors": {}}
    rows = [
        row | {"has_target": judged, "microseconds": {"jaxgemm": time, "copy": 10, "negation": 12}}
        for judged, time in [(True, 7.5), (True, 10), (False, 30)]
    ]
    check, of_all = BENCHMARKS["quantize"].checks({"quantize": {"rows": rows}})
    assert (check.measured, check.verdict) == ("0.750x", "missed")
    assert (of_all.measured, of_all.verdict) == ("0.250x", "")


def test_a_row_of_quantize_names_what_ran_and_counts_bytes_read_and_written(
    on_kernels, monkeypatch
):
    monkeypatch.setattr(trace, "device_seconds", lambda calls: [4e-5] * len(calls))
    cases = [quantize.Case(block, (32, 256)) for block in ((1, 128), (None, 1))]
    runs, columns = quantize.measure(0, cases)
    assert (runs["kernel"], columns["kernel"]) == ("jaxgemm_quantize", "xla")
    assert not runs["errors"] and not columns["errors"]
    assert quantize.share_of_copy(runs, "jaxgemm") == pytest.approx((3 + 4 / 128) / 4)


def test_the_accuracy_study_names_its_kernels_and_outlives_a_refusal(
    bench, pretend_gpu, monkeypatch, tmp_path, reported
):
    f32, _, bf16, *_, fast = accuracy.MODES
    monkeypatch.setattr(accuracy, "MODES", (f32, bf16, fast))
    monkeypatch.setattr(accuracy, "SIDE", 16)
    monkeypatch.setattr(accuracy, "DEPTHS", (64,))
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

    report = reported("all.json")
    assert "## accuracy\n" in report.results and "| f32 highest | wide | 64 |" in report.results
    assert "f32 highest: " in report.verdicts["accuracy"]
