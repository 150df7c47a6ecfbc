"""Times calls on the GPU's own clock, from one `jax.profiler` trace.

It imports nothing of jaxgemm, so that tools.versus can time other builds with it.
"""

import contextlib
import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

# Its kernel runs between calls, so that the trace can be cut up without comparing the host's clock
# with the GPU's. No product counts bits, so no other kernel has its name.
_separator = jax.jit(jax.lax.population_count)


class TraceError(RuntimeError):
    pass


class Event(NamedTuple):
    """A kernel, a copy or a memset."""

    start_ns: float
    end_ns: float
    name: str


def device_seconds(calls: Sequence[Callable[[], object]]) -> list[float]:
    """For each blocking call, the span from its first kernel's start to its last kernel's end."""
    return spans_between_separators(_profile(calls), len(calls))


def device_events(calls: Sequence[Callable[[], object]]) -> list[list[Event]]:
    """What each blocking call ran, in order."""
    return _events_between_separators(_profile(calls), len(calls))


def span_seconds(events: Sequence[Event]) -> float:
    return (max(event.end_ns for event in events) - events[0].start_ns) * 1e-9


def _profile(calls: Sequence[Callable[[], object]]) -> Any:
    with recording() as record:
        for call in calls:
            record.add(call)
    return record.profile


class Record:
    profile: Any = None  # a `ProfileData`, once the recording has ended

    def __init__(self) -> None:
        self._operand = jax.device_put(np.ones(1, np.uint32))
        self.separate()

    def separate(self) -> None:
        _separator(self._operand).block_until_ready()

    def add(self, blocking_call: Callable[[], object]) -> None:
        blocking_call()
        self.separate()


@contextlib.contextmanager
def recording() -> Iterator[Record]:
    record = Record()
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    options.host_tracer_level = 1
    options.enable_hlo_proto = False
    with tempfile.TemporaryDirectory(prefix="jaxgemm-trace-") as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            record.separate()
            yield record
        (path,) = Path(folder).rglob("*.xplane.pb")
        record.profile = jax.profiler.ProfileData.from_file(str(path))


def spans_between_separators(profile: Any, call_count: int) -> list[float]:
    return [span_seconds(call) for call in _events_between_separators(profile, call_count)]


def _events_between_separators(profile: Any, call_count: int) -> list[list[Event]]:
    """Cuts a `ProfileData` at each kernel named like its last one."""
    events = sorted(
        Event(event.start_ns, event.end_ns, event.name)
        for plane in profile.planes
        if plane.name.startswith("/device:GPU:")
        for line in plane.lines
        if line.name.startswith("Stream #")
        for event in line.events
    )
    if not events:
        seen = {plane.name: [line.name for line in plane.lines] for plane in profile.planes}
        raise TraceError(
            "the trace holds no GPU kernels. Timing needs CUPTI (installed by jax[cuda13]), and no "
            f"other profiler or sanitizer attached. Planes and lines seen: {seen}"
        )
    separator = events[-1].name
    calls = [
        list(group)
        for is_separator, group in itertools.groupby(events, lambda event: event.name == separator)
        if not is_separator
    ]
    if len(calls) != call_count:
        raise TraceError(
            f"the trace holds {len(calls)} calls between runs of {separator!r}, not {call_count}. "
            f"Kernels seen: {sorted({name[:60] for _, _, name in events})}"
        )
    return calls
