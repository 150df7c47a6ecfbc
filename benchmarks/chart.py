"""The README's chart: for each shape, jaxgemm's speed as a multiple of the fastest peer's."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks import scores, tables
from benchmarks.results import Section
from benchmarks.suites import CONV_SECTIONS, SUITES
from jaxgemm._profiler.problems.conv import ConvProblem

_INCHES_PER_BAR = 0.24
_HEADING_BARS = 1.6  # the room that a suite's heading takes
_AHEAD, _BEHIND = "#2b7bba", "#9db8cc"

Bars = list[tuple[str, float]]


def draw(sections: Mapping[str, Section], path: Path) -> bool:
    """Returns whether there was anything to draw. Layouts and sweeps are left to the page."""
    charted = {
        name: x for name, x in sections.items() if name in SUITES and SUITES[name].is_charted
    }
    groups = {
        _heading(name, section): bars
        for name, section in charted.items()
        if (bars := _bars(name, section))
    }
    if not groups:
        return False
    columns = _split_in_two(groups)
    height = max(_height(column) for column in columns)
    figure = Figure(
        figsize=(5.2 * len(columns), height * _INCHES_PER_BAR + 1), layout="constrained"
    )
    longest = max(value for bars in groups.values() for _, value in bars)
    for axes, column in zip(
        figure.subplots(1, len(columns), squeeze=False)[0], columns, strict=True
    ):
        _draw_column(axes, column)
        axes.set(xlim=(0, max(longest, 1) * 1.18), ylim=(height, 0))
    devices = {section["environment"]["device"] for section in charted.values()}
    shapes = f" or {ConvProblem.size_heading}" if charted.keys() & CONV_SECTIONS else ""
    title = f"jaxgemm on {' and '.join(sorted(devices))}\nMxNxK{shapes}, bf16 unless stated"
    figure.suptitle(title, fontsize=11)
    # The same results give the same bytes.
    with matplotlib.rc_context({"svg.hashsalt": "jaxgemm"}):
        figure.savefig(path, dpi=130, facecolor="white", metadata={"Date": None})
    return True


def _heading(name: str, section: Section) -> str:
    timed = {peer for row in section["rows"] for peer in row["microseconds"]}
    peers = [tables.PEER_NAMES[peer] for peer in SUITES[name].peers if peer in timed]
    return f"{name}, against {'the faster of ' if len(peers) > 1 else ''}{' and '.join(peers)}"


def _bars(name: str, section: Section) -> Bars:
    ratios = [(tables.label(row), scores.ratio(row, SUITES[name].peers)) for row in section["rows"]]
    # With its scales a label would crowd out the bars.
    return [(label.partition(", scales")[0], ratio) for label, ratio in ratios if ratio]


def _height(groups: Mapping[str, Bars]) -> float:
    return sum(len(bars) + _HEADING_BARS for bars in groups.values())


def _split_in_two(groups: dict[str, Bars]) -> list[dict[str, Bars]]:
    items = list(groups.items())
    splits = [[dict(items[:cut]), dict(items[cut:])] for cut in range(1, len(items))]
    return min(splits, key=lambda columns: max(map(_height, columns)), default=[groups])


def _draw_column(axes: Axes, groups: Mapping[str, Bars]) -> None:
    top, ticks = 0.0, {}
    for heading, bars in groups.items():
        axes.text(0, top + 1, f" {heading}", va="center", fontsize=8.5, weight="bold")
        top += _HEADING_BARS
        for index, (label, ratio) in enumerate(bars):
            y = top + index + 0.5
            ticks[y] = label
            axes.barh(y, ratio, height=0.75, color=_AHEAD if round(ratio, 2) >= 1 else _BEHIND)
            axes.text(max(ratio, 1), y, f" {ratio:.2f}x", va="center", fontsize=8.5)
        axes.vlines(1, top, top + len(bars), color="black", linewidth=0.9)
        top += len(bars)
    axes.set_yticks(list(ticks), list(ticks.values()))
    axes.tick_params(labelsize=8.5)
    axes.tick_params(axis="y", length=0)
    axes.set_xlabel("peer's time / jaxgemm's time (above 1 is faster)", fontsize=9)
    axes.spines[["top", "right", "left"]].set_visible(False)
