"""Turns rows of times into ratios, and holds those against the targets."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import geometric_mean

from benchmarks import accuracy_study, quantize_study, suites
from benchmarks.models.case import Case
from benchmarks.models.cases import CASES
from benchmarks.quantized_suites import ZERO_POINT_COST, ZERO_POINTS
from benchmarks.results import Row, Section
from benchmarks.suite import Suite
from benchmarks.suites import SUITES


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


def ratio(row: Row, peers: tuple[str, ...]) -> float | None:
    """The fastest measured peer's time over ours."""
    times = row["microseconds"]
    theirs = [times[peer] for peer in peers if peer in times]
    return min(theirs) / times["jaxgemm"] if theirs and "jaxgemm" in times else None


def disagreement(row: Row) -> float | None:
    times = row["microseconds"].values()
    return max(times) / min(times) - 1 if len(times) == 2 else None


def regret(row: Row) -> float | None:
    """How much longer the planner's pick takes than the best kernel."""
    times = kernel_times(row)
    return times[row["kernel"]] / min(times.values()) - 1 if row["kernel"] in times else None


def kernel_times(row: Row) -> dict[str, float]:
    return {name: time for name, time in row["microseconds"].items() if name != "xla"}


def pick_against_xla(row: Row) -> float | None:
    return _quotient(row, "xla", row["kernel"])


def invariance_slowdown(row: Row) -> float | None:
    return _quotient(row, "invariant", "default")


def zero_point_slowdown(row: Row) -> float | None:
    return _quotient(row, "jaxgemm", "symmetric")


def error_ratio(row: Row) -> float | None:
    """XLA's RMS error over ours."""
    ours, theirs = row["rms"].get("jaxgemm"), row["rms"].get("xla")
    return theirs / ours if ours and theirs is not None else None


def _quotient(row: Row, above: str, below: str) -> float | None:
    times = row["microseconds"]
    return times[above] / times[below] if above in times and below in times else None


def checks(name: str, sections: Mapping[str, Section]) -> list[Check]:
    rows = sections[name]["rows"]
    failures = [
        Check(f"{_name(row)}, {contender}", error, "Passed", met=False)
        for row in rows
        for contender, error in row["errors"].items()
    ]
    if name in SUITES:
        return failures + _suite_checks(SUITES[name], sections)
    if name in CASES:
        return failures + _model_checks(CASES[name], *rows)
    study_checks = {
        accuracy_study.NAME: _accuracy_checks,
        quantize_study.NAME: _quantize_checks,
        ZERO_POINTS: _zero_point_checks,
        "self-agreement": _self_agreement_checks,
        "first-call": _first_call_checks,
        "batch-invariant": _batch_invariance_checks,
        "regret": _regret_checks,
    }
    return failures + study_checks[name](rows)


def _name(row: Row) -> str:
    keys = ("case", "mode", "inputs", "size", "dtype", "block", "operands", "epilogue", "weights")
    return " ".join(row[key] for key in keys if key in row)


def _at_least(what: str, value: float, target: float | None, is_whole: bool) -> Check:
    shown = math.floor(value * 1000 + 1e-9) / 1000  # so that a near miss does not read as a hit
    if target is None:
        return Check(what, f"{shown:.3f}x")
    return Check(what, f"{shown:.3f}x", f"{target:.2f}x", value >= target if is_whole else None)


def _suite_checks(suite: Suite, sections: Mapping[str, Section]) -> list[Check]:
    rows = sections[suite.name]["rows"]

    def ratios(peers: tuple[str, ...]) -> list[float]:
        return [value for row in rows if (value := ratio(row, peers))]

    def at_least(what: str, value: float, target: float | None, peers: tuple[str, ...]) -> Check:
        # A missing peer or row could only have lowered the figure.
        is_whole = all({"jaxgemm", *peers} <= row["microseconds"].keys() for row in rows)
        return _at_least(what, value, target, is_whole)

    found = []
    if values := ratios(suite.peers):
        found.append(at_least("geomean", geometric_mean(values), suite.geomean, suite.peers))
        found.append(at_least("worst", min(values), suite.worst, suite.peers))
    for m, target in suite.targets_at_m.items():
        for row in rows:
            if row["problem"]["m"] == m and (value := ratio(row, suite.peers)):
                found.append(_at_least(f"at M = {m}", value, target, is_whole=True))
    for peer in suite.must_beat:
        if values := ratios((peer,)):
            found.append(at_least(f"worst against {peer}", min(values), 1.0, (peer,)))
    if suite.same_speed_as in sections:
        found += _layout_checks(sections[suite.name], sections[suite.same_speed_as])
    return found


def _layout_checks(transposed: Section, plain: Section) -> list[Check]:
    ours, base = (
        {row["size"]: row["microseconds"].get("jaxgemm") for row in section["rows"]}
        for section in (transposed, plain)
    )
    slowdowns = [time / base[size] for size, time in ours.items() if time and base.get(size)]
    if not slowdowns or transposed["environment"]["device"] != plain["environment"]["device"]:
        return []
    cost, limit = geometric_mean(slowdowns) - 1, suites.LAYOUT_TOLERANCE
    return [Check("time over untransposed", f"{cost:+.1%}", f"{limit:+.0%}", cost <= limit)]


def _model_checks(case: Case, row: Row) -> list[Check]:
    speedup = ratio(row, ("xla",))
    if speedup is None:
        return []
    found = [_at_least(f"against {case.baseline}", speedup, case.target, is_whole=True)]
    if (limit := case.memory_growth) is not None:
        growth = row["peak_bytes"]["jaxgemm"] / row["peak_bytes"]["xla"] - 1
        found.append(Check("peak memory", f"{growth:+.1%}", f"{limit:+.0%}", growth <= limit))
    return found


def _accuracy_checks(rows: list[Row]) -> list[Check]:
    found = []
    for mode in accuracy_study.MODES:
        ratios = [error_ratio(row) for row in rows if row["mode"] == mode.name]
        if known := [value for value in ratios if value is not None]:
            what = f"{mode.name}, XLA's error over ours at its least"
            found.append(_at_least(what, min(known), mode.target, known == ratios))
    return found


def _quantize_checks(rows: list[Row]) -> list[Check]:
    shares = [quantize_study.share_of_copy(row, "jaxgemm") for row in rows if row["has_target"]]
    known = [share for share in shares if share]
    what = "least share of a copy's bandwidth"
    return [_at_least(what, min(known), quantize_study.TARGET, known == shares)] if known else []


def _zero_point_checks(rows: list[Row]) -> list[Check]:
    slowdowns = [value for row in rows if (value := zero_point_slowdown(row))]
    if not slowdowns:
        return []
    worst, limit = max(slowdowns), ZERO_POINT_COST
    met = worst <= 1 + limit if len(slowdowns) == len(rows) else None
    return [
        Check("geomean cost", f"{geometric_mean(slowdowns) - 1:+.1%}"),
        Check("worst cost", f"{worst - 1:+.1%}", f"{limit:+.0%}", met),
    ]


def _self_agreement_checks(rows: list[Row]) -> list[Check]:
    gaps = [gap for row in rows if (gap := disagreement(row)) is not None]
    if not gaps:
        return []
    limit = suites.SELF_AGREEMENT_TOLERANCE
    return [Check("largest difference", f"{max(gaps):.1%}", f"{limit:.0%}", max(gaps) <= limit)]


def _first_call_checks(rows: list[Row]) -> list[Check]:
    slowest = max(row["microseconds"]["jaxgemm"] for row in rows) / 1e6
    limit = suites.FIRST_CALL_SECONDS
    return [Check("slowest", f"{slowest:.3f} s", f"{limit} s", slowest <= limit)]


def _batch_invariance_checks(rows: list[Row]) -> list[Check]:
    slowdowns = [value for row in rows if (value := invariance_slowdown(row))]
    if not slowdowns:
        return []
    cost, limit = geometric_mean(slowdowns) - 1, suites.BATCH_INVARIANCE_COST
    met = cost <= limit if len(slowdowns) == len(rows) else None
    return [
        Check("geomean cost", f"{cost:+.1%}", f"{limit:+.0%}", met),
        Check("worst cost", f"{max(slowdowns) - 1:+.1%}"),
    ]


def _regret_checks(rows: list[Row]) -> list[Check]:
    found = []
    if regrets := [value for row in rows if (value := regret(row)) is not None]:
        typical, limit = geometric_mean(1 + x for x in regrets) - 1, suites.REGRET_TOLERANCE
        met = typical <= limit if len(regrets) == len(rows) else None
        found.append(Check("geomean", f"{typical:.1%}", f"{limit:.0%}", met))
        found.append(Check("worst", f"{max(regrets):.1%}"))
    if ratios := [value for row in rows if (value := pick_against_xla(row))]:
        floor, is_whole = suites.REGRET_WORST_AGAINST_XLA, len(ratios) == len(rows)
        found.append(_at_least("geomean against XLA", geometric_mean(ratios), None, is_whole))
        found.append(_at_least("worst against XLA", min(ratios), floor, is_whole))
    return found + _checks_by_duration(rows)


def _checks_by_duration(rows: list[Row]) -> list[Check]:
    """Fixed costs decide the shortest products, which one geomean would hide."""
    found, floor = [], suites.REGRET_WORST_AGAINST_XLA
    for duration, (least, most) in suites.REGRET_DURATIONS.items():
        alike = [row for row in rows if least <= row["microseconds"].get("xla", -1) < most]
        if ratios := [value for row in alike if (value := pick_against_xla(row))]:
            slow = f"{sum(value < floor for value in ratios)} of {len(ratios)} under {floor}x"
            summary = f"geomean {geometric_mean(ratios):.2f}x; {slow}"
            found.append(Check(f"where XLA takes {duration}", summary))
    return found
