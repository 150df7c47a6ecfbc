"""Which clock counts, and what is printed of it, against a simulated GPU."""

import types

import pytest

from jaxgemm._compare.difference import Difference
from jaxgemm._compare.report import Findings, comparison_of
from jaxgemm._timer import timing, trace
from jaxgemm._timer.programs import time_programs

GPU = types.SimpleNamespace(platform="gpu", device_kind="H100")
OURS = "void jaxgemm::(anonymous namespace)::sm90_wgmma<(jaxgemm::Type)1, 128>(jaxgemm::Params)"


class Program:
    """Its times are in microseconds: a call's, and each kernel's."""

    def __init__(self, call, *kernels):
        self.call, self.events, now = call * 1e-6, [], 0
        for name, time in kernels:
            self.events.append(trace.Event(now, now := now + time * 1e3, name))

    def wait(self):
        pass


@pytest.fixture
def compared(monkeypatch):
    monkeypatch.setattr(timing, "on_wall_clock", lambda x, **_: {k: x[k].call for k in x})
    monkeypatch.setattr(timing, "blocking_call", lambda program: program.events)
    monkeypatch.setattr(trace, "device_events", lambda calls: [call() for call in calls])

    def compare(**programs):
        peaks = {"plain": 3 << 30, "accelerated": 20 << 20}
        timings = time_programs(programs, on_gpu=True)
        return comparison_of(Findings([GPU], timings, peaks, Difference(0.00213)))

    return compare


def test_a_long_program_is_timed_on_the_wall_clock_and_its_longest_kernels_are_listed(compared):
    small = [(f"fusion_{i}", 100 - 10 * i) for i in range(6)]
    found = compared(
        plain=Program(3000, *small, ("gemm", 1000), ("gemm", 1050)),
        accelerated=Program(2000, (OURS, 1900)),
    )
    assert str(found).splitlines() == [
        "On H100: speedup 1.50x, difference 0.0021",
        "",
        "                  time  peak memory",
        "plain          3.00 ms     3.00 GiB",
        "accelerated    2.00 ms     20.0 MiB",
        "",
        "     time  share  launches  kernel, plain",
        "  2.05 ms    82%         2  gemm",
        " 100.0 us     4%         1  fusion_0",
        "  90.0 us     4%         1  fusion_1",
        "  80.0 us     3%         1  fusion_2",
        "  70.0 us     3%         1  fusion_3",
        " 110.0 us     4%         2  2 more",
        "",
        "     time  share  launches  kernel, accelerated",
        "  1.90 ms   100%         1  jaxgemm::sm90_wgmma<1, 128>",
    ]


def test_a_short_program_is_timed_on_the_gpus_clock_and_says_so(compared):
    found = compared(plain=Program(60, ("gemm", 12)), accelerated=Program(61, (OURS, 4)))
    assert found.speedup == pytest.approx(3)
    (note,) = found.notes
    assert "60.0 us plain, 61.0 us accelerated" in note and "GPU's clock" in note


@pytest.mark.parametrize(("plain", "ours"), [(90, 20), (500, 400)], ids=["one side", "both, long"])
def test_waiting_for_the_host_counts_and_is_named(compared, plain, ours):
    calls = 100 if plain < 100 else 1000
    found = compared(
        plain=Program(calls, ("gemm", plain)), accelerated=Program(2 * calls, (OURS, ours))
    )
    assert found.speedup == pytest.approx(0.5)
    assert (
        f"accelerated time is bound by the host's dispatch: the GPU works for {ours}"
        in (found.notes[-1])
    )


def test_without_a_trace_the_times_stand_with_a_warning(compared, monkeypatch):
    def refuse(calls):
        raise trace.TraceError("the trace holds no GPU kernels. Much more")

    monkeypatch.setattr(trace, "device_events", refuse)
    found = compared(plain=Program(60), accelerated=Program(30))
    assert found.speedup == pytest.approx(2)
    assert "no GPU kernels." in found.notes[0] and "include Python's dispatch" in found.notes[1]
