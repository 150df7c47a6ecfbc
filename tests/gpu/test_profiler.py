import csv

import pytest

from jaxgemm._cli import main
from jaxgemm._profiler import trace
from jaxgemm._profiler.contenders import jaxgemm_contender
from jaxgemm._profiler.gemm_problem import GemmProblem
from jaxgemm._profiler.workload import Workload

pytestmark = pytest.mark.gpu


def profile(tmp_path, flags):
    path = tmp_path / "report.csv"
    quick = ["--profiling-iterations=1", "--warmup-iterations=0", "--compare-xla=false"]
    status = main(["profile", f"--output={path}", *quick, *flags.split()])
    with open(path, newline="") as file:
        return status, list(csv.DictReader(file))


def test_a_sweep_verifies_and_times_every_kernel(tmp_path, native):
    status, rows = profile(tmp_path, "--kernels=* --m=520 --n=776 --k=328")
    assert [row for row in rows if row["Disposition"] != "Passed"] == []
    assert {row["Operation"] for row in rows} == {kernel.name for kernel in native.kernels()}
    assert all(row["Runtime"] for row in rows)
    assert status == 0


@pytest.mark.parametrize(
    "types",
    [
        "--A=f16:column --B=s8:row --C=f32:column --beta=2",
        "--A=s4 --B=bf16",
        "--A=s8 --B=s8:column",
        "--A=e4m3 --B=e4m3:column",
        "--A=tf32",
        "--A=f32",
    ],
)
def test_the_bounds_hold_for_the_tensor_cores_other_types(tmp_path, types):
    _, (row,) = profile(tmp_path, f"--m=256 --n=256 --k=4096 {types}")
    assert row["Disposition"] == "Passed", row["Reason"]


def test_a_timed_call_launches_one_kernel_a_set_and_nothing_else(monkeypatch):
    def kernel_names(profile, call_count):
        plane = profile.find_plane_with_name("/device:GPU:0")
        lines = [line for line in plane.lines if line.name.startswith("Stream #")]
        events = sorted((e.start_ns, e.name) for line in lines for e in line.events)
        return [name for _, name in events]

    contender = jaxgemm_contender(Workload(GemmProblem(520, 776, 328), set_count=8, seed=0))

    def call():
        contender.launch()
        contender.wait()

    call()
    call()
    monkeypatch.setattr(trace, "spans_between_separators", kernel_names)
    opening, *products, closing = trace.device_seconds([call])
    assert opening == closing
    assert products == [products[0]] * 8
    assert products[0] != closing
