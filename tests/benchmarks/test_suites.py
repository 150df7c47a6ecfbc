"""Each group of suites: on tiny problems for its rows, and by the planner for its real sizes."""

import dataclasses
import fnmatch
import json
import sys
import types

import jax
import pytest

import jaxgemm
from benchmarks import peers
from benchmarks.catalog import BENCHMARKS, GROUPS
from benchmarks.results import DEFAULT_PATH
from jaxgemm._profiler import kernels
from jaxgemm._profiler.running import hardware, workload


def problems_of(group):
    return [problem for name in GROUPS[group] for problem in BENCHMARKS[name].problems]


def test_ratios_are_against_the_faster_peer(verdicts):
    dense = [{"jaxgemm": 10, "xla": 9, "cublas": 20}, {"jaxgemm": 10, "xla": 30, "cublas": 16}]
    found = verdicts("dense", {"dense": dense})
    assert found == {"geomean": ("1.200x", "met"), "worst": ("0.900x", "missed")}


def test_a_target_is_not_judged_without_one_of_its_peers(verdicts):
    found = verdicts("dense", {"dense": [{"jaxgemm": 10, "xla": 20}]})
    assert found["geomean"] == ("2.000x", "not judged")


def test_a_near_miss_does_not_read_as_a_hit(verdicts):
    found = verdicts("batched", {"batched": [{"jaxgemm": 1, "xla": 0.9499}]})
    assert found["worst"] == ("0.949x", "missed")


@pytest.mark.parametrize(
    ("time", "expected"), [(102, ("+2.0%", "met")), (104, ("+4.0%", "missed"))]
)
def test_transposed_layouts_are_held_to_the_plain_one(verdicts, time, expected):
    sections = {"dense": [{"jaxgemm": 100}], "dense-tn": [{"jaxgemm": time}]}
    assert verdicts("dense-tn", sections)["time over untransposed"] == expected


def test_a_fused_suite_names_each_rows_epilogue(bench, pretend_gpu, shrink, reported):
    shrink(
        "fused", (dataclasses.replace(x, m=8, n=16, k=24) for x in BENCHMARKS["fused"].problems[:2])
    )
    assert bench("run fused --output=results.json").status == 0
    report = reported("results.json")
    assert "geomean: 1.000x (target 1.12x: missed)" in report.verdicts["fused"]
    assert "| 8x16x24, bias + gelu |" in report.results
    assert "8x16x24, gated silu" in report.chart


@pytest.fixture
def tiny_weights(shrink, pretend_gpu):
    """One problem for each format."""
    for name in GROUPS["quantized"]:
        small = (dataclasses.replace(x, m=128, n=160, k=256) for x in BENCHMARKS[name].problems)
        shrink(name, dict.fromkeys(small))


def test_every_quantized_section_is_verified_then_merged_into_the_page(
    bench, tiny_weights, tmp_path, reported
):
    outcome = bench("run quantized --output=new.json")
    assert outcome.status == 0, outcome.out
    new = json.loads((tmp_path / "new.json").read_text())["sections"]
    assert list(new) == GROUPS["quantized"]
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
    report = reported("all.json")
    assert "geomean: 1.000x (target 2.60x: missed)" in report.verdicts["int4-decode"]
    assert "at M = 128: 1.000x (target 1.30x: missed)" in report.verdicts["int4-sweep"]
    assert "worst: 1.000x (target 0.80x: met)" in report.verdicts["int4-gradient"]
    assert "worst cost: +0.0% (target +5%: met)" in report.verdicts["zero-points"]
    assert "## dense\n" in report.results
    assert "int8-decode, against 16-bit XLA" in report.chart


def test_ignored_zero_points_fail_the_run_and_get_no_cost(bench, tiny_weights, monkeypatch):
    gemm = jaxgemm.gemm

    def without_zero_points(x, w, *c, **options):
        return gemm(x, jaxgemm.QuantizedArray(w.qvalue, w.scale, block=w.block), *c, **options)

    monkeypatch.setattr(jaxgemm, "gemm", without_zero_points)
    outcome = bench("run zero-points --output=results.json")
    assert outcome.status == 1
    assert "zero points, jaxgemm: Incorrect" in outcome.out
    assert "symmetric: Incorrect" not in outcome.out
    assert "worst cost" not in outcome.out


def test_the_sweep_has_the_powers_of_two_and_their_midpoints():
    counts = [problem.m for problem in BENCHMARKS["int4-sweep"].problems]
    assert (counts[:7], counts[-3:], len(counts)) == (
        [1, 2, 3, 4, 6, 8, 12],
        [2048, 3072, 4096],
        24,
    )


def quantized_problems():
    return {x.problem for name in GROUPS["quantized"] for x in BENCHMARKS[name].contests(False)}


def test_the_narrow_weights_of_a_call_are_well_past_l2(monkeypatch):
    monkeypatch.setattr(hardware, "on_gpu", lambda: True)
    monkeypatch.setattr(hardware, "memory_bytes", lambda: 60 << 30)
    for problem in quantized_problems():
        assert workload.choose_set_count(problem) * problem.narrow.bytes >= 250 << 20, problem


def test_the_real_sizes_reach_mixed_input_kernels(native):
    mixed = {kernel.name for kernel in kernels.table() if kernel.narrow}
    for problem in quantized_problems():
        assert kernels.plan(problem, "H200").pick in mixed, problem


def test_the_gradient_is_one_product_on_the_packed_weights(for_h100):
    suite = BENCHMARKS["int4-gradient"]
    (problem,) = suite.problems
    assert problem.input_shapes[1].block == (128, 1)
    gradient = jax.jit(suite.program.product, static_argnums=0)
    traced = gradient.trace(problem, *problem.input_shapes)
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    (call,) = [line for line in text.splitlines() if "@jaxgemm_gemm" in line]
    assert "tensor<2048x14336xui8>" in call
    assert "dot_general" not in text


def test_each_kind_of_peer_reaches_the_page_and_one_that_fails_says_so(
    bench, pretend_gpu, monkeypatch, shrink, reported
):
    names = ["fp8-blocks", "8-bit", "fp8-decode", "layouts"]
    for name in names:
        shrink(name, [dataclasses.replace(BENCHMARKS[name].problems[0], m=16, n=32, k=256)])
    monkeypatch.setattr(peers, "why_no_torch", lambda: "")
    monkeypatch.setitem(sys.modules, "torch", types.ModuleType("torch"))
    outcome = bench(f"run {' '.join(names)} --output=all.json")
    assert outcome.status == 1
    assert "scaled_mm: Failed: PyTorch raised AttributeError" in outcome.out

    report = reported("all.json")
    assert "| 16x32x256 e4m3, b[N,K], scales 128/128x128 | 1000 | - | - |" in report.results
    assert "worst: 1.000x (target 0.95x: met)" in report.verdicts["8-bit"]
    assert "worst: 1.000x (target 1.70x: missed)" in report.verdicts["fp8-decode"]
    assert "worst: 1.000x (target 0.85x: met)" in report.verdicts["layouts"]


def test_the_real_sizes_reach_hoppers_kernels(native):
    suites = [BENCHMARKS[name] for name in GROUPS["precisions"]]
    for problem in (x for suite in suites if suite.worst for x in suite.problems):
        plan = kernels.plan(problem, "H200")
        assert plan.pick.startswith("sm90_") and "XLA" not in plan.reason, (problem, plan.reason)
        assert problem.is_mixed or "_bf16_" not in plan.pick, problem


def test_ragged_suites_are_verified_and_reach_the_page(
    bench, pretend_gpu, monkeypatch, tmp_path, shrink, reported
):
    for name in ("ragged-wgrad", "ragged-int4"):
        first = BENCHMARKS[name].problems[0]
        layer = dataclasses.replace(first.layer, m=12, n=128, k=128)
        shrink(name, [dataclasses.replace(first, layer=layer, groups=3)])
    monkeypatch.setitem(peers.PEERS, peers.GROUPED_MM, peers.PEERS["xla"]._replace(label="PyTorch"))
    outcome = bench("run ragged-wgrad ragged-int4 --output=results.json")
    assert outcome.status == 0, outcome.out
    sections = json.loads((tmp_path / "results.json").read_text())["sections"]
    (row,) = sections["ragged-wgrad"]["rows"]
    assert set(row["microseconds"]) == {"jaxgemm", peers.GROUPED_MM, "xla"}

    report = reported("results.json")
    assert "geomean: 1.000x (target 1.05x: missed)" in report.verdicts["ragged-wgrad"]
    assert "worst: 1.000x (target 2.20x: missed)" in report.verdicts["ragged-int4"]
    assert f"| {row['workspace_bytes']:,} | {row['kernel']} |" in report.results
    assert "ragged-wgrad, against PyTorch" in report.chart
    assert "3 x 12x128x128 bf16 by s4" in report.chart


def test_the_real_sizes_reach_grouped_kernels(native):
    for problem in problems_of("ragged"):
        assert "_grouped" in kernels.plan(problem, "H200").pick, problem


def test_convolutions_are_verified_and_reach_the_page(bench, pretend_gpu, shrink, reported):
    for name in GROUPS["conv"]:
        first = BENCHMARKS[name].problems[0]
        spans = tuple(span._replace(size=6) for span in first.spans)
        shrink(name, [dataclasses.replace(first, n=1, c=3, k=8, spans=spans)])
    outcome = bench("run conv --output=results.json")
    assert outcome.status == 0, outcome.out

    report = reported("results.json")
    assert "worst: 1.000x (target 0.85x: met)" in report.verdicts["dgrad"]
    assert "geomean: 1.000x\n" in report.verdicts["resnet50-fprop"]
    assert "| 1x6x6x3>8 7x7/2 pad 3 | 1000 | 1000 | 1.000x |" in report.results
    assert "_fprop_" in report.results.partition("## resnet50-fprop")[2]
    assert "dgrad, against XLA" in report.chart


def test_the_real_sizes_reach_convolution_kernels(native):
    assert len(BENCHMARKS["resnet50-dgrad"].problems) == 23
    for problem in problems_of("conv"):
        assert f"_{problem.conv_kind}_" in kernels.plan(problem, "H200").pick, problem


def test_each_portable_section_runs_on_its_family_and_reaches_the_page(
    bench, pretend_gpu, tmp_path, shrink, reported
):
    suites = [BENCHMARKS[name] for name in GROUPS["portable"]]
    for suite in suites:  # M stays, since that is what a target goes by
        first = dataclasses.replace(suite.problems[0], n=16, k=128)
        shrink(suite.name, [first], kernels=suite.kernels[:1])
    outcome = bench("run portable --output=all.json")
    assert outcome.status == 0, outcome.out
    sections = json.loads((tmp_path / "all.json").read_text())["sections"]
    for suite in suites:
        (row,) = sections[suite.name]["rows"]
        assert fnmatch.fnmatchcase(row["kernel"], suite.kernels[0])

    report = reported("all.json")
    assert "at M = 4096: 1.000x (target 0.50x: met)" in report.verdicts["portable-mma"]
    assert "at M = 4096: 1.000x (target 0.30x: met)" in report.verdicts["portable-wmma"]
    assert "at M = 4096: 1.000x (target 0.80x: met)" in report.verdicts["portable-simt"]
    assert "at M = 16: 1.000x (target 1.80x: missed)" in report.verdicts["portable-int4"]


def test_the_real_sizes_reach_their_kernels_as_they_lie(native):
    for suite in (BENCHMARKS[name] for name in GROUPS["portable"]):
        for problem, glob in zip(suite.problems, suite.kernels, strict=True):
            with jaxgemm.options(kernel=glob):
                (entry,) = jaxgemm.explain(
                    problem.with_jaxgemm, *problem.input_shapes, device="H100"
                )
            assert fnmatch.fnmatchcase(entry.kernel, glob) and "XLA" not in entry.reason, entry
