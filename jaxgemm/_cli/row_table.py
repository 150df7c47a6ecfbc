"""The profiler's table, printed as rows arrive, above a progress bar in a terminal."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from rich.text import Text

from jaxgemm._profiler.problems.base import Problem
from jaxgemm._profiler.running import hardware
from jaxgemm._profiler.running.measure import Disposition
from jaxgemm._profiler.sweep import Row

_LINE = "{} {:>9} {:>8} {:>6} {:>6} {:>7}  {:<13} {}"
_HEADINGS = ("time, us", "TFLOP/s", "GB/s", "floor", "vs XLA", "Disposition", "kernel")
_COLORS = {Disposition.PASSED: "green", Disposition.INCORRECT: "red", Disposition.FAILED: "red"}


class RowTable:
    def __init__(self, problem_count: int) -> None:
        self._console = Console(soft_wrap=True, markup=False, highlight=False, emoji=False)
        self._progress = Progress(
            "{task.description}",
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            console=self._console,
            auto_refresh=False,  # its thread would compete with the timed dispatch
            transient=True,
            disable=not self._console.is_terminal,
        )
        self._task = self._progress.add_task("", total=problem_count)
        self._heading = ""
        self._counts: Counter[Disposition] = Counter()

    def __enter__(self) -> Self:
        self._console.print(
            hardware.device_name()
            if hardware.on_gpu()
            else "No GPU: this runs the CPU path, on XLA's own ops, and none of jaxgemm's kernels."
        )
        self._progress.start()
        self._console.show_cursor()  # Ctrl-C may leave no time to bring it back
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.stop()
        if self._counts:
            totals = ", ".join(f"{count} {name}" for name, count in self._counts.items())
            self._console.print(f"\n{totals}")

    def begin(self, problem: Problem) -> None:
        self._progress.update(self._task, description=problem.size, refresh=True)

    def add(self, rows: Sequence[Row]) -> None:
        """Takes one problem's rows. Kernels refused for the same reason share a line."""
        self._counts.update(row.disposition for row in rows)
        problem = rows[0].problem
        if problem.variant != self._heading:
            self._heading = problem.variant
            self._print_heading(self._heading, problem)
        refused: dict[str, list[Row]] = {}
        for row in rows:
            if row.disposition == Disposition.NOT_SUPPORTED:
                refused.setdefault(row.reason, []).append(row)
            else:
                self._print(row, row.kernel + _remark(row))
        for reason, (row, *others) in refused.items():
            who = f"{len(others) + 1} kernels" if others else row.kernel
            self._print(row, f"{who}: {reason}" if who else reason)
        self._progress.advance(self._task)

    def rank(self, rows: Sequence[Row], by: str, figure: Callable[[Row], float]) -> None:
        """Repeats the timed rows of all problems, from the greatest figure down."""
        timed = sorted((row for row in rows if row.seconds), key=figure, reverse=True)
        if timed:
            self._print_heading(f"By {by}", timed[0].problem)
        for row in timed:
            self._print(row, f"{row.kernel} {row.problem.variant}")

    def _print_heading(self, title: str, problem: Problem) -> None:
        header = _LINE.format(problem.size_heading.ljust(problem.size_width), *_HEADINGS)
        self._console.print(Text(f"\n{title}\n{header}", style="bold"))

    def _print(self, row: Row, kernel: str) -> None:
        line = Text(
            _LINE.format(
                row.problem.size.ljust(row.problem.size_width),
                format_figure(row.seconds, 1e6),
                format_figure(row.flops_per_second, 1e-12),
                format_figure(row.bytes_per_second, 1e-9),
                f"{row.floor_fraction:.0%}" if row.floor_fraction else "-",
                f"{row.speedup_over_xla:.2f}x" if row.speedup_over_xla else "-",
                row.disposition,
                kernel,
            )
        )
        line.highlight_words([row.disposition], _COLORS.get(row.disposition, "yellow"))
        self._console.print(line)


def _remark(row: Row) -> str:
    remark = f": {row.reason}" if row.reason else ""
    if row.is_pick and row.loss_to_best is not None:
        loss = f"{row.loss_to_best:.1%} slower than the best" if row.loss_to_best else "the best"
        remark += f"  <- planner's pick, {loss}"
    return remark


def format_figure(value: float | None, scale: float) -> str:
    """About four significant digits, without an exponent."""
    if value is None:
        return "-"
    value *= scale
    decimals = 0 if value >= 1000 else 1 if value >= 100 else 2 if value >= 1 else 3
    return f"{value:.{decimals}f}"
