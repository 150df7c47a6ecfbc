"""A program's optimized HLO, and where its GPU time goes."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import click

from benchmarks.harness.compiler import Heat
from jaxgemm._profiler.running.measure import first_line
from jaxgemm._timer import trace
from jaxgemm._timer.programs import Timing


def write(folder: Path | None, heat: Heat, timings: Mapping[str, Timing]) -> None:
    if folder is None:
        return
    try:
        for name, each in heat.contestants.items():
            (folder / f"{heat.name}.{name}.hlo").write_text(each.program.as_text() or "")
            if name in timings and timings[name].events:
                text = "".join(f"{line}\n" for line in _lines(timings[name]))
                (folder / f"{heat.name}.{name}.kernels.txt").write_text(text)
    except Exception as error:  # the measurement stands without them
        click.echo(f"  The details of {heat.name} are incomplete: {first_line(error)}")


def _lines(timing: Timing) -> Iterator[str]:
    """A table of one call's kernels by name, then the same kernels in order."""
    events, kernels = timing.events, timing.kernels
    busy, span = sum(kernel.seconds for kernel in kernels), trace.span_seconds(events)
    yield (
        f"{len(events)} kernels and copies take {busy * 1e6:.1f} us, in a span of "
        f"{span * 1e6:.1f} us. A call takes {timing.call_seconds * 1e6:.1f} us."
    )
    yield from ["", f"{'total, us':>10} {'share':>6} {'calls':>6}  kernel"]
    for name, seconds, launches in kernels:
        yield f"{seconds * 1e6:10.1f} {seconds / busy:6.1%} {launches:6}  {name}"
    yield from ["", f"{'start, us':>10} {'time, us':>13}  kernel"]
    for start, end, name in events:
        yield f"{(start - events[0].start_ns) / 1e3:10.1f} {(end - start) / 1e3:13.1f}  {name}"
