"""The benchmark of `quantize`, on small arrays and a made-up clock."""

import pytest

from benchmarks import quantize_study
from jaxgemm._profiler.running import trace


def test_a_row_names_what_ran_and_counts_bytes_read_and_written(on_kernels, monkeypatch):
    monkeypatch.setattr(trace, "device_seconds", lambda calls: [4e-5] * len(calls))
    cases = [quantize_study.Case(block, (32, 256)) for block in ((1, 128), (None, 1))]
    runs, columns = quantize_study.measure(0, cases)
    assert (runs["kernel"], columns["kernel"]) == ("jaxgemm_quantize", "xla")
    assert not runs["errors"] and not columns["errors"]
    assert quantize_study.share_of_copy(runs, "jaxgemm") == pytest.approx((3 + 4 / 128) / 4)
