"""Fits the constants to timed plans. Every estimate comes from the extension's own cost models."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.optimize import least_squares  # type: ignore[import-untyped]

from jaxgemm._base import extension

if TYPE_CHECKING:
    from jaxgemm._native import Candidate

Constants = Mapping[str, float]  # all of them, in the extension's order

_USUAL_ERROR = 0.1  # in a time's logarithm; the further past it, the less a plan pulls
# An error that all plans of a problem share changes no pick, so only this much of it counts.
_SHARED_ERROR = 0.5
_MOST_CHANGE = 5.0  # a factor; much more would overflow the models' powers
_MOST_STEPS = 30
_DIGITS = 4
_POWER_LIMIT = ".sustained_throttling"  # at 0, a model leaves the limit out


class Sample(NamedTuple):
    """One problem."""

    timed: "Sequence[Candidate]"
    microseconds: np.ndarray
    untimed: "Sequence[Candidate]" = ()
    is_burst: bool = False  # too short for the power limit to show


class Score(NamedTuple):
    error: float  # the mean over plans of |log(estimate / time)|
    regret: float  # the geomean over problems of the pick's time over the best, among those timed
    worst_regret: float
    unseen_picks: int  # problems in which the planner would take a plan that was not timed


def estimates(
    candidates: "Sequence[Candidate]", constants: Constants, is_burst: bool = False
) -> np.ndarray:
    values = [0 if is_burst and _POWER_LIMIT in name else x for name, x in constants.items()]
    return np.array(extension.native().estimates(candidates, values))


def score(samples: Sequence[Sample], constants: Constants) -> Score:
    errors, regrets, unseen = [], [], 0
    for timed, microseconds, untimed, is_burst in samples:
        estimated = estimates(timed, constants, is_burst)
        errors.extend(np.abs(np.log(estimated / microseconds)))
        regrets.append(microseconds[estimated.argmin()] / microseconds.min())
        unseen += (estimates(untimed, constants, is_burst) < 0.999 * estimated.min()).any()
    geomean = np.exp(np.log(regrets).mean())
    return Score(float(np.mean(errors)), float(geomean), float(max(regrets)), int(unseen))


def fit(
    samples: Sequence[Sample], present: Constants, pull: float, movable: Collection[str]
) -> dict[str, float]:
    """Moving a constant by 1% costs as much as an error of `pull` % in one plan's time."""

    def estimate_all(constants: Constants) -> np.ndarray:
        return np.concatenate([estimates(x.timed, constants, x.is_burst) for x in samples])

    log_times = np.log(np.concatenate([sample.microseconds for sample in samples]))
    counts = np.array([len(sample.timed) for sample in samples])
    problems = np.repeat(np.arange(len(samples)), counts)
    middles = counts.cumsum() - 1 - counts // 2
    before = estimate_all(present)
    free = [
        name
        for name, value in present.items()
        if name in movable and (estimate_all({**present, name: 2 * value}) != before).any()
    ]

    # In logarithms every constant stays positive, and all have one scale.
    def constants(moves: np.ndarray) -> dict[str, float]:
        return {**present, **{x: present[x] * np.exp(m) for x, m in zip(free, moves, strict=True)}}

    def residuals(moves: np.ndarray) -> np.ndarray:
        errors = np.log(estimate_all(constants(moves))) - log_times
        medians = errors[np.lexsort((errors, problems))[middles]]
        errors -= (1 - _SHARED_ERROR) * medians[problems]
        cauchy = np.copysign(_USUAL_ERROR * np.log1p((errors / _USUAL_ERROR) ** 2) ** 0.5, errors)
        return np.concatenate([cauchy, pull * moves])

    limit = np.log(_MOST_CHANGE)
    start = np.zeros(len(free))
    best = least_squares(residuals, start, bounds=(-limit, limit), ftol=1e-3, max_nfev=_MOST_STEPS)
    fitted = constants(best.x)
    return {**present, **{name: float(f"{fitted[name]:.{_DIGITS}g}") for name in free}}
