"""Keeps an earlier run's traced rows, so that a run need measure only the large problems."""

from collections.abc import Iterable, Iterator, Sequence

from benchmarks.results import Row, Section
from jaxgemm._profiler.problems.base import Problem
from jaxgemm._profiler.running.timing import is_sustained


class KeptRows:
    def __init__(self, problems: Sequence[Problem], earlier: Section | None) -> None:
        """Raises ValueError if the earlier section lacks one of the small problems."""
        rows = earlier["rows"] if earlier else []
        self._count = len(problems)
        self._rows: dict[int, Row] = {}
        for index, problem in enumerate(problems):
            if is_sustained(problem.flops):
                continue
            if index >= len(rows) or rows[index]["size"] != problem.size:
                raise ValueError(f"it has no row for {problem.size}")
            self._rows[index] = rows[index]
        self.traced_on = None
        if earlier and self._rows:
            self.traced_on = earlier.get("traced_on", earlier["environment"])

    def among(self, large_rows: Iterable[Row]) -> Iterator[Row]:
        """Every problem's row, in order."""
        measured = iter(large_rows)
        for index in range(self._count):
            yield self._rows[index] if index in self._rows else next(measured)
