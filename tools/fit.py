"""`python -m tools.fit FILE`: fits the cost models' constants to what `tools.sweep` timed."""

import fnmatch
import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import click
import numpy as np

from jaxgemm._base import extension
from jaxgemm._cli import preflight
from jaxgemm._cli.invoke import invoke
from jaxgemm._route.fitted import CONSTANTS
from tools.costs import regression, timings, versus_xla
from tools.costs.families import candidates_of, problem_of
from tools.costs.regression import Constants, Sample

CONSTANTS_FILE = Path(__file__).parents[1] / "ffi" / "plan" / "fitted.inc"
_HEADING = (
    "// Written by `python -m tools.fit`. Each constant is explained where its model declares it."
)
_HOLD_OUT_EVERY = 4
_SHOWN_CHANGES = 12


def source_of(constants: Constants) -> str:
    parts = ((*name.split("."), value) for name, value in constants.items())
    lines = [f'{{"{model}", "{name}", {value:.15g}}},' for model, name, value in parts]
    return "\n".join([_HEADING, *lines, ""])


def _samples(path: Path) -> Iterator[tuple[timings.Row, Sample]]:
    conditions, rows = timings.read_from_gpu(path)
    lost = 0
    for row in rows:
        able = candidates_of(row.family, problem_of(row.flags), conditions.device)
        timed = list({x.name: x for x in able if x.name in row.microseconds}.values())
        lost += len(row.microseconds) - len(timed)
        if timed:
            times = np.array([row.microseconds[x.name] for x in timed])
            untimed = [x for x in able if x.name not in row.microseconds]
            yield row, Sample(timed, times, untimed, not conditions.sustained)
    if lost:
        click.echo(f"{path} has {lost} plans that this build does not offer; they are left out.")


def _scores(
    by_family: Mapping[str, Sequence[Sample]], before: Constants, after: Constants
) -> Iterator[str]:
    headings = "mean error", "regret", "worst regret", "picks not timed"
    yield f"{'':10}{'problems':>9}" + "".join(f"{heading:>19}" for heading in headings)
    everything = [sample for samples in by_family.values() for sample in samples]
    for family, samples in {**by_family, "all": everything}.items():
        old, new = (regression.score(samples, constants) for constants in (before, after))
        cells = [
            f"{old.error:.1%} -> {new.error:.1%}",
            f"{old.regret - 1:.1%} -> {new.regret - 1:.1%}",
            f"{old.worst_regret - 1:.0%} -> {new.worst_regret - 1:.0%}",
            f"{old.unseen_picks} -> {new.unseen_picks}",
        ]
        yield f"{family:10}{len(samples):9}" + "".join(f"{cell:>19}" for cell in cells)


def _changes(before: Constants, after: Constants) -> Iterable[str]:
    moved = [name for name in before if after[name] != before[name]]
    moved.sort(key=lambda name: -abs(math.log(after[name] / before[name])))
    yield f"{len(moved)} of {len(before)} constants moved. The furthest:"
    yield from (f"  {x}: {before[x]:g} -> {after[x]:g}" for x in moved[:_SHOWN_CHANGES])


def _matching(constants: Constants, globs: Sequence[str]) -> set[str]:
    found = {glob: fnmatch.filter(constants, glob) for glob in globs or ["*"]}
    if idle := [glob for glob, names in found.items() if not names]:
        raise click.UsageError(f"--only={idle[0]} matches no constant, such as wgmma.start")
    return {name for names in found.values() for name in names}


def _fit_planner(
    rows: Sequence[tuple[timings.Row, Sample]], pull: float, only: Sequence[str]
) -> str:
    training = [sample for row, sample in rows if not _is_held_out(row.number)]
    held_out: dict[str, list[Sample]] = defaultdict(list)
    for row, sample in rows:
        if _is_held_out(row.number):
            held_out[row.family].append(sample)
    if not (training and held_out):
        raise click.UsageError(
            f"a fit needs at least {_HOLD_OUT_EVERY} timed problems of a family; continue the sweep"
        )
    click.echo(f"Fitting {sum(len(x.timed) for x in training)} plans of {len(training)} problems.")
    before = extension.native().fitted_constants()
    after = regression.fit(training, before, pull, _matching(before, only))
    click.echo("\n".join(_changes(before, after)))
    click.echo("\nOn the problems that were held out, before -> after:")
    click.echo("\n".join(_scores(held_out, before, after)))
    return source_of(after)


def _fit_routing(contests: Sequence[versus_xla.Contest], pull: float) -> str:
    training = [x for number, x in enumerate(contests) if not _is_held_out(number)]
    held_out = [x for number, x in enumerate(contests) if _is_held_out(number)]
    if not held_out:
        raise click.UsageError(
            f"--routing needs at least {_HOLD_OUT_EVERY} products that were timed on both the "
            f"kernels and XLA, but FILES have {len(contests)}"
        )
    click.echo(f"Fitting {len(training)} products.")
    after = versus_xla.fit(training, CONSTANTS, pull)
    click.echo("\n".join(_changes(CONSTANTS, after)))
    click.echo("\nOn the products that were held out, before -> after:")
    old, new = (versus_xla.scores(held_out, constants) for constants in (CONSTANTS, after))
    click.echo("\n".join(f"  {name}: {old[name]} -> {new[name]}" for name in old))
    return versus_xla.source_of(after)


def _is_held_out(number: int) -> bool:
    return (number + 1) % _HOLD_OUT_EVERY == 0


@click.command(context_settings={"show_default": True})
@click.argument(
    "files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option("--routing", is_flag=True, help="Fit the estimate of XLA, and not the planner's.")
@click.option("--output", type=click.Path(path_type=Path), help="To write, if not the source.")
@click.option("--only", metavar="GLOB", multiple=True, help="Of the planner's constants that move.")
@click.option("--dry-run", is_flag=True, help="Only report.")
@click.option(
    "--pull",
    type=click.FloatRange(0.001, 100),
    default=0.2,
    help="How strongly the constants are held to their present values.",
)
def fit(
    files: tuple[Path, ...],
    routing: bool,
    output: Path | None,
    only: tuple[str, ...],
    dry_run: bool,
    pull: float,
) -> None:
    """Fit the cost models to the sweeps in FILES, starting from their present constants.

    With --routing, FILES may also be results of `python -m benchmarks`, named *.json.
    It needs no GPU. Every fourth problem is held out, and judges the result.
    """
    if only and routing:
        raise click.UsageError("--only chooses among the planner's constants; leave out --routing")
    preflight.require_extension()
    output = output or (versus_xla.CONSTANTS_FILE if routing else CONSTANTS_FILE)
    if not dry_run:
        preflight.require_writable("--output", output)
    if routing:
        source = _fit_routing([x for path in files for x in versus_xla.contests_in(path)], pull)
    else:
        source = _fit_planner([x for path in files for x in _samples(path)], pull, only)
    if not dry_run:
        output.write_text(source)
        then = "" if routing else " Build jaxgemm again to plan with it, and then fit --routing."
        click.echo(f"\nWrote {output}.{then}")


if __name__ == "__main__":
    sys.exit(invoke(fit, None, "python -m tools.fit"))
