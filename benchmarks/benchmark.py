"""What every suite, study and program states: how it is measured, shown and judged."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import geometric_mean
from typing import Any, ClassVar, Self

from benchmarks.results import Row, Section, microseconds
from jaxgemm._cli.row_table import format_figure
from jaxgemm._profiler.problems.base import Problem
from jaxgemm._profiler.running.measure import Measurement, Settings
from jaxgemm._timer.timing import is_sustained

MISSING = "-"

Cells = dict[str, str]
Measured = Mapping[str, Measurement]
Sections = Mapping[str, Section]


@dataclass(frozen=True)
class Run:
    settings: Settings
    with_torch: bool = False
    details: Path | None = None  # a folder for the programs' kernels, HLO and products
    processes: int = 0  # that compile programs. With none, this one compiles and times them.
    small: bool = False  # whether programs have the sizes of a test
    takes_all: bool = False  # whether programs are also timed with every product taken
    compile_seconds: float = 400  # after which one program is given up


@dataclass(frozen=True)
class Check:
    what: str
    measured: str
    target: str = ""
    met: bool | None = None  # None if there is no target, or a part of the measurement is missing

    @property
    def verdict(self) -> str:
        if self.met is None:
            return "not judged" if self.target else ""
        return "met" if self.met else "missed"


@dataclass(frozen=True)
class Benchmark:
    """One section of the results."""

    name: str
    summary: str  # short enough for a table's cell
    problems: tuple[Any, ...] = ()
    notes: str = ""
    flags: str = ""  # those that a rerun needs

    group: ClassVar[str] = ""  # a name that runs all that have it
    takes_turns: ClassVar[bool] = True  # whether the profiler's timer measures it
    has_own_processes: ClassVar[bool] = False  # which need the GPU's memory, so it runs first

    @classmethod
    def measure(cls, benchmarks: Sequence[Self], run: Run) -> Iterator[Row]:
        """The rows of each in turn, so that those of one class can be compiled together."""
        for benchmark in benchmarks:
            yield from benchmark.rows(run)

    def rows(self, run: Run) -> Iterator[Row]:
        raise NotImplementedError

    @property
    def row_count(self) -> int | None:
        """None for the only one of its class."""
        return None

    def only_large(self) -> Self:
        return replace(self, problems=tuple(x for x in self.problems if is_sustained(x.flops)))

    def cells(self, row: Row) -> Cells:
        """Heading to text. Every row has the same headings."""
        raise NotImplementedError

    def shown_rows(self, rows: list[Row]) -> list[Row]:
        return rows

    def figures(self, rows: Sequence[Row], sections: Sections) -> list[Check]:
        raise NotImplementedError

    def checks(self, sections: Sections) -> list[Check]:
        rows = sections[self.name]["rows"]
        failures = [
            Check(f"{_name_of(row)}, {side}", error, "Passed", False)
            for row in rows
            for side, error in row["errors"].items()
        ]
        return failures + self.figures(rows, sections)


def _name_of(row: Row) -> str:
    keys = "case mode inputs size spec dtype block operands epilogue weights"
    return " ".join(row[key] for key in keys.split() if key in row)


def row_of(problem: Problem, measured: Measured) -> Row:
    return {
        "size": problem.size,
        "problem": {name: value for name, value in problem.arguments().items() if value != ""},
        "flops": problem.flops,
        "microseconds": {
            name: microseconds(each.seconds) for name, each in measured.items() if each.seconds
        },
        "errors": {
            name: f"{each.disposition}: {each.reason}"
            for name, each in measured.items()
            if not each.seconds
        },
    }


def ratio(row: Row, peers: Sequence[str], ours: str = "jaxgemm") -> float | None:
    """The fastest measured peer's time over ours."""
    times = row["microseconds"]
    theirs = [times[peer] for peer in peers if peer in times]
    return min(theirs) / times[ours] if theirs and ours in times else None


def ratios(rows: Sequence[Row], peers: Sequence[str], ours: str = "jaxgemm") -> list[float]:
    return [value for row in rows if (value := ratio(row, peers, ours))]


def at_least(what: str, value: float, target: float | None, is_whole: bool = True) -> Check:
    if target is None:
        return Check(what, f"{value:.3f}x")
    shown = value if value >= target else min(value, target - 0.001)  # never rounded up to a hit
    return Check(what, f"{shown:.3f}x", f"{target:.2f}x", value >= target if is_whole else None)


def cost_at_most(what: str, factor: float, limit: float | None, is_whole: bool = True) -> Check:
    if limit is None:
        return Check(what, f"{factor - 1:+.1%}")
    met = factor <= 1 + limit if is_whole else None
    return Check(what, f"{factor - 1:+.1%}", f"{limit:+.0%}", met)


def costs(
    factors: Sequence[float], count: int, geomean: float | None, worst: float | None
) -> list[Check]:
    """Of `count` rows' slowdowns, some of which may be missing. The last two are their limits."""
    if not factors:
        return []
    return [
        cost_at_most("geomean cost", geometric_mean(factors), geomean, len(factors) == count),
        cost_at_most("worst cost", max(factors), worst, len(factors) == count),
    ]


def label(row: Row) -> str:
    """The size, the type if it is neither bf16 nor given with the weights, and any epilogue."""
    if row.get("operands"):
        return f"{row['size']} {row['operands']}"
    element = row["problem"]["A"].partition(":")[0]
    size = row["size"] + ("" if element == "bf16" or "weights" in row else f" {element}")
    return f"{size}, {row['epilogue']}" if "epilogue" in row else size


def time_of(row: Row, contender: str, scale: float = 1.0) -> str:
    return format_figure(row["microseconds"].get(contender), scale)


def optional(value: Any, template: str) -> str:
    return MISSING if value is None else template.format(value)
