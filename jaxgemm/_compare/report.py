"""What `compare` returns, and how it prints."""

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jaxgemm._compare.difference import Difference
from jaxgemm._timer.programs import Kernel, Timings

PLAIN, ACCELERATED = "plain", "accelerated"
_WIDTH = 100
_KERNELS_SHOWN = 5
# In a C++ kernel's name: its return type, its parameters, and the casts of its template's.
_CLUTTER = re.compile(r"^void |\([^()]*\)(::)?")
_MOST_DISPATCH_SECONDS = 500e-6  # for a call from Python, on a slow host


@dataclass(frozen=True)
class Measured:
    """One side."""

    seconds: float  # for one call
    peak_bytes: int  # on one device
    kernels: tuple[Kernel, ...]  # of one call, the longest first. Only a GPU has them.


@dataclass(frozen=True, repr=False)
class Comparison:
    """A function under plain `jit` and under `accelerate`. It prints as a report.

    Attributes:
      plain, accelerated: each has `.seconds`, `.peak_bytes` and `.kernels`.
      difference: of the result that differs most, relative and by norm.
      identical: whether both lower to the same StableHLO, which is then timed only once.
      device: what they ran on.
      notes: what else a reader of these figures must know.
    """

    plain: Measured
    accelerated: Measured
    difference: float
    identical: bool
    device: str
    notes: tuple[str, ...]

    @property
    def speedup(self) -> float:
        """The plain time over the accelerated one: above 1, `accelerate` is faster."""
        return self.plain.seconds / self.accelerated.seconds

    def __repr__(self) -> str:
        sides = {PLAIN: self.plain, ACCELERATED: self.accelerated}
        table = [f"{'':11}  {'time':>9}  {'peak memory':>11}"]
        for name, side in sides.items():
            table.append(f"{name:11}  {_duration(side.seconds):>9}  {_size(side.peak_bytes):>11}")
        listed = {"both sides": self.plain} if self.identical else sides
        parts = [
            f"On {self.device}: speedup {self.speedup:.2f}x, difference {self.difference:.2g}",
            "\n".join(table),
            *("\n".join(_kernel_lines(name, x.kernels)) for name, x in listed.items() if x.kernels),
            "\n".join(textwrap.fill(note, _WIDTH, subsequent_indent="  ") for note in self.notes),
        ]
        return "\n\n".join(filter(None, parts))


@dataclass(frozen=True)
class Findings:
    """An accelerated side that is the same program as the plain one has no figures of its own."""

    devices: Sequence[Any]
    timings: Timings
    peak_bytes: Mapping[str, int]
    difference: Difference
    has_results: bool = True
    dequantizes: bool = False
    plain_calls_kernels: bool = False

    @property
    def identical(self) -> bool:
        return ACCELERATED not in self.peak_bytes


def comparison_of(found: Findings) -> Comparison:
    def measured(name: str) -> Measured:
        kernels = tuple(found.timings.each[name].kernels)
        return Measured(found.timings.seconds(name), found.peak_bytes[name], kernels)

    first, count = found.devices[0], len(found.devices)
    kind = "CPU" if first.platform == "cpu" else first.device_kind
    return Comparison(
        measured(PLAIN),
        measured(PLAIN if found.identical else ACCELERATED),
        found.difference.relative,
        found.identical,
        kind if count == 1 else f"{count} x {kind}",
        (*_notes_on_programs(found), *_notes_on_time(found.timings)),
    )


def _notes_on_programs(found: Findings) -> Iterator[str]:
    if found.devices[0].platform != "gpu":
        yield (
            "This did not run on a GPU, so XLA ran every product and no kernel is listed. "
            'explain(accelerate(fn), *args, device="H100") says what a GPU would run.'
        )
    if not found.has_results:
        yield "fn returns no array and changes none of its arguments, so XLA may drop its work."
    if found.identical:
        yield "Both sides lower to the same StableHLO, so that one program was timed."
    if found.plain_calls_kernels:
        yield "fn calls jaxgemm or is accelerated already, so the plain side uses the kernels too."
    if found.dequantizes:
        yield "The plain side got each QuantizedArray dequantized beforehand."
    if found.difference.result not in ("", "result"):
        yield f"The difference is largest in {found.difference.result}."
    if not found.difference.is_finite:
        yield "The plain results hold NaN or infinity. Where both sides do, that is no difference."


def _notes_on_time(timings: Timings) -> Iterator[str]:
    if timings.why_untraced:
        yield f"No kernel is listed, since tracing failed: {timings.why_untraced}."
    if timings.by_trace:
        calls = ", ".join(f"{_duration(x.call_seconds)} {y}" for y, x in timings.each.items())
        yield (
            f"Python's dispatch takes longer than this program ({calls}). So the times are on the "
            "GPU's clock, from a call's first kernel to its last, with inputs that may be in L2."
        )
        return
    for name, each in timings.each.items():
        if each.waits_for_host and each.span_seconds:
            yield (
                f"The {name} time is bound by the host's dispatch: the GPU works for "
                f"{_duration(each.span_seconds)} of it. Several steps in one jit would hide that."
            )
    if any(
        x.span_seconds is None and x.call_seconds < _MOST_DISPATCH_SECONDS
        for x in timings.each.values()
    ):
        yield "The times include Python's dispatch, which may be most of so short a call."


def _kernel_lines(side: str, kernels: Sequence[Kernel]) -> Iterator[str]:
    total = sum(kernel.seconds for kernel in kernels)
    yield f"{'time':>9}  share  launches  kernel, {side}"
    shown, rest = list(kernels[:_KERNELS_SHOWN]), kernels[_KERNELS_SHOWN:]
    if rest:
        seconds, launches = sum(x.seconds for x in rest), sum(x.launches for x in rest)
        shown.append(Kernel(f"{len(rest)} more", seconds, launches))
    for name, seconds, launches in shown:
        name = _CLUTTER.sub("", name)
        line = f"{_duration(seconds):>9}  {seconds / total:5.0%}  {launches:8}  {name}"
        yield line if len(line) <= _WIDTH else line[: _WIDTH - 3] + "..."


def _duration(seconds: float) -> str:
    return _scaled(seconds * 1e6, 1000, ("us", "ms", "s"))


def _size(count: int) -> str:
    return _scaled(count / 1024, 1024, ("KiB", "MiB", "GiB"))


def _scaled(value: float, step: int, units: Sequence[str]) -> str:
    if value >= step and len(units) > 1:
        return _scaled(value / step, step, units[1:])
    return f"{value:.{2 if value < 10 else 1}f} {units[0]}"
