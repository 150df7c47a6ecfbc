"""A picture of a sweep. Importing this needs matplotlib."""

import textwrap
from collections.abc import Collection, Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxgemm._profiler.sweep import Row

_MAX_LINES, _MAX_BARS = 8, 60
_TITLE_WIDTH = 120
_OURS, _PICK, _XLA = "#9db8cc", "#2b7bba", "#d1603d"


def draw(rows: Sequence[Row], device: str, path: Path) -> None:
    """Lines if one number was swept, else bars, or dots when bars would be too many.

    Every row must have a time.
    """
    arguments = [row.problem.arguments() for row in rows]
    swept = [name for name in arguments[0] if len({each[name] for each in arguments}) > 1]
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    axes = figure.subplots()
    if len(swept) == 1 and not isinstance(arguments[0][swept[0]], str):
        _draw_lines(axes, rows, swept[0])
    elif len(rows) <= _MAX_BARS:
        figure.set_figheight(1.8 + 0.26 * len(rows))
        _draw_bars(axes, rows, swept)
    else:
        _draw_dots(axes, rows)
    fixed = "\n".join(textwrap.wrap(_flags(rows[0], arguments[0].keys() - swept), _TITLE_WIDTH))
    figure.suptitle(f"{device}\n{fixed}", fontsize=10)
    figure.legend(loc="outside lower center", ncols=2, fontsize=8, frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=130)


def _flags(row: Row, names: Collection[str]) -> str:
    arguments = row.problem.arguments().items()
    return " ".join(f"{name}={value}" for name, value in arguments if name in names and value != "")


def _teraflops(row: Row, seconds: float | None) -> float:
    return row.problem.flops / seconds / 1e12 if seconds else float("nan")


def _draw_lines(axes: Axes, rows: Sequence[Row], swept: str) -> None:
    def x(row: Row) -> float:
        return float(row.problem.arguments()[swept])

    def line(chosen: Sequence[Row], field: str, style: str, **options: object) -> None:
        points = {
            x(row): _teraflops(row, getattr(row, field)) for row in chosen if getattr(row, field)
        }
        if points:
            axes.plot(*zip(*sorted(points.items()), strict=True), style, **options)  # type: ignore[arg-type]

    compared = [row for row in rows if row.loss_to_best is not None]
    losses: dict[str, list[float]] = {}
    for row in compared or [row for row in rows if not row.is_pick]:
        losses.setdefault(row.kernel, []).append(row.loss_to_best or 0)
    ranked = sorted(losses, key=lambda kernel: sum(losses[kernel]) / len(losses[kernel]))
    for kernel in ranked[:_MAX_LINES]:
        line([row for row in rows if row.kernel == kernel], "seconds", ".-", lw=1, label=kernel)
    picks = [row for row in rows if row.is_pick]
    line(picks, "seconds", "o-", color="black", mfc="none", label="the planner's pick")
    line(rows, "xla_seconds", "x--", color=_XLA, label="XLA")
    line(rows, "floor_seconds", ":", color="gray", label="floor")
    if min(map(x, rows)) > 0 and max(map(x, rows)) >= 32 * min(map(x, rows)):
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel=swept, ylabel="TFLOP/s", ylim=(0, None))


def _draw_bars(axes: Axes, rows: Sequence[Row], swept: Sequence[str]) -> None:
    for is_pick, color, name in [
        (True, _PICK, "the planner's pick"),
        (False, _OURS, "other kernels"),
    ]:
        bars = {y: _teraflops(r, r.seconds) for y, r in enumerate(rows) if r.is_pick == is_pick}
        if bars:
            axes.barh(list(bars), list(bars.values()), color=color, label=name)
    xla = [_teraflops(row, row.xla_seconds) for row in rows]
    axes.plot(xla, range(len(rows)), "|", color=_XLA, markersize=14, markeredgewidth=2, label="XLA")
    labels = [f"{_flags(row, swept)} {row.kernel}".strip() for row in rows]
    axes.set_yticks(range(len(rows)), labels, fontsize=8)
    axes.set(xlabel="TFLOP/s", ylim=(len(rows) - 0.4, -0.6))


def _draw_dots(axes: Axes, rows: Sequence[Row]) -> None:
    for name, color, marker, points in [
        ("other kernels", _OURS, ".", [(row, row.seconds) for row in rows if not row.is_pick]),
        ("the planner's pick", _PICK, "o", [(row, row.seconds) for row in rows if row.is_pick]),
        ("XLA", _XLA, "x", [(row, row.xla_seconds) for row in rows]),
    ]:
        if points:
            work = [row.problem.flops / 1e9 for row, _ in points]
            speed = [_teraflops(*point) for point in points]
            axes.scatter(work, speed, s=18, color=color, marker=marker, label=name)
    axes.set(xlabel="GFLOP in the problem", xscale="log", ylabel="TFLOP/s", ylim=(0, None))
