"""Times contenders against each other: they take turns in shuffled order and the median counts.

A card at its power limit slows as it works, so without turns whoever ran first would win.
"""

import functools
import math
import random
import statistics
from collections.abc import Mapping, Sequence
from time import perf_counter

from jaxgemm._profiler import trace
from jaxgemm._profiler.contenders import Contender

# Below this a product is over before JAX has dispatched the next, so the trace times it.
WALL_CLOCK_FLOPS = 20e9

_TURN_SECONDS = 0.02
_TRACE_TURNS, _STRAGGLER_TURNS = 15, 3
_WALL_CLOCK_TURNS, _CROWDED_TURNS, _CROWD = 15, 7, 5  # a sweep of many kernels gets fewer turns
_STRAGGLER_FACTOR = 10


def on_wall_clock(
    contenders: Mapping[str, Contender],
    *,
    warmup_calls: int,
    timed_calls: int = 0,
    turn_count: int = 0,
    turn_seconds: float = _TURN_SECONDS,
) -> dict[str, float]:
    """Seconds for one call of each contender. A count of 0 is left to the method."""
    for contender in contenders.values():
        contender.fence().block_until_ready()  # compiles it
    field = _Field(contenders, warmup_calls)
    is_crowded = len(field.rivals) >= _CROWD
    turn_count = turn_count or (_CROWDED_TURNS if is_crowded else _WALL_CLOCK_TURNS)
    turn_count = min(turn_count, timed_calls or turn_count)
    turns = []
    for name in _shuffled_turns(field.rivals, 1 + turn_count):
        count = timed_calls / turn_count or turn_seconds / field.estimates[name]
        turns.append((name, _wall_clock_turn(contenders[name], math.ceil(count))))
    return field.medians(turns, timed_calls)


def in_one_trace(
    problems: Sequence[Mapping[str, Contender]], *, warmup_calls: int, timed_calls: int = 0
) -> list[dict[str, float]]:
    """The same on the GPU's clock, one problem after another, since a trace is slow to start."""
    fields = [_Field(contenders, warmup_calls) for contenders in problems]
    orders = [_shuffled_turns(x.rivals, 1 + (timed_calls or _TRACE_TURNS)) for x in fields]
    calls = [
        functools.partial(blocking_call, contenders[name])
        for contenders, order in zip(problems, orders, strict=True)
        for name in order
    ]
    spans = iter(trace.device_seconds(calls) if calls else [])
    return [
        field.medians([(name, next(spans)) for name in order], timed_calls)
        for field, order in zip(fields, orders, strict=True)
    ]


class _Field:
    """One problem's contenders, warmed up and divided into rivals and stragglers."""

    def __init__(self, contenders: Mapping[str, Contender], warmup_calls: int) -> None:
        self._contenders = contenders
        self.estimates = {name: _warm_up(each, warmup_calls) for name, each in contenders.items()}
        # One such as the reference kernel would take most of the run, and let the card cool
        # between the others' turns.
        limit = max(_TURN_SECONDS / 2, _STRAGGLER_FACTOR * min(self.estimates.values(), default=0))
        self._stragglers = [name for name in contenders if self.estimates[name] > limit]
        self.rivals = [name for name in contenders if name not in self._stragglers]

    def medians(self, turns: list[tuple[str, float]], timed_calls: int) -> dict[str, float]:
        """Takes the rivals' turns, and gives the stragglers theirs."""
        samples: dict[str, list[float]] = {name: [] for name in self._contenders}
        # The first round only brings the card's clocks, and the tracer, to their working state.
        for name, seconds in turns[len(self.rivals) :]:
            samples[name].append(seconds)
        for name in _shuffled_turns(self._stragglers, timed_calls or _STRAGGLER_TURNS):
            samples[name].append(blocking_call(self._contenders[name]))
        return {name: statistics.median(seconds) for name, seconds in samples.items()}


def _shuffled_turns(names: list[str], rounds: int) -> list[str]:
    return [name for _ in range(rounds) for name in random.sample(names, len(names))]


def _warm_up(contender: Contender, calls: int) -> float:
    """Returns a rough time for one call."""
    seconds = [blocking_call(contender) for _ in range(max(calls, 1))]
    # The first call also records a CUDA graph, so it may be far slower than the rest.
    return min(*seconds, blocking_call(contender))


def blocking_call(contender: Contender) -> float:
    start = perf_counter()
    contender.launch()
    contender.wait()
    return perf_counter() - start


def _wall_clock_turn(contender: Contender, calls: int) -> float:
    """The clock starts when an untimed call ends, with the next one already queued behind it.

    So the device is busy throughout, and the time that a framework takes to start is left out.
    """
    start = perf_counter()
    contender.launch()
    lead_in = contender.fence()
    contender.launch()
    if lead_in.is_ready():  # It ended at some unknown time, so it has to be timed with the rest.
        timed_calls = calls + 1
    else:
        lead_in.block_until_ready()
        start, timed_calls = perf_counter(), calls
    for _ in range(calls - 1):
        contender.launch()
    contender.wait()
    return (perf_counter() - start) / timed_calls
