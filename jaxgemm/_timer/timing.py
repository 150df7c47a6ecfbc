"""Times contenders against each other: they take turns in shuffled order and the median counts.

A card at its power limit slows as it works, so without turns whoever ran first would win.
"""

import functools
import math
import random
import statistics
from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Protocol

from jaxgemm._timer import trace

# Below this a product is over before JAX has dispatched the next, so the trace times it.
WALL_CLOCK_FLOPS = 20e9

# A turn on the wall clock runs this long uncounted, and as long again timed. In a shorter one a
# kernel would borrow the power that its rivals left unspent.
SUSTAINED_SECONDS = 0.2
WALL_CLOCK_TURNS = 3
TRACE_TURNS = 15

_CPU_TURN_SECONDS = 0.02  # there is no card to bring to its power limit
_BATCH_SECONDS = 0.02  # the device's queue holds one to two batches of calls
_CALIBRATION_SECONDS = 0.01
_STRAGGLER_TURNS, _STRAGGLER_FACTOR, _STRAGGLER_SECONDS = 3, 10, 0.01


class Fence(Protocol):
    def is_ready(self) -> bool: ...

    def block_until_ready(self) -> object: ...


class Timed(Protocol):
    def launch(self) -> None:
        """Enqueues one call."""

    def wait(self) -> None:
        """Returns when every call has finished. Adds no work of its own to the device."""

    def fence(self) -> Fence:
        """Ready once the calls enqueued so far have finished, whatever is enqueued later."""


def turn_seconds(on_gpu: bool) -> float:
    return SUSTAINED_SECONDS if on_gpu else _CPU_TURN_SECONDS


def on_wall_clock(
    contenders: Mapping[str, Timed],
    *,
    warmup_calls: int | None = None,
    timed_calls: int = 0,
    timed_seconds: float = SUSTAINED_SECONDS,
    turns: int = WALL_CLOCK_TURNS,
) -> dict[str, float]:
    """Seconds for one call of each contender, under sustained load.

    A turn is timed for `timed_seconds`, unless the turns share out `timed_calls`. Before that it
    makes `warmup_calls`, or by default as many calls as it times.
    """
    samples = {name: [_calibrate(contender)] for name, contender in contenders.items()}
    turn_count = min(turns, timed_calls or turns)
    for name in shuffled_turns(list(contenders), turn_count):
        estimate = samples[name][-1]
        timed = math.ceil(timed_calls / turn_count or timed_seconds / estimate)
        uncounted = timed if warmup_calls is None else warmup_calls
        batch = math.ceil(_BATCH_SECONDS / estimate)
        samples[name].append(_wall_clock_turn(contenders[name], uncounted, timed, batch))
    return {name: statistics.median(seconds[1:]) for name, seconds in samples.items()}


def _calibrate(contender: Timed) -> float:
    """A time for one call that is near enough to size a turn, since it leaves out dispatch."""
    contender.fence().block_until_ready()  # compiles it
    calls = math.ceil(_CALIBRATION_SECONDS / _warm_up(contender, 1))
    return _wall_clock_turn(contender, 1, calls, calls)


def _wall_clock_turn(contender: Timed, uncounted: int, timed: int, batch: int) -> float:
    """The clock starts when the last uncounted call ends, with the next one queued behind it.

    So the device is busy throughout, and the time that a framework takes to start is left out.
    """
    _enqueue(contender, uncounted, batch)
    lead_in = contender.fence()
    contender.launch()
    if lead_in.is_ready():  # It ended at some unknown time, so start from an idle device instead.
        contender.wait()
        queued = 0
    else:
        lead_in.block_until_ready()
        queued = 1
    start = perf_counter()
    _enqueue(contender, timed - queued, batch)
    contender.wait()
    return (perf_counter() - start) / timed


def _enqueue(contender: Timed, calls: int, batch: int) -> None:
    """Waits for each batch only once the next is queued, so the queue is neither empty nor long."""
    earlier = None
    for count in range(1, calls + 1):
        contender.launch()
        if count % batch == 0 and count < calls:
            latest = contender.fence()
            if earlier is not None:
                earlier.block_until_ready()
            earlier = latest


def in_one_trace(
    problems: Sequence[Mapping[str, Timed]], *, warmup_calls: int = 1, timed_calls: int = 0
) -> list[dict[str, float]]:
    """The same on the GPU's clock, one problem after another, since a trace is slow to start."""
    fields = [_Field(contenders, warmup_calls) for contenders in problems]
    orders = [shuffled_turns(x.rivals, 1 + (timed_calls or TRACE_TURNS)) for x in fields]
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
    """One traced problem's contenders, warmed up and divided into rivals and stragglers."""

    def __init__(self, contenders: Mapping[str, Timed], warmup_calls: int) -> None:
        self._contenders = contenders
        estimates = {name: _warm_up(each, warmup_calls) for name, each in contenders.items()}
        # One such as the reference kernel would take most of the run, and let the card cool
        # between the others' turns.
        limit = max(_STRAGGLER_SECONDS, _STRAGGLER_FACTOR * min(estimates.values(), default=0))
        self._stragglers = [name for name in contenders if estimates[name] > limit]
        self.rivals = [name for name in contenders if name not in self._stragglers]

    def medians(self, turns: list[tuple[str, float]], timed_calls: int) -> dict[str, float]:
        """Takes the rivals' turns, and gives the stragglers theirs."""
        samples: dict[str, list[float]] = {name: [] for name in self._contenders}
        # The first round only brings the card's clocks, and the tracer, to their working state.
        for name, seconds in turns[len(self.rivals) :]:
            samples[name].append(seconds)
        for name in shuffled_turns(self._stragglers, timed_calls or _STRAGGLER_TURNS):
            samples[name].append(blocking_call(self._contenders[name]))
        return {name: statistics.median(seconds) for name, seconds in samples.items()}


def shuffled_turns(names: list[str], rounds: int) -> list[str]:
    return [name for _ in range(rounds) for name in random.sample(names, len(names))]


def _warm_up(contender: Timed, calls: int) -> float:
    """Returns a rough time for one call."""
    seconds = [blocking_call(contender) for _ in range(max(calls, 1))]
    # The first call also records a CUDA graph, so it may be far slower than the rest.
    return min(*seconds, blocking_call(contender))


def blocking_call(contender: Timed) -> float:
    start = perf_counter()
    contender.launch()
    contender.wait()
    return perf_counter() - start


def is_sustained(flops: float) -> bool:
    """Whether a GPU's product of this size is timed on the wall clock, and not by the trace."""
    return flops >= WALL_CLOCK_FLOPS
