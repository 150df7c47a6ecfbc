import json
import math

import jax
import numpy as np
import pytest

from benchmarks.catalog import BENCHMARKS
from benchmarks.harness.timer import Timer
from benchmarks.studies import einsums
from benchmarks.studies.einsums import EinsumJob, program_of


def test_the_seeds_cover_every_count_of_axes_and_role_in_both_types():
    jobs = [EinsumJob.drawn(seed) for seed in BENCHMARKS["einsums"].seeds]
    assert len({(x.spec, *x.sizes.values()) for x in jobs}) == 300
    assert jobs[7] == EinsumJob.drawn(7)
    kinds = {(len(x.sizes), x.dtype) for x in jobs}
    assert kinds == {(count, dtype) for count in (2, 3, 4, 5) for dtype in ("f32", "bf16")}
    letters = [tuple(map(set, x.einsum.letters)) for x in jobs]
    assert any(a & b & result for a, b, result in letters)  # a batch
    assert any(not (a & b) - result for a, b, result in letters)  # an outer product
    assert any(len((a & b) - result) > 1 for a, b, result in letters)
    assert max(math.prod(shape) for x in jobs for shape in x.einsum.shapes) <= 2**26
    assert min(x.flops for x in jobs) < 2**20 and max(x.flops for x in jobs) > 2**35
    assert "none" not in {name for x in jobs for name in (x.before_a, x.after)}


def test_a_row_rebuilds_its_program():
    job = EinsumJob(0, "ab,cb->ca", {"a": 2, "b": 3, "c": 4}, "f32", "tanh", "scale", "relu")
    fn, shapes = program_of(json.loads(json.dumps(job.facts())))
    a, b = (np.random.default_rng(0).standard_normal(x.shape, x.dtype) for x in shapes)
    with jax.default_matmul_precision("highest"):
        got = jax.jit(fn)(a, b)
    np.testing.assert_allclose(got, np.maximum(1.5 * b @ np.tanh(a).T, 0), atol=1e-5)


def test_every_variant_is_timed_and_a_fault_costs_only_its_row(
    bench, pretend_gpu, launched, reported, monkeypatch, tmp_path
):
    def faulty(self, tickets, rows=Timer.rows):
        if any(ticket.job.seed == 2 for ticket in tickets):
            raise RuntimeError("illegal address")
        return rows(self, tickets)

    monkeypatch.setattr(Timer, "rows", faulty)
    monkeypatch.setattr(einsums, "_MOST_SETS", 2)
    flags = "--einsum-count=2 --einsum-seed=1"
    command = f"run einsums {flags} --small --take-all --processes=0 --output=results.json"
    assert bench(command).status == 1
    good, bad = json.loads((tmp_path / "results.json").read_text())["sections"]["einsums"]["rows"]
    variants = "xla", "jaxgemm", "taken", "direct"
    assert (good["microseconds"], good["errors"]) == (dict.fromkeys(variants, 500), {})
    assert good["predicted"]["taken"]["taken"] == 1 and launched.names_match("sm*")
    assert "illegal address" in bad["errors"]["running"] and bad["spec"]
    report = reported("results.json")
    assert "geomean: 1.000x (target 1.10x: not judged)" in report.verdicts["einsums"]
    assert f"`{good['spec']}` bf16" in report.results and flags in report.results


@pytest.mark.parametrize(
    ("plain", "ours", "verdict"),
    [(2, 2.9, "met"), (2, 3.1, "missed"), (100, 102.9, "met"), (100, 103.1, "missed")],
)
def test_each_may_take_3_percent_or_a_microsecond_longer(verdicts, plain, ours, verdict):
    rows = [{"xla": plain, "jaxgemm": ours, "direct": plain}, {"xla": 7, "jaxgemm": 3, "direct": 9}]
    found = verdicts("einsums", {"einsums": rows})
    assert found["slowed by over 3% and 1 us"][1] == verdict
    assert found["geomean"][1] == "met"
    assert found["worst direct call"] == ("0.778x", "missed")
