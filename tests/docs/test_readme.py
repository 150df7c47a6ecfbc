"""The README's code and its first-run example work as written."""

import runpy

import jax
import jax.numpy as jnp
import pytest
from support import assert_as_accurate_as_xla, manual

import jaxgemm

FIRST_RUN = str(manual.ROOT / "examples" / "first_run.py")


def test_the_usage_snippet(native, capsys):
    names = manual.run(manual.snippets("README.md"))
    assert_as_accurate_as_xla(names["y"], names["x"], names["w"])
    assert names["dw"].shape == names["w"].shape
    assert "sm90_" in capsys.readouterr().out


def test_the_first_run_reports_a_verified_product(capsys):
    runpy.run_path(FIRST_RUN, run_name="__main__")
    report = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert list(report) == ["device", "product", "kernel", "verified", "speed"]
    assert ("no GPU" in report["device"]) == (jax.default_backend() == "cpu")


def test_the_first_run_fails_on_a_wrong_product(monkeypatch):
    monkeypatch.setattr(jaxgemm, "gemm", lambda a, b: jnp.matmul(a, b).at[3, 5].add(8))
    with pytest.raises(SystemExit, match="The product is wrong"):
        runpy.run_path(FIRST_RUN, run_name="__main__")
