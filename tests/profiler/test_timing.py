"""The timer, against a simulated device and clock."""

import threading

import pytest
from jax.profiler import ProfileData

from jaxgemm._profiler.problems.gemm import GemmProblem
from jaxgemm._profiler.running import hardware, measure, workload
from jaxgemm._profiler.running.contenders import XLA_PROGRAM
from jaxgemm._timer import timing, trace
from jaxgemm._timer.compilation import compiling

DISPATCH_SECONDS = 300e-6


class Device:
    def __init__(self):
        self.now = self.busy_until = 0.0
        self.synchronous = False
        self.log, self.backlogs = [], []


class Contender:
    def __init__(self, device, seconds):
        self.device, self.seconds = device, seconds

    def launch(self):
        device = self.device
        device.log.append(self)
        device.now += DISPATCH_SECONDS
        device.backlogs.append(device.busy_until - device.now)
        device.busy_until = max(device.busy_until, device.now) + self.seconds
        if device.synchronous:
            self.wait()

    def wait(self):
        self.fence().block_until_ready()

    def fence(self):
        return Fence(self.device, self.device.busy_until)


class Throttled(Contender):
    """A quarter slower once it has run for 0.1 s without a break."""

    def launch(self):
        if self.device.log[-1:] != [self]:
            self.streak = 0.0
        self.seconds = 1e-3 if self.streak < 0.1 else 1.25e-3
        self.streak += self.seconds
        super().launch()


class Fence:
    def __init__(self, device, time):
        self.device, self.time = device, time

    def is_ready(self):
        return self.device.now >= self.time

    def block_until_ready(self):
        self.device.now = max(self.device.now, self.time)


@pytest.fixture
def device(monkeypatch):
    simulated = Device()
    monkeypatch.setattr(timing, "perf_counter", lambda: simulated.now)
    return simulated


def test_the_wall_clock_leaves_out_dispatch(device):
    contenders = {"quick": Contender(device, 1e-3), "slow": Contender(device, 3e-3)}
    seconds = timing.on_wall_clock(contenders, warmup_calls=1, timed_calls=6)
    assert seconds == pytest.approx({"quick": 1e-3, "slow": 3e-3})
    handovers = sum(a is not b for a, b in zip(device.log, device.log[1:], strict=False))
    assert handovers >= 4


def test_a_launch_that_blocks_is_never_timed_short(device):
    device.synchronous = True
    seconds = timing.on_wall_clock({"x": Contender(device, 8e-3)}, warmup_calls=1)
    assert seconds["x"] == pytest.approx(8e-3 + DISPATCH_SECONDS)


def test_a_kernel_cannot_borrow_the_power_that_its_rival_left(device):
    contenders = {"hungry": Throttled(device, 1e-3), "frugal": Contender(device, 3e-3)}
    seconds = timing.on_wall_clock(contenders)
    assert seconds == pytest.approx({"hungry": 1.25e-3, "frugal": 3e-3})
    assert 6 * 0.4 <= device.now <= 6 * 0.4 * 1.15


def test_the_queue_is_neither_empty_nor_long_during_a_turn(device):
    timing.on_wall_clock({"x": Contender(device, 5e-4)})
    assert max(device.backlogs) < 0.065
    assert sum(backlog <= 0 for backlog in device.backlogs[3:]) == 3  # each turn's first call


@pytest.mark.parametrize(("warmup_calls", "turn"), [(None, 60), (4, 34)])
def test_counts_take_the_place_of_durations(device, warmup_calls, turn):
    contender = Contender(device, 0.05)
    seconds = timing.on_wall_clock({"x": contender}, warmup_calls=warmup_calls, timed_calls=90)
    assert seconds == pytest.approx({"x": 0.05})
    assert len(device.log) == 4 + 3 * turn  # four calls size the batches


def test_a_straggler_gets_few_turns_after_the_trace(device, monkeypatch):
    monkeypatch.setattr(trace, "device_seconds", lambda calls: [call() for call in calls])
    quick, straggler = Contender(device, 1e-3), Contender(device, 0.1)
    (seconds,) = timing.in_one_trace([{"a": quick, "b": straggler}])
    assert seconds["b"] == pytest.approx(0.1, rel=0.01)
    assert device.log.count(straggler) == 5
    assert device.log[-3:] == [straggler] * 3


def test_all_problems_share_one_trace_and_each_first_round_is_dropped(device, monkeypatch):
    traces = []

    def device_seconds(calls):
        traces.append(calls)
        spans = [(call(), device.log[-1].seconds)[1] for call in calls]
        return [9.0, 9.0, *spans[2:4], 9.0, spans[5]]

    monkeypatch.setattr(trace, "device_seconds", device_seconds)
    times = [{"a": 1e-4, "b": 2e-4}, {}, {"a": 3e-4}]
    problems = [{name: Contender(device, each[name]) for name in each} for each in times]
    assert timing.in_one_trace(problems, warmup_calls=1, timed_calls=1) == times
    assert len(traces) == 1


def test_problems_are_compiled_first_then_traced_together_while_memory_lasts(monkeypatch):
    problems = [GemmProblem(8, 8, k) for k in (8, 16, 24)]
    settings = measure.Settings(set_count=2)
    room = 2 * sum(map(settings.required_bytes, problems[:2]))
    threads, traced = set(threading.enumerate()), []

    def in_one_trace(fields, **_):
        assert set(threading.enumerate()) <= threads
        traced.append(len(fields))
        return [{"xla": 2.0 * x["xla"]._workload.problem.k} for x in fields]

    monkeypatch.setattr(hardware, "on_gpu", lambda: True)
    monkeypatch.setattr(hardware, "memory_bytes", lambda: room)
    monkeypatch.setattr(timing, "in_one_trace", in_one_trace)
    contests = [measure.Contest(problem, {}, {"xla": XLA_PROGRAM}) for problem in problems]
    assert [each["xla"].seconds for each in measure.measure(contests, settings)] == [8, 16, 24]
    assert traced == [2, 1]


def test_contests_share_their_weights_and_the_programs_they_have_in_common(monkeypatch):
    seen = []

    def on_wall_clock(contenders, **_):
        seen.append((contenders["xla"]._workload.inputs, contenders["xla"]._call))
        return {"xla": 1.0}

    monkeypatch.setattr(hardware, "on_gpu", lambda: False)
    monkeypatch.setattr(timing, "on_wall_clock", on_wall_clock)
    contests = [measure.Contest(GemmProblem(m, 8, 8), {}, {"xla": XLA_PROGRAM}) for m in (2, 3, 2)]
    list(measure.measure(contests, measure.Settings(verify=False)))
    (first, first_call), (second, second_call), (_, third_call) = seen
    assert [ours[1] is theirs[1] for ours, theirs in zip(first, second, strict=True)] == [True] * 2
    assert first_call is third_call is not second_call


def profile_of(planes):
    """A real `ProfileData` from {plane: {line: [(name, start, end)]}}, in microseconds."""
    text = ""
    for plane, lines in planes.items():
        names = sorted({name for events in lines.values() for name, _, _ in events})
        text += f'planes {{ name: "{plane}" '
        for line, events in lines.items():
            text += f'lines {{ name: "{line}" '
            for name, start, end in events:
                text += f"events {{ metadata_id: {names.index(name) + 1} "
                text += f"offset_ps: {start * 10**6} duration_ps: {(end - start) * 10**6} }} "
            text += "} "
        for key, name in enumerate(names, 1):
            text += f'event_metadata {{ key: {key} value {{ id: {key} name: "{name}" }} }} '
        text += "} "
    return ProfileData.from_text_proto(text)


TWO_CALLS = {
    "/host:CPU": {"python": [("dispatch", 0, 999)]},
    "/device:GPU:0": {
        "Stream #13(Compute)": [
            ("popcnt", 0, 2),
            ("pad", 100, 110),
            ("gemm", 115, 140),
            ("popcnt", 200, 202),
            ("popcnt", 400, 402),
        ],
        "Stream #7(Memset,Compute)": [("Memset", 300, 301), ("long", 302, 350), ("x", 310, 320)],
        "CUPTI overhead": [("flush", 50, 390)],
    },
}


def test_a_span_runs_from_first_start_to_last_end_gaps_included():
    assert trace.spans_between_separators(profile_of(TWO_CALLS), 2) == pytest.approx([40e-6, 50e-6])


def test_a_trace_that_lost_a_call_is_an_error():
    with pytest.raises(trace.TraceError, match=r"2 calls .* not 3.*gemm"):
        trace.spans_between_separators(profile_of(TWO_CALLS), 3)


def test_a_real_trace_without_kernels_names_what_it_holds(without_gpu):
    with pytest.raises(trace.TraceError, match=r"no GPU kernels.*/host:CPU"):
        trace.device_seconds([lambda: None])


@pytest.mark.parametrize(
    ("size", "count"),
    [
        ((8192, 8192, 8192), 2),
        ((1024, 1024, 1024), 40),
        ((16, 4096, 4096), 16),
        ((32768, 32768, 8), 2),
    ],
)
def test_input_sets_outgrow_the_cache_but_not_the_memory(monkeypatch, size, count):
    monkeypatch.setattr(hardware, "on_gpu", lambda: True)
    monkeypatch.setattr(hardware, "memory_bytes", lambda: 60 << 30)
    assert workload.choose_set_count(GemmProblem(*size)) == count


def test_a_call_computes_every_set_into_the_same_buffers():
    arrays = workload.Workload(GemmProblem(16, 24, 32), set_count=3, seed=0)
    addresses = [result.unsafe_buffer_pointer() for result in arrays.results]
    with compiling() as compile:
        build = XLA_PROGRAM.prepare(arrays.problem, 3, compile)
    build(arrays).launch()
    assert [result.unsafe_buffer_pointer() for result in arrays.results] == addresses
    corners = [float(result[0, 0]) for result in arrays.results]
    assert corners == pytest.approx([float((a @ b)[0, 0]) for a, b in arrays.inputs], rel=0.01)
    assert len(set(corners)) == 3


def test_the_floor_is_the_larger_of_arithmetic_and_traffic():
    square, thin = GemmProblem(4096, 4096, 4096), GemmProblem(1, 4096, 4096)
    assert hardware.floor_seconds(square, "NVIDIA H200") == pytest.approx(199.2e-6, rel=1e-3)
    assert hardware.floor_seconds(thin, "NVIDIA H200") == pytest.approx(7.81e-6, rel=1e-3)
    assert hardware.floor_seconds(square, "NVIDIA H100 PCIe") is None
