"""Fits routing's estimate of XLA to products that were timed both ways."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from scipy.optimize import least_squares  # type: ignore[import-untyped]

import jaxgemm
from benchmarks.results import Row
from benchmarks.studies import einsums
from jaxgemm._base.devices import known_device
from jaxgemm._base.options import ignoring_time
from jaxgemm._explain.walk import work_in
from jaxgemm._route import fitted
from jaxgemm._route.estimate import Constants, Work, gains, loses
from tools.costs import timings
from tools.costs.families import problem_of
from tools.costs.timings import OURS, XLA

CONSTANTS_FILE = Path(fitted.__file__)

# To think XLA slower than it is costs a user time; to think it faster only forgoes a gain.
_CAUTION = 5
_USUAL_ERROR = 0.05  # in a ratio's logarithm; beyond it, an error pulls no harder
_HOPELESS = 0.6  # a speedup, below which the kernels' own errors would drown the rest
_MOST_CHANGE = 5.0
_DIGITS = 3
_ALLOWED_LOSS, _ALLOWED_MICROSECONDS = 1.03, 1


class Contest(NamedTuple):
    """One product, with its measured times in microseconds."""

    work: Work
    device: Any
    ours: float
    xla: float
    is_in_a_program: bool = False  # whether both times hold its neighbours too

    def predicted_xla(self, constants: Constants) -> float:
        """From our measured time, so that an error which both estimates share does not count."""
        if self.is_in_a_program:
            ours, _, plain = self.work.estimate(self.device, constants)
            return max(self.ours + plain - ours, plain)
        # Alone, one call follows another, and no fusion's start could have been hidden.
        ours, _, plain = self.work.estimate(self.device, {**constants, "call": 0})
        return self.ours * plain / ours


def contest_of(flags: str, device: Any, ours: float | None, xla: float | None) -> list[Contest]:
    """None if a time is missing, or is not weighed for such a product."""
    if not (ours and xla):
        return []
    problem = problem_of(flags)
    work = work_in(problem.with_jaxgemm, problem.input_shapes, device)
    return [Contest(work, device, ours, xla)] if work else []


def contests_in(path: Path) -> Iterator[Contest]:
    return _in_results(path) if path.suffix == ".json" else _in_sweep(path)


def _in_sweep(path: Path) -> Iterator[Contest]:
    conditions, rows = timings.read_from_gpu(path)
    for row in rows:
        yield from contest_of(row.flags, conditions.device, *map(row.versus.get, (OURS, XLA)))


def _in_results(path: Path) -> Iterator[Contest]:
    """Of a file that `python -m benchmarks run` wrote. Only Hopper's own kernels count."""
    try:
        sections = json.loads(path.read_bytes())["sections"]
    except (ValueError, TypeError, KeyError):
        raise click.UsageError(f"{path} is not a file that `benchmarks run` wrote") from None
    for section in sections.values():
        card = re.sub(r"NVIDIA (\w+).*", r"\1", section["environment"]["device"])
        for row in section["rows"]:
            if "batch_count" in row.get("problem", ()) and row.get("kernel", "").startswith("sm90"):
                times = row.get("microseconds", {})
                flags = " ".join(f"--{flag}={value}" for flag, value in row["problem"].items())
                ours = times.get(OURS) or times.get(row["kernel"])
                yield from contest_of(flags, known_device(card), ours, times.get(XLA))
            elif "spec" in row:
                yield from _between_neighbours(row, card)


def _between_neighbours(row: Row, card: str) -> list[Contest]:
    """Of the study of einsums. None if a time is missing, or XLA has it for its accuracy."""
    variant = "jaxgemm" if row["predicted"].get("jaxgemm", {}).get("taken") else "taken"
    ours, xla = map(row.get("microseconds", {}).get, (variant, XLA))
    if not (ours and xla) or not row["predicted"][variant]["taken"]:
        return []
    program, shapes = einsums.program_of(row)
    device = known_device(card)
    with ignoring_time(), jaxgemm.options(device=card):
        taking = jaxgemm.accelerate(program)
        is_taken = jaxgemm.explain(taking, *shapes).taken
        work = work_in(taking, shapes, device) if is_taken else None
    if work is None:
        return []
    estimate = work.estimate(device)
    is_hopeless = max(xla / ours, estimate.plain / estimate.ours) < _HOPELESS
    return [] if is_hopeless else [Contest(work, device, ours, xla, is_in_a_program=True)]


def fit(contests: Sequence[Contest], present: Constants, pull: float) -> dict[str, float]:
    measured = np.log([contest.xla for contest in contests])

    def errors(constants: Constants) -> np.ndarray:
        return np.log([contest.predicted_xla(constants) for contest in contests]) - measured

    before = errors(present)
    free = [x for x in present if (errors({**present, x: 2 * present[x]}) != before).any()]

    def constants(moves: np.ndarray) -> dict[str, float]:
        return {**present, **{x: present[x] * np.exp(m) for x, m in zip(free, moves, strict=True)}}

    # Their squares are a quantile's loss, rounded off at zero.
    def residuals(moves: np.ndarray) -> np.ndarray:
        found = errors(constants(moves))
        losses = np.where(found > 0, _CAUTION, 1) * (np.hypot(found, _USUAL_ERROR) - _USUAL_ERROR)
        return np.concatenate([np.copysign(np.sqrt(losses), found), pull * moves])

    limit = math.log(_MOST_CHANGE)
    best = least_squares(residuals, np.zeros(len(free)), bounds=(-limit, limit), ftol=1e-4)
    return {x: float(f"{value:.{_DIGITS}g}") for x, value in constants(best.x).items()}


def scores(contests: Sequence[Contest], constants: Constants) -> dict[str, str]:
    """How routing would have done on these."""
    ours, xla = (np.array([getattr(x, name) for x in contests]) for name in ("ours", "xla"))
    estimates = [x.work.estimate(x.device, constants) for x in contests]
    is_taken = np.array([gains(x.ours, x.plain) for x in estimates])
    stays = np.array([not loses(x.ours, x.plain) for x in estimates])
    is_slower = ours > np.maximum(_ALLOWED_LOSS * xla, xla + _ALLOWED_MICROSECONDS)
    ratios = np.where(is_taken, xla / ours, 1)
    return {
        "taken": f"{is_taken.sum()} of {len(contests)}",
        "taken, and slower than allowed": str((is_taken & is_slower).sum()),
        "worst": f"{ratios.min():.2f}x",
        "geomean": f"{np.exp(np.log(ratios).mean()):.3f}x",
        "geomean with perfect choices": f"{np.exp(np.log(np.maximum(xla / ours, 1)).mean()):.3f}x",
        "worst direct call": f"{np.where(stays, xla / ours, 1).min():.2f}x",
    }


def source_of(constants: Mapping[str, float]) -> str:
    """The present file, with these numbers."""
    entry = re.compile(r'"(\w+)": [^,]+,')
    return entry.sub(lambda x: f'"{x[1]}": {constants[x[1]]!r},', CONSTANTS_FILE.read_text())
