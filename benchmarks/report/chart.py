"""The README's chart: for each shape, jaxgemm's speed as a multiple of the fastest peer's."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.benchmark import Sections, label, ratio
from benchmarks.catalog import BENCHMARKS
from benchmarks.results import Row
from benchmarks.suites.suite import Suite

_INCHES_PER_BAR = 0.24
_HEADING_BARS = 1.6  # the room that a suite's heading takes
_AHEAD, _BEHIND = "#2b7bba", "#9db8cc"

Bars = list[tuple[str, float]]


def draw(sections: Sections, path: Path) -> bool:
    """Returns whether there was anything to draw. Layouts and sweeps are left to the page."""
    charted = [
        (suite, section)
        for name, section in sections.items()
        if isinstance(suite := BENCHMARKS[name], Suite) and suite.is_charted
    ]
    groups = {
        f"{suite.name}, against {suite.against(section['rows'])}": bars
        for suite, section in charted
        if (bars := _bars(suite, section["rows"]))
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
    devices = {section["environment"]["device"] for _, section in charted}
    convolutions = {suite.size_heading for suite, _ in charted if suite.group == "conv"}
    shapes = " or ".join(["MxNxK", *convolutions])
    title = f"jaxgemm on {' and '.join(sorted(devices))}\n{shapes}, bf16 unless stated"
    figure.suptitle(title, fontsize=11)
    # The same results give the same bytes.
    with matplotlib.rc_context({"svg.hashsalt": "jaxgemm"}):
        figure.savefig(path, dpi=130, facecolor="white", metadata={"Date": None})
    return True


def _bars(suite: Suite, rows: Sequence[Row]) -> Bars:
    bars = [(label(row), ratio(row, suite.peers)) for row in rows]
    # With its scales a label would crowd out the bars.
    return [(text.partition(", scales")[0], value) for text, value in bars if value]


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
        for index, (text, value) in enumerate(bars):
            y = top + index + 0.5
            ticks[y] = text
            axes.barh(y, value, height=0.75, color=_AHEAD if round(value, 2) >= 1 else _BEHIND)
            axes.text(max(value, 1), y, f" {value:.2f}x", va="center", fontsize=8.5)
        axes.vlines(1, top, top + len(bars), color="black", linewidth=0.9)
        top += len(bars)
    axes.set_yticks(list(ticks), list(ticks.values()))
    axes.tick_params(labelsize=8.5)
    axes.tick_params(axis="y", length=0)
    axes.set_xlabel("peer's time / jaxgemm's time (above 1 is faster)", fontsize=9)
    axes.spines[["top", "right", "left"]].set_visible(False)
