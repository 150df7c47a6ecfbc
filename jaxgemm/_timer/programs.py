"""Times whole programs on the wall clock, and looks into their calls with a trace."""

import functools
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jaxgemm._timer import timing, trace

# A GPU that works for less of a call's time waits for the host. One traced call runs at higher
# clocks than sustained ones, but not by so much.
_BUSY_SHARE = 0.8
_SHORT_SECONDS = 200e-6  # on the GPU. A longer program that waits for the host is its own cause.
_LONG_SECONDS = 2e-3  # on the wall clock. Such a call is traced only to name its kernels.


class Kernel(NamedTuple):
    name: str
    seconds: float  # of all its launches in one call
    launches: int


@dataclass(frozen=True)
class Timing:
    call_seconds: float  # on the wall clock, with calls back to back
    span_seconds: float | None = None  # from a call's first kernel to the end of its last
    events: tuple[trace.Event, ...] = ()  # of one call

    @property
    def waits_for_host(self) -> bool:
        return self.span_seconds is not None and self.span_seconds < _BUSY_SHARE * self.call_seconds

    @property
    def kernels(self) -> list[Kernel]:
        """By their time, longest first."""
        times: dict[str, list[float]] = {}
        for event in self.events:
            times.setdefault(event.name, []).append((event.end_ns - event.start_ns) * 1e-9)
        found = (Kernel(name, sum(each), len(each)) for name, each in times.items())
        return sorted(found, key=lambda kernel: -kernel.seconds)


@dataclass(frozen=True)
class Timings:
    each: Mapping[str, Timing]
    why_untraced: str = ""  # on a GPU

    @property
    def by_trace(self) -> bool:
        """Whether all are so short that the wall clock shows only Python's dispatch."""
        return all(
            x.waits_for_host and (x.span_seconds or 0) < _SHORT_SECONDS for x in self.each.values()
        )

    def seconds(self, name: str) -> float:
        """The time that counts."""
        own = self.each[name]
        return own.span_seconds if self.by_trace and own.span_seconds else own.call_seconds


def time_programs(programs: Mapping[str, timing.Timed], on_gpu: bool) -> Timings:
    calls = timing.on_wall_clock(programs, timed_seconds=timing.turn_seconds(on_gpu))
    untraced = {name: Timing(seconds) for name, seconds in calls.items()}
    if not on_gpu:
        return Timings(untraced)
    try:
        traced = _traced(programs, 1 if min(calls.values()) > _LONG_SECONDS else timing.TRACE_TURNS)
    except RuntimeError as error:  # no CUPTI, another profiler, or a call without a kernel
        for program in programs.values():
            program.wait()  # a fault of the program itself is raised again here
        return Timings(untraced, str(error).partition(". ")[0])
    return Timings(
        {
            name: Timing(calls[name], statistics.median(map(trace.span_seconds, x)), tuple(x[-1]))
            for name, x in traced.items()
        }
    )


def _traced(
    programs: Mapping[str, timing.Timed], rounds: int
) -> dict[str, list[Sequence[trace.Event]]]:
    """The kernels of each call. A round before them brings the tracer to its working state."""
    turns = timing.shuffled_turns(list(programs), 1 + rounds)
    calls = trace.device_events(
        [functools.partial(timing.blocking_call, programs[x]) for x in turns]
    )
    counted = list(zip(turns, calls, strict=True))[len(programs) :]
    return {name: [events for own, events in counted if own == name] for name in programs}
