"""`python -m benchmarks run` measures; `python -m benchmarks report` writes the page and chart."""

import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from time import perf_counter

import click

from benchmarks import (
    accuracy_study,
    conv_suites,
    page,
    peers,
    portable_suites,
    precision_suites,
    quantize_study,
    quantized_suites,
    ragged_suites,
    regret_study,
    results,
    scores,
    studies,
    suites,
    tables,
)
from benchmarks.kept_rows import KeptRows
from benchmarks.models import cases
from benchmarks.models import study as model_study
from benchmarks.suite import Suite
from benchmarks.suites import (
    CONV_SECTIONS,
    PORTABLE_SECTIONS,
    PRECISION_SECTIONS,
    QUANTIZED_SECTIONS,
    RAGGED_SECTIONS,
    STUDIES,
    SUITES,
)
from jaxgemm._cli import flag_values, preflight
from jaxgemm._cli.invoke import invoke
from jaxgemm._profiler.problems.base import Problem
from jaxgemm._profiler.problems.gemm import GemmProblem
from jaxgemm._profiler.running import hardware
from jaxgemm._profiler.running.measure import Settings
from jaxgemm._profiler.running.timing import is_sustained

_SECTIONS = [*SUITES, *STUDIES, *cases.CASES]
_GROUPS = {
    "quantized": QUANTIZED_SECTIONS,
    precision_suites.GROUP: PRECISION_SECTIONS,
    ragged_suites.GROUP: RAGGED_SECTIONS,
    conv_suites.GROUP: CONV_SECTIONS,
    portable_suites.GROUP: PORTABLE_SECTIONS,
    cases.GROUP: tuple(cases.CASES),
}
_NAMES = [*_SECTIONS, *_GROUPS]
_FILE = click.Path(dir_okay=False, path_type=Path)


@click.group(context_settings={"show_default": True})
def benchmarks() -> None:
    """Measure jaxgemm against its targets, and publish the results."""


@benchmarks.command(epilog=f"Names: {', '.join(_NAMES)}.")
@click.argument("names", nargs=-1, type=click.Choice(_NAMES), metavar="[NAME]...")
@click.option("--output", type=_FILE, default=results.DEFAULT_PATH, help="Results to merge into.")
@click.option(
    "--keep-traced",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Results whose traced rows to keep; only problems on the wall clock are then measured.",
)
@click.option("--commit", help="The commit to record, for a copy without .git.")
@click.option("--torch/--no-torch", default=True, help="Time PyTorch's products, if present.")
@click.option(
    "--compile-threads",
    type=click.IntRange(0, 256),
    default=0,
    help="Programs compiled at once; 0 is one a core.",
)
@click.option(
    "--regret-count",
    type=click.IntRange(1, 10_000),
    default=regret_study.PROBLEM_COUNT,
    help="Random problems.",
)
@click.option("--regret-seed", type=int, default=0, help="Seed of those problems.")
@click.option(
    "--regret-max",
    type=click.IntRange(regret_study.ALIGNMENT, flag_values.MAX_DIMENSION),
    default=regret_study.LARGEST_DIMENSION,
    help="Largest M, N and K.",
)
@click.option(
    "--regret-rivals",
    type=click.IntRange(1, 10_000),
    default=regret_study.RIVAL_COUNT,
    help="Kernels timed beside the pick.",
)
@click.option(
    "--details",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    help="A folder for each model's GPU time by kernel, its optimized HLO and its products.",
)
def run(
    names: tuple[str, ...],
    output: Path,
    keep_traced: Path | None,
    commit: str | None,
    torch: bool,
    compile_threads: int,
    regret_count: int,
    regret_seed: int,
    regret_max: int,
    regret_rivals: int,
    details: Path | None,
) -> int:
    """Measure the named suites, studies and models, or all of them.

    "quantized" names every suite and study with quantized weights, "precisions" the suites of
    fp8, int8, tf32 and f32, "ragged" those of ragged_dot, "conv" those of convolutions,
    "portable" those that force the portable kernels, and "models" every model. The exit status is 1
    if a result was wrong or a peer failed. A missed target is only reported.
    """
    saved = _open(output)
    preflight.require_writable("--output", output)
    preflight.require_backend()
    if not hardware.on_gpu():
        raise click.UsageError("JAX sees no GPU, which the benchmarks need; run `jaxgemm doctor`")
    problems = {name: suite.problems for name, suite in SUITES.items()} | {
        quantized_suites.ZERO_POINTS: quantized_suites.ZERO_POINT_PROBLEMS,
        "self-agreement": suites.SELF_AGREEMENT_PROBLEMS,
        "first-call": suites.FIRST_CALL_PROBLEMS,
        "batch-invariant": suites.BATCH_INVARIANCE_PROBLEMS,
        "regret": tuple(regret_study.random_problems(regret_count, regret_seed, regret_max)),
    }
    names = tuple(
        dict.fromkeys(x for name in names or _SECTIONS for x in _GROUPS.get(name, [name]))
    )
    chosen = {name: SUITES[name] for name in names if name in SUITES}
    kept = _keep_traced(keep_traced, names, problems) if keep_traced else {}
    problems |= {name: tuple(filter(_is_large, problems[name])) for name in kept}
    chosen |= {name: chosen[name].only(_is_large) for name in kept if name in chosen}
    names = tuple(name for name in names if name not in kept or problems[name])
    settings = Settings(compile_threads=compile_threads)
    preflight.require_memory([x for name in names for x in problems.get(name, ())], settings)
    models = [cases.CASES[name] for name in names if name in cases.CASES]
    if models:
        preflight.require_package("optax", models[0].name)
    if details:
        if not models:
            raise click.UsageError(f"--details is for whole models; add {cases.GROUP} to the names")
        details.mkdir(parents=True, exist_ok=True)

    wants_torch = any(map(peers.needs_torch, chosen.values()))
    why_no_torch = wants_torch and (peers.why_no_torch() if torch else "--no-torch was given")
    if why_no_torch:
        click.echo(f"Not timing PyTorch: {why_no_torch}.")
    environment = results.describe_environment(commit)
    click.echo(page.describe(environment))
    rerun_flags = {
        "regret": f"--regret-count={regret_count} --regret-seed={regret_seed} "
        f"--regret-max={regret_max} --regret-rivals={regret_rivals}"
    }

    shared_rows = _measure_together(names, chosen, problems, settings, not why_no_torch)
    model_rows = model_study.measure(models, compile_threads, details)

    any_wrong = False
    for name in names:
        start = perf_counter()
        click.echo(f"\n{name}")
        rows: Iterable[results.Row]
        if name in cases.CASES:
            rows = itertools.islice(model_rows, 1)
        elif name in shared_rows:
            rows = itertools.islice(shared_rows[name], len(problems[name]))
        else:
            rows = _study(name, problems.get(name, ()), settings, regret_rivals)
        traced_on = None
        if name in kept:
            rows, traced_on = kept[name].among(rows), kept[name].traced_on
        flags = rerun_flags.get(name, "")
        _echo_rows(name, saved.record(name, environment, flags, rows, traced_on))
        for check in scores.checks(name, saved.sections):
            target = f" (target {check.target}: {check.verdict})" if check.target else ""
            click.echo(f"  {check.what}: {check.measured}{target}")
        click.echo(f"  took {perf_counter() - start:.0f} s")
        any_wrong |= any(row["errors"] for row in saved.sections[name]["rows"])
    click.echo(f"\nSaved in {output}")
    return int(any_wrong)


@benchmarks.command()
@click.argument("paths", nargs=-1, required=True, type=_FILE, metavar="FILE...")
@click.option("--output", type=_FILE, default=results.DEFAULT_PATH, help="Results to merge into.")
def merge(paths: tuple[Path, ...], output: Path) -> None:
    """Take the finished suites and studies of other results files. The last file wins."""
    saved, others = _open(output), [_open(path) for path in paths]
    preflight.require_writable("--output", output)
    for path, other in zip(paths, others, strict=True):
        if not other.sections:
            raise click.UsageError(f"{path} holds no results; name the --output of a run")
    for other in others:
        saved.merge(other)
        click.echo(f"Merged {', '.join(other.sections)} into {output}")


@benchmarks.command()
@click.option("--results", "path", type=_FILE, default=results.DEFAULT_PATH, help="What to read.")
@click.option(
    "--docs",
    type=click.Path(exists=True, file_okay=False, writable=True, path_type=Path),
    default=results.ROOT / "docs",
    help="Where to write.",
)
@click.option("--png", is_flag=True, help="Also write the chart as performance.png.")
def report(path: Path, docs: Path, png: bool) -> None:
    """Write performance.md and performance.svg from a results file."""
    sections = _open(path).sections
    sections = {name: sections[name] for name in _SECTIONS if name in sections}
    if not sections:
        raise click.UsageError(f"{path} holds no results; `python -m benchmarks run` makes them")
    preflight.require_package("matplotlib", "report")
    from benchmarks import chart

    has_chart = chart.draw(sections, docs / page.CHART)
    if png:
        chart.draw(sections, (docs / page.CHART).with_suffix(".png"))
    (docs / "performance.md").write_text(page.render(sections, has_chart))
    click.echo(f"Wrote {docs / 'performance.md'}" + (f" and {page.CHART}" if has_chart else ""))


def _open(path: Path) -> results.ResultsFile:
    try:
        return results.ResultsFile(path)
    except ValueError as error:
        raise click.UsageError(str(error)) from None


def _is_large(problem: Problem) -> bool:
    return is_sustained(problem.flops)


def _keep_traced(
    path: Path, names: Sequence[str], problems: Mapping[str, Sequence[Problem]]
) -> dict[str, KeptRows]:
    earlier, kept = _open(path).sections, {}
    for name in names:
        if name in problems and name != "first-call":  # which times no product
            try:
                kept[name] = KeptRows(problems[name], earlier.get(name))
            except ValueError as error:
                raise click.UsageError(
                    f"--keep-traced={path} cannot serve {name}: {error}; run {name} without it"
                ) from None
    return kept


def _measure_together(
    names: Sequence[str],
    chosen: Mapping[str, Suite],
    problems: Mapping[str, Sequence[GemmProblem]],
    settings: Settings,
    with_torch: bool,
) -> dict[str, Iterator[results.Row]]:
    """The sections of a group take their rows in turn from one stream."""

    def named(sections: Sequence[str]) -> list[Suite]:
        return [suite for name, suite in chosen.items() if name in sections]

    quantized = {name: problems[name] for name in names if name in QUANTIZED_SECTIONS}
    streams = {
        QUANTIZED_SECTIONS: studies.quantized(quantized, settings),
        PORTABLE_SECTIONS: studies.forced(named(PORTABLE_SECTIONS), settings),
        PRECISION_SECTIONS: studies.precisions(named(PRECISION_SECTIONS), settings, with_torch),
        RAGGED_SECTIONS: studies.ragged(named(RAGGED_SECTIONS), settings, with_torch),
        CONV_SECTIONS: studies.convolutions(named(CONV_SECTIONS), settings),
    }
    plain = tuple(name for name in chosen if not any(name in group for group in streams))
    streams[plain] = studies.against_peers(named(plain), settings, with_torch)
    return {name: rows for sections, rows in streams.items() for name in sections}


def _study(
    name: str, problems: Sequence[GemmProblem], settings: Settings, rivals: int
) -> Iterator[results.Row]:
    return {  # generators, so only the one that is returned does any work
        accuracy_study.NAME: accuracy_study.measure(settings.compile_threads),
        quantize_study.NAME: quantize_study.measure(settings.compile_threads),
        "self-agreement": studies.against_itself(problems, settings),
        "first-call": studies.first_calls(problems),
        "batch-invariant": studies.batch_invariance(problems, settings),
        "regret": studies.regret(problems, rivals, settings),
    }[name]


def _echo_rows(name: str, rows: Iterable[results.Row]) -> None:
    for index, row in enumerate(rows):
        cells = tables.cells(name, row)
        for size, *rest in ([cells.keys()] if index == 0 else []) + [cells.values()]:
            click.echo(f"  {size:<32}" + " ".join(f"{text:>13}" for text in rest))


if __name__ == "__main__":
    sys.exit(invoke(benchmarks, None, "python -m benchmarks"))
