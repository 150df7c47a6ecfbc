"""`jaxgemm profile`: runs, verifies and times kernels."""

import contextlib
import io
import itertools
from pathlib import Path

import click

from jaxgemm._cli import cutlass_flags, flag_values, flags, invoke, preflight
from jaxgemm._cli.kernel_flags import KernelChoice, kernel_options
from jaxgemm._cli.row_table import RowTable
from jaxgemm._profiler import csv_report, kernels
from jaxgemm._profiler.problems.base import Problem
from jaxgemm._profiler.problems.spaces import Case, ProblemSpace
from jaxgemm._profiler.running import hardware
from jaxgemm._profiler.running.measure import Settings
from jaxgemm._profiler.sweep import Row, profile_case

# Large, short in K, small, a few rows, and odd.
_TELLING_GPU_SIZES = [
    (4096, 4096, 4096),
    (8192, 2304, 768),
    (1024, 1024, 1024),
    (16, 14336, 4096),
    (1001, 1003, 1005),
]
_TELLING_CPU_SIZES = [(512, 512, 512), (16, 1024, 1024), (101, 103, 105)]
_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def _parse_tag(item: str) -> list[tuple[str, str]]:
    column, colon, text = item.partition(":")
    if not (column and colon and item.isprintable()):
        raise ValueError("is not column:text on one line; try run:baseline")
    return [(column, text)]


_PATH = click.Path(path_type=Path, readable=False)


@click.command(
    cls=cutlass_flags.Command,
    epilog="The other flags of cutlass_profiler, such as --providers, are honoured too, or refused "
    "with what would do.",
)
@flags.problem_options
@click.option(
    "--mode",
    type=click.Choice(["profile", "enumerate"], case_sensitive=False),
    default="profile",
    help="enumerate only lists the kernels that match.",
)
@kernel_options
@flags.switch("--verification-enabled", True, "Check each result against f64.")
@flags.switch("--compare-xla", True, "Time XLA's own product too; it autotunes each shape.")
@click.option(
    "--warmup-iterations",
    type=click.IntRange(0, 10_000),
    help="Products run before each turn's timing. [default: as many as the turn times]",
)
@click.option(
    "--profiling-iterations",
    type=click.IntRange(0, 10_000),
    default=0,
    help="Products timed for each kernel. [default: 0, enough for a steady figure]",
)
@click.option(
    "--workspace-count",
    type=click.IntRange(0, 1000),
    default=0,
    help="Input sets to rotate through. [default: 0, enough to leave the cache]",
)
@click.option(
    "--seed",
    type=click.IntRange(0, 2**31 - 1),
    default=0,
    help="Of the random inputs and group sizes.",
)
@flags.switch("--sort-results-flops-per-sec", False, "End with every timed row, fastest first.")
@flags.switch("--sort-results-flops-per-byte", False, "Likewise, by operations for each byte.")
@flags.switch("--verbose", True, "Print the rows.")
@click.option("--output", type=_PATH, help="A CSV file, written as the sweep goes.")
@flags.switch("--append", False, "Add to an existing CSV file.")
@flags.switch("--overwrite", False, "Replace an existing CSV file or plot.")
@click.option(
    "--tags",
    type=flag_values.ListOf("column:text", _parse_tag),
    help="Leading CSV columns, to tell runs apart.",
)
@click.option(
    "--plot",
    type=_PATH,
    is_flag=False,
    flag_value="profile.png",
    help="Draw the sweep, as .png, .svg or .pdf. [without a path: profile.png]",
)
def profile(
    space: ProblemSpace,
    mode: str,
    choice: KernelChoice,
    verification_enabled: bool,
    compare_xla: bool,
    warmup_iterations: int | None,
    profiling_iterations: int,
    workspace_count: int,
    seed: int,
    sort_results_flops_per_sec: bool,
    sort_results_flops_per_byte: bool,
    verbose: bool,
    output: Path | None,
    append: bool,
    overwrite: bool,
    tags: tuple[tuple[str, str], ...] | None,
    plot: Path | None,
) -> int:
    """Run, verify and time kernels.

    Without --kernels it runs the planner's choice, and without sizes a few telling problems.
    The exit status is 1 if a row is Incorrect or Failed, or if nothing could run.
    """
    names_kernels = not choice.is_the_planners or mode == "enumerate"
    matches = choice.among(space.problem_type) if names_kernels else None
    if matches and mode == "enumerate":
        if output or plot:
            raise click.UsageError("--mode=enumerate only prints names; drop --output and --plot")
        click.echo("\n".join(kernel.name for kernel in matches))
        return 0

    preflight.require_backend()
    cases = _cases(space, matches, choice.wanted, seed)
    if output:
        _check_output(
            output, cases[0].problem, [column for column, _ in tags or ()], append, overwrite
        )
    elif tags or append:
        raise click.UsageError(f"{'--tags' if tags else '--append'} needs --output=FILE.csv")
    if plot:
        _check_plot(plot, output, overwrite)
    settings = Settings(
        verification_enabled, warmup_iterations, profiling_iterations, workspace_count, seed
    )
    preflight.require_memory((case.problem for case in cases), settings)
    if hardware.on_gpu():
        preflight.require_extension()

    if not verbose:
        click.get_current_context().with_resource(contextlib.redirect_stdout(io.StringIO()))
    device = hardware.device_name()
    report = output and csv_report.CsvReport(output, dict(tags or ()), device, append)
    rows: list[Row] = []
    try:
        with RowTable(len(cases)) as table:
            for number, case in enumerate(cases, 1):
                table.begin(case.problem)
                new_rows = profile_case(case, settings, compare_xla)
                with invoke.writing:
                    if report:
                        report.write(number, new_rows)
                    rows += new_rows
                table.add(new_rows)
            if sort_results_flops_per_sec:
                table.rank(rows, "TFLOP/s", lambda row: row.flops_per_second or 0)
            elif sort_results_flops_per_byte:
                table.rank(rows, "FLOP/byte", lambda row: row.problem.flops / row.problem.bytes)
    finally:
        if output and rows:
            click.echo(f"Wrote {output}")
        if plot:
            with invoke.writing:
                _draw([row for row in rows if row.seconds], device, plot)
    return int(any(row.disposition.is_error for row in rows) or not any(r.seconds for r in rows))


def _cases(
    space: ProblemSpace,
    matches: list[kernels.KernelInfo] | None,
    wanted: tuple[str, ...],
    seed: int,
) -> list[Case]:
    telling = _TELLING_GPU_SIZES if hardware.on_gpu() else _TELLING_CPU_SIZES
    space = space if hardware.on_gpu() else space.for_a_cpu()
    at_any_width = kernels.named_with_widths(space.problem_type, wanted) if wanted else frozenset()
    every_case = space.cases(matches, () if matches else telling, at_any_width, seed)
    cases = list(itertools.islice(every_case, flag_values.MAX_PROBLEMS + 1))
    if len(cases) > flag_values.MAX_PROBLEMS:
        raise click.UsageError(
            f"these flags make over {flag_values.MAX_PROBLEMS:,} problems; "
            "use shorter lists, or fix the types and layouts with --A and --B"
        )
    return cases


def _check_output(
    path: Path, example: Problem, tag_columns: list[str], append: bool, overwrite: bool
) -> None:
    preflight.require_writable("--output", path)
    header = csv_report.header(example, tag_columns)
    if repeated := [column for column in header if header.count(column) > 1]:
        raise click.UsageError(f"--tags repeats the column {repeated[0]!r}; give it another name")
    if append:
        csv_report.read(path)
    elif path.is_file() and path.stat().st_size and not overwrite:
        raise click.UsageError(f"--output={path} exists; add --append or --overwrite, or rename it")


def _check_plot(path: Path, output: Path | None, overwrite: bool) -> None:
    if path.suffix.lower() not in _PLOT_SUFFIXES:
        raise click.UsageError(f"--plot={path} must end in one of {', '.join(_PLOT_SUFFIXES)}")
    preflight.require_writable("--plot", path)
    if output and path.resolve() == output.resolve():
        raise click.UsageError(f"--plot={path} is also --output; name two files")
    if path.is_file() and path.stat().st_size and not overwrite:
        raise click.UsageError(f"--plot={path} exists; add --overwrite, or rename it")
    preflight.require_package("matplotlib", "--plot")


def _draw(timed_rows: list[Row], device: str, path: Path) -> None:
    if not timed_rows:
        click.echo(f"Nothing was timed, so {path} was not drawn")
        return
    from jaxgemm._profiler import plot

    plot.draw(timed_rows, device, path)
    click.echo(f"Wrote {path}")
