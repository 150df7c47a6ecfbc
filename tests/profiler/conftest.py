import csv
import dataclasses
import fnmatch

import jax
import pytest

from jaxgemm._base.options import cpu_test_handlers
from jaxgemm._cli import main
from jaxgemm._profiler.running import hardware, workload
from jaxgemm._timer import timing


@dataclasses.dataclass
class Outcome:
    status: int
    out: str
    err: str

    def is_one_line_error(self, *parts):
        lines = self.err.splitlines()
        return self.status != 0 and len(lines) == 1 and all(part in lines[0] for part in parts)


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command line in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(line, entry=main):
        status = entry(line.split() if isinstance(line, str) else line)
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def read_csv(tmp_path):
    def read(name="report.csv"):
        with open(tmp_path / name, newline="") as file:
            return list(csv.DictReader(file))

    return read


@pytest.fixture
def verified_row(cli, read_csv, handlers):
    """A command line's one row of ours, which must pass on a kernel that `glob` matches."""

    def run(line, glob):
        outcome = cli(line)
        assert outcome.status == 0, outcome.out
        # A kernel that is forced on a product which XLA would take has XLA's row beside it.
        (row,) = [row for row in read_csv() if row["Operation"] != "xla"]
        assert fnmatch.fnmatchcase(row["Operation"], glob)
        assert row["Disposition"] == "Passed" and row["XlaRuntime"] and row["PlannerEstimate"]
        return row

    return run


@pytest.fixture
def without_gpu():
    if jax.default_backend() != "cpu":
        pytest.skip("describes a machine without a GPU")


@pytest.fixture
def handlers(native):
    """Products reach the FFI handler and its planner, on a CPU too."""
    with cpu_test_handlers():
        yield


@pytest.fixture
def pretend_gpu(monkeypatch, handlers):
    """Whatever device there is, with a timer that gives everyone 1 ms."""
    monkeypatch.setattr(hardware, "on_gpu", lambda: True)
    monkeypatch.setattr(workload, "choose_set_count", lambda problem: 1)
    monkeypatch.setattr(
        timing, "in_one_trace", lambda fields, **_: [dict.fromkeys(x, 1e-3) for x in fields]
    )
