"""What was found for each case, and how it prints."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from tools.versus.runner import Case, Result

TOLERANCE = 0.01
_ENOUGH_ROUNDS = 9


@dataclass
class Finding:
    case: Case
    results: tuple[Result, ...] = ()  # OLD's and NEW's
    crash: str = ""
    rounds: list[tuple[float, float]] = field(default_factory=list)  # their seconds, back to back

    @property
    def ran(self) -> bool:
        return bool(self.results) and not any(result.refusal for result in self.results)

    @property
    def difference(self) -> str:
        """In anything but speed."""
        if self.crash or not self.results:
            return self.crash
        old, new = self.results
        if old.refusal and new.is_bug:
            return f"both fail: {new.refusal}"
        if bool(old.refusal) != bool(new.refusal):
            return f"only {'OLD' if old.refusal else 'NEW'} refuses: {old.refusal or new.refusal}"
        if old.digest == new.digest:
            return ""
        if old.sample.shape != new.sample.shape:
            return f"other results: {old.digest} and {new.digest}"
        return f"other bits; a sample differs by {self.distance:.1e} of its norm{self._picks}"

    @property
    def distance(self) -> float:
        """Infinite where there is nothing to compare."""
        if not self.ran or self.results[0].sample.shape != self.results[1].sample.shape:
            return math.inf
        old, new = (result.sample for result in self.results)
        distance = float(np.linalg.norm(new - old)) / (float(np.linalg.norm(old)) or 1)
        return math.inf if math.isnan(distance) else distance

    @property
    def _picks(self) -> str:
        old, new = (result.kernel for result in self.results)
        return f" (OLD ran {old}, NEW {new})" if old != new else ""

    @property
    def ratio(self) -> float:
        return statistics.median(new / old for old, new in self.rounds)

    @property
    def error(self) -> float:
        """The standard error of that median, from the spread that outliers do not move."""
        if len(self.rounds) < 3:
            return math.inf
        deviation = statistics.median(abs(new / old - self.ratio) for old, new in self.rounds)
        return 1.86 * deviation / math.sqrt(len(self.rounds))

    @property
    def is_in_doubt(self) -> bool:
        """Whether more rounds could take it across the tolerance."""
        if not self.rounds:
            return self.ran
        change = abs(self.ratio - 1)
        if len(self.rounds) < _ENOUGH_ROUNDS:  # too few to trust their spread
            return change + 2 * self.error > TOLERANCE / 2
        return abs(change - TOLERANCE) < 2 * self.error

    @property
    def is_slower(self) -> bool:
        return bool(self.rounds) and self.ratio - 2 * self.error > 1 + TOLERANCE

    def time_line(self) -> str:
        old, new = (1e6 * statistics.median(each) for each in zip(*self.rounds, strict=True))
        return (
            f"{self.ratio:7.3f} {self.error:7.3f} {old:9.2f} {new:9.2f} {len(self.rounds):6}  "
            f"{self.case.name}{self._picks}"
        )


def lines(findings: Sequence[Finding], most: int) -> Iterator[str]:
    """Worst first, with at most so many cases in each list. The summary comes last."""
    different = sorted((x for x in findings if x.difference), key=lambda x: -x.distance)
    timed = sorted((x for x in findings if x.rounds), key=lambda x: -x.ratio)
    if different:
        yield "Differences:"
        yield from (f"  {x.case.name}: {x.difference}" for x in different[:most])
    yield f"NEW/OLD {'+-':>7} {'OLD, us':>9} {'NEW, us':>9} rounds  case"
    yield from (x.time_line() for x in timed[:most])
    yield f"\n{'':34}{'cases':>6} {'geomean':>8} {'least':>7} {'most':>7} {'slower':>7}"
    groups = defaultdict(list)
    for x in timed:
        groups[x.case.group].append(x)
    for group, members in sorted(groups.items()):
        ratios = [x.ratio for x in members]
        geomean = statistics.geometric_mean(ratios)
        yield (
            f"{group:34}{len(members):6} {geomean:8.3f} {min(ratios):7.3f} "
            f"{max(ratios):7.3f} {sum(x.is_slower for x in members):7}"
        )
    refused = sum(bool(x.results) and all(each.refusal for each in x.results) for x in findings)
    left = sum(not (x.results or x.crash) for x in findings)
    yield (
        f"\nOf {len(findings)} cases, {sum(x.ran for x in findings)} ran on both builds, {refused} "
        f"are refused by both, and {left} were not reached. {len(different)} differ.\n"
        f"Of {len(timed)} timed, {sum(x.is_slower for x in timed)} are surely over "
        f"{TOLERANCE:.0%} slower, and {sum(x.is_in_doubt for x in timed)} are still in doubt."
    )
