"""`python -m benchmarks run` measures; `python -m benchmarks report` writes the pages."""

import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from time import perf_counter

import click

from benchmarks import peers, results
from benchmarks.benchmark import Benchmark, Run, Sections
from benchmarks.catalog import BENCHMARKS, GROUPS
from benchmarks.report import pages
from benchmarks.studies import einsums, regret
from benchmarks.studies.programs import Case
from benchmarks.suites.suite import Suite
from jaxgemm._cli import flag_values, preflight
from jaxgemm._cli.invoke import invoke
from jaxgemm._profiler.running import hardware
from jaxgemm._profiler.running.measure import Settings
from tools import workers

_NAMES = [*BENCHMARKS, *GROUPS]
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
    help="A suite's problems compiled at once; 0 is one a core.",
)
@click.option(
    "--processes",
    type=click.IntRange(0, 256),
    show_default="as many as fit",
    help="Those that compile programs and einsums. With 0, this one compiles and times them.",
)
@click.option(
    "--compile-seconds",
    type=click.FloatRange(0, min_open=True),
    default=Run.compile_seconds,
    help="After which a program or an einsum is given up, so that the rest are timed.",
)
@click.option("--take-all", is_flag=True, help="Also time programs and einsums with all taken.")
@click.option("--small", is_flag=True, help="Rehearse programs and einsums, on a CPU too.")
@click.option(
    "--einsum-count", type=click.IntRange(1, 10_000), default=einsums.COUNT, help="Random einsums."
)
@click.option("--einsum-seed", type=click.IntRange(0, 2**30), default=0, help="That of the first.")
@click.option(
    "--regret-count",
    type=click.IntRange(1, 10_000),
    default=regret.PROBLEM_COUNT,
    help="Random problems.",
)
@click.option("--regret-seed", type=int, default=0, help="Seed of those problems.")
@click.option(
    "--regret-max",
    type=click.IntRange(regret.ALIGNMENT, flag_values.MAX_DIMENSION),
    default=regret.LARGEST_DIMENSION,
    help="Largest M, N and K.",
)
@click.option(
    "--regret-rivals",
    type=click.IntRange(1, 10_000),
    default=regret.RIVAL_COUNT,
    help="Kernels timed beside the pick.",
)
@click.option(
    "--details",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    help="A folder for each program's GPU time by kernel, its optimized HLO and its products.",
)
def run(
    names: tuple[str, ...],
    output: Path,
    keep_traced: Path | None,
    commit: str | None,
    torch: bool,
    compile_threads: int,
    processes: int | None,
    compile_seconds: float,
    take_all: bool,
    small: bool,
    einsum_count: int,
    einsum_seed: int,
    regret_count: int,
    regret_seed: int,
    regret_max: int,
    regret_rivals: int,
    details: Path | None,
) -> int:
    """Measure the named programs, suites and studies, or all of them.

    "programs" names every program, and "models" those in benchmarks/programs/steps/. "quantized"
    names every suite and study with quantized weights, "precisions" the suites of fp8, int8, tf32
    and f32, "ragged" those of ragged_dot, "conv" those of convolutions, and "portable" those that
    force the portable kernels. The exit status is 1 if a result was wrong, or anything failed. A
    missed target is only reported.
    """
    saved = _open(output)
    preflight.require_writable("--output", output)
    known = BENCHMARKS | {
        "regret": regret.study(regret_count, regret_seed, regret_max, regret_rivals),
        "einsums": einsums.study(einsum_count, einsum_seed),
    }
    named = {x: known[x] for name in names or known for x in GROUPS.get(name, [name])}
    chosen = _in_running_order(list(named.values()))
    _require_device(chosen, small, saved)
    kept = _keep_traced(keep_traced, chosen) if keep_traced else {}
    chosen = [x.only_large() if x.name in kept else x for x in chosen]
    chosen = [x for x in chosen if x.problems or x.name not in kept]
    settings = Settings(compile_threads=compile_threads)
    preflight.require_memory([problem for x in chosen for problem in x.problems], settings)
    for program in (x.program for x in chosen if isinstance(x, Case)):
        for package in program.needs:
            preflight.require_package(package, program.name)
    if details:
        if not any(x.has_own_processes for x in chosen):
            raise click.UsageError(f"--details is for programs; add {Case.group} to the names")
        details.mkdir(parents=True, exist_ok=True)

    wanted = {peer for x in chosen if isinstance(x, Suite) for peer in x.peers}
    wants_torch = any(peers.PEERS[peer].needs_torch for peer in wanted)
    why_no_torch = wants_torch and (peers.why_no_torch() if torch else "--no-torch was given")
    if why_no_torch:
        click.echo(f"Not timing PyTorch: {why_no_torch}.")
    environment = results.describe_environment(commit)
    click.echo(results.describe(environment))

    if processes is None:
        processes = workers.affordable(1, hardware.ask_driver("memory.total"))
    how = Run(settings, not why_no_torch, details, processes, small, take_all, compile_seconds)
    streams = _streams(chosen, how)
    for benchmark in chosen:
        name, start = benchmark.name, perf_counter()
        click.echo(f"\n{name}")
        rows: Iterable[results.Row] = itertools.islice(
            streams[type(benchmark)], benchmark.row_count
        )
        traced_on = None
        if name in kept:
            rows, traced_on = kept[name].among(rows), kept[name].traced_on
        _echo_rows(benchmark, saved.record(name, environment, benchmark.flags, rows, traced_on))
        _echo_checks(benchmark, saved.sections)
        click.echo(f"  took {perf_counter() - start:.0f} s")
    click.echo(f"\nSaved in {output}")
    return int(any(row["errors"] for x in chosen for row in saved.sections[x.name]["rows"]))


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
    """Print the verdicts of a results file, and write its pages.

    Those are performance.md, results.md and performance.svg, and the table in the README.md that
    lies beside their folder. They give no targets or verdicts.
    """
    saved = _open(path).sections
    sections = {name: saved[name] for name in BENCHMARKS if name in saved}
    if not sections:
        raise click.UsageError(f"{path} holds no results; `python -m benchmarks run` makes them")
    preflight.require_package("matplotlib", "report")
    from benchmarks.report import chart

    for name in sections:
        click.echo(name)
        _echo_checks(BENCHMARKS[name], sections)
    has_chart = chart.draw(sections, docs / pages.CHART)
    if png:
        chart.draw(sections, (docs / pages.CHART).with_suffix(".png"))
    written = [docs / pages.CHART] if has_chart else []
    for page, text in pages.render(sections, docs.resolve(), has_chart).items():
        page.write_text(text)
        written.append(page)
    click.echo(f"Wrote {', '.join(page.name for page in written)}")


def _open(path: Path) -> results.ResultsFile:
    try:
        return results.ResultsFile(path)
    except ValueError as error:
        raise click.UsageError(str(error)) from None


def _in_running_order(chosen: Sequence[Benchmark]) -> list[Benchmark]:
    """Other processes come first, one class at a time: this one never gives back GPU memory."""
    return sorted(chosen, key=lambda x: (not x.has_own_processes, not isinstance(x, Case)))


def _require_device(chosen: Sequence[Benchmark], small: bool, saved: results.ResultsFile) -> None:
    others = [x.name for x in chosen if not x.has_own_processes]
    if small and others:
        raise click.UsageError(f"--small is for programs and einsums; leave out {others[0]}")
    if small and saved.path == results.DEFAULT_PATH.resolve():
        raise click.UsageError("the times of --small are not to be published; give an --output")
    if not others:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    preflight.require_backend()
    if not (small or hardware.on_gpu()):
        raise click.UsageError("JAX sees no GPU, which the benchmarks need; run `jaxgemm doctor`")


def _keep_traced(path: Path, chosen: Sequence[Benchmark]) -> dict[str, results.KeptRows]:
    earlier, kept = _open(path).sections, {}
    for name, problems in ((x.name, x.problems) for x in chosen if x.problems and x.takes_turns):
        try:
            kept[name] = results.KeptRows(problems, earlier.get(name))
        except ValueError as error:
            raise click.UsageError(
                f"--keep-traced={path} cannot serve {name}: {error}; run {name} without it"
            ) from None
    return kept


def _streams(chosen: Sequence[Benchmark], run: Run) -> dict[type, Iterator[results.Row]]:
    """The benchmarks of one class take their rows in turn from one stream."""
    kinds = {type(x) for x in chosen}
    return {kind: kind.measure([x for x in chosen if type(x) is kind], run) for kind in kinds}


def _echo_rows(benchmark: Benchmark, rows: Iterable[results.Row]) -> None:
    for index, cells in enumerate(map(benchmark.cells, rows)):
        for size, *rest in ([cells.keys()] if index == 0 else []) + [cells.values()]:
            click.echo(f"  {size:<32}" + " ".join(f"{text:>13}" for text in rest))


def _echo_checks(benchmark: Benchmark, sections: Sections) -> None:
    for check in benchmark.checks(sections):
        target = f" (target {check.target}: {check.verdict})" if check.target else ""
        click.echo(f"  {check.what}: {check.measured}{target}")


if __name__ == "__main__":
    sys.exit(invoke(benchmarks, None, "python -m benchmarks"))
