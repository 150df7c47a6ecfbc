"""What a release wrote still opens. Each folder here is one release's, and is never rewritten."""

import csv
import shutil
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from released import writing
from support import assert_exact

import jaxgemm
from jaxgemm._cli import main

pytestmark = pytest.mark.parametrize("folder", [Path(__file__).parent / "0.1.0"], ids=["0.1.0"])


def test_quantized_arrays_keep_their_values(folder, on_kernels):
    here = jax.numpy.zeros(()).sharding
    template = {name: q.shard(here) for name, q in jax.eval_shape(writing.arrays).items()}
    with ocp.StandardCheckpointer() as checkpointer:
        restored = checkpointer.restore(folder / "orbax", template)
    with np.load(folder / "values.npz") as values:
        assert restored.keys() == set(values)
        decode = jax.jit(
            lambda tree: {x: q.astype("float32").dequantize() for x, q in tree.items()}
        )
        for name, decoded in decode(restored).items():
            assert_exact(decoded, values[name])
        # The kernels read the packed bytes by their own code.
        rounded = values["uint4"].astype("bfloat16")
        assert_exact(jaxgemm.gemm(np.eye(32, dtype="bfloat16"), restored["uint4"]), rounded)


def read(report):
    with report.open(newline="") as file:
        return list(csv.DictReader(file))


def test_a_report_takes_more_rows_under_its_columns(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = Path(shutil.copy(folder / "report.csv", tmp_path))
    assert main(f"{writing.PROFILE} {writing.RUNS[1]}".split()) == 0

    before, (*old, new) = read(folder / "report.csv"), read(report)
    assert [{name: row[name] for name in before[0]} for row in old] == before
    columns = list(before[-1])
    of_the_problem = [*columns[columns.index("Disposition") : columns.index("Runtime")], "run"]
    assert [new[name] for name in of_the_problem] == [before[-1][name] for name in of_the_problem]
    assert all(new[name] for name in columns if before[-1][name] and name != "Reason")
