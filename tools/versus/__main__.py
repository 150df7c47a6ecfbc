"""`python -m tools.versus OLD NEW`: compares the bits and the times of two builds."""

import fnmatch
import sys
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import monotonic

import click

from jaxgemm._cli import preflight
from jaxgemm._cli.invoke import invoke
from jaxgemm._profiler.running import hardware
from tools.versus import report
from tools.versus.cases import all_cases
from tools.versus.pair import Pair, time_rounds
from tools.versus.runner import CORES
from tools.workers import WorkerError, affordable

_ROUNDS = (3, 6, 12, 24)  # of each trace; only cases that are in doubt go on to the next
_BITS_SHARE, _TIMES_SHARE = 0.6, 0.93  # of the budget, by which each is to end
_SHOWN = 20


def _build(_context: click.Context, _parameter: click.Parameter, folder: Path) -> Path:
    if not list(folder.glob("jaxgemm/_native*.so")):
        raise click.BadParameter(
            f"{folder} has no jaxgemm/_native*.so; make one with `pip install --no-deps --target "
            f"{folder} CHECKOUT`"
        )
    return folder.resolve()


_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command(context_settings={"show_default": True})
@click.argument("old", type=_FOLDER, callback=_build)
@click.argument("new", type=_FOLDER, callback=_build)
@click.option("--seconds", type=click.IntRange(1, 10**6), default=300, help="The budget, roughly.")
@click.option("-k", "patterns", multiple=True, help="Only names that contain this; * is any text.")
@click.option("--output", type=click.Path(path_type=Path), help="Write every case's line here.")
@click.option(
    "--pairs", type=click.IntRange(1, 32), help="Of workers. [default: by cores and memory]"
)
@click.option("--on-cpu", is_flag=True, help="Allow a run without a GPU, where no kernel runs.")
def versus(
    old: Path,
    new: Path,
    seconds: int,
    patterns: tuple[str, ...],
    output: Path | None,
    pairs: int | None,
    on_cpu: bool,
) -> int:
    """Run the same cases on the jaxgemm packages in the folders OLD and NEW.

    A case is named for its kernel and epilogue, or by its flags of `jaxgemm profile`. The exit
    status is 1 if one differs in its bits, or is surely over 1% slower.
    """
    start = monotonic()
    preflight.require_extension()
    if output:
        preflight.require_writable("--output", output)
    findings = [
        report.Finding(case)
        for case in all_cases()
        if any(fnmatch.fnmatchcase(case.name, f"*{x}*") for x in patterns or [""])
    ]
    if not findings:
        raise click.UsageError(f"no case matches -k {list(patterns)}; try -k 'pingpong*bias'")
    count = pairs or max(affordable(CORES, hardware.ask_driver("memory.total")) // 2, 1)
    team = [Pair([old, new], count) for _ in range(count)]
    try:
        (platform, card), _ = team[0].ask_both("device")
        if platform != "gpu" and not on_cpu:
            raise click.ClickException("JAX sees no NVIDIA GPU; run `jaxgemm doctor`")
        click.echo(f"{len(findings)} cases on {card}, from {monotonic() - start:.0f} s")
        queue, bits_end = deque(findings), start + _BITS_SHARE * seconds
        with ThreadPoolExecutor(count) as threads:
            list(threads.map(lambda pair: pair.compare_bits(queue, bits_end), team))
        differing = sum(bool(x.difference) for x in findings)
        click.echo(f"Bits compared at {monotonic() - start:.0f} s: {differing} cases differ")
        for rounds in _ROUNDS:
            if monotonic() < (times_end := start + _TIMES_SHARE * seconds):
                time_rounds(team, rounds, times_end)
                click.echo(f"Up to {rounds} more rounds timed at {monotonic() - start:.0f} s")
    except WorkerError as error:
        raise click.ClickException(f"a worker could not start. {error}") from None
    finally:
        for pair in team:
            pair.stop()
    if output:
        output.write_text("".join(f"{line}\n" for line in report.lines(findings, len(findings))))
    click.echo("\n".join(report.lines(findings, _SHOWN)))
    has_fault = any(x.difference or x.is_slower for x in findings)
    return int(
        has_fault or any(pair.has_failed for pair in team) or not any(x.ran for x in findings)
    )


if __name__ == "__main__":
    sys.exit(invoke(versus, None, "python -m tools.versus"))
