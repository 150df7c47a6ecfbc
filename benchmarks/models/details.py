"""Where a step's GPU time goes, from a profiler trace."""

import functools
from collections.abc import Mapping, Sequence

from jaxgemm._profiler.running.contenders import Contender
from jaxgemm._timer import timing, trace

_STEPS = 3  # the last is shown; the others bring the card and the tracer to their working state


def time_by_kernel(contenders: Mapping[str, Contender]) -> dict[str, str]:
    """For each contender, a table of one step's kernels by name, then the same kernels in order."""
    names = [name for name in contenders for _ in range(_STEPS)]
    calls = [functools.partial(timing.blocking_call, contenders[name]) for name in names]
    last_steps = dict(zip(names, trace.device_events(calls), strict=True))
    return {name: _describe(events) for name, events in last_steps.items()}


def _describe(events: Sequence[trace.Event]) -> str:
    durations = [(event.end_ns - event.start_ns) / 1e3 for event in events]
    by_name: dict[str, list[float]] = {}
    for event, duration in zip(events, durations, strict=True):
        by_name.setdefault(event.name, []).append(duration)
    busy, span = sum(durations), trace.span_seconds(events) * 1e6
    lines = [
        f"{len(events)} kernels and copies take {busy:.1f} us, in a span of {span:.1f} us.",
        "",
        f"{'total, us':>10} {'share':>6} {'calls':>6}  kernel",
    ]
    for name, times in sorted(by_name.items(), key=lambda item: -sum(item[1])):
        lines.append(f"{sum(times):10.1f} {sum(times) / busy:6.1%} {len(times):6}  {name}")
    lines += ["", f"{'start, us':>10} {'time, us':>13}  kernel"]
    for event, duration in zip(events, durations, strict=True):
        start = (event.start_ns - events[0].start_ns) / 1e3
        lines.append(f"{start:10.1f} {duration:13.1f}  {event.name}")
    return "\n".join(lines) + "\n"
