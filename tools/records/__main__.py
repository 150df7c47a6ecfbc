"""Write a record, or compare it with an earlier one. No GPU is needed.

python -m tools.records lowering --output before
python -m tools.records lowering --against before -k 'ragged/*'
python -m tools.records compare before after
"""

import difflib
import fnmatch
import importlib
import pkgutil
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import click

Record = dict[str, str]

_RECORDS = [
    module.name
    for module in pkgutil.iter_modules([str(Path(__file__).parent)])
    if not module.name.startswith("_")
]
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def collect(entries: Iterable[tuple[str, str]]) -> Record:
    record: Record = {}
    for name, text in entries:
        if name in record:
            raise ValueError(f"Two entries are named {name!r}, so one would hide the other.")
        record[name] = "".join(f"{line}\n" for line in text.splitlines())
    return record


def formatted(record: Record) -> str:
    """Each name on a line of its own, with its text below, indented by a tab."""
    return "".join(
        f"{name}\n" + "".join(f"\t{line}\n" for line in text.splitlines())
        for name, text in record.items()
    )


def read(path: Path, wanted: Callable[[str], bool]) -> Record:
    entries: list[tuple[str, list[str]]] = []
    for line in path.read_text().splitlines(keepends=True):
        if not line.startswith("\t"):
            entries.append((line.rstrip("\n"), []))
        elif entries:
            entries[-1][1].append(line[1:])
        else:
            raise click.UsageError(f"{path} is no record: it does not begin with a name.")
    return collect((name, "".join(lines)) for name, lines in entries if wanted(name))


def print_differences(old: Record, new: Record, most_lines: int) -> int:
    """Returns how many entries differ."""
    names = old | new
    differing = [name for name in names if old.get(name) != new.get(name)]
    for name in differing:
        if name not in old or name not in new:
            click.echo(f"{'added' if name in new else 'removed'}: {name}")
            continue
        click.echo(f"changed: {name}")
        diff = difflib.unified_diff(old[name].splitlines(), new[name].splitlines(), n=1)
        lines = list(diff)[2:]  # The first two would name files.
        for line in lines[:most_lines]:
            click.echo(f"  {line.rstrip()}")
        if len(lines) > most_lines:
            click.echo(f"  ... and {len(lines) - most_lines} more lines")
    click.echo(f"{len(differing)} of {len(names)} entries differ.")
    return len(differing)


@click.command()
@click.argument("record", type=click.Choice([*_RECORDS, "compare"]))
@click.argument("inputs", nargs=-1)
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write here.")
@click.option("--against", type=_FILE, help="Compare with this earlier record.")
@click.option("-k", "patterns", multiple=True, help="Only names that contain this; * is any text.")
@click.option("--lines", default=20, show_default=True, help="Most lines shown of a difference.")
def main(
    record: str,
    inputs: tuple[str, ...],
    output: Path | None,
    against: Path | None,
    patterns: tuple[str, ...],
    lines: int,
) -> None:
    """Make a record and print it, or `compare OLD NEW`. Exits with 1 if two records differ."""

    def wanted(name: str) -> bool:
        return not patterns or any(fnmatch.fnmatchcase(name, f"*{p}*") for p in patterns)

    if record == "compare":
        if len(inputs) != 2:
            raise click.UsageError(f"compare takes two files, OLD and NEW, but got {len(inputs)}.")
        against, later = (_FILE(path) for path in inputs)
        made = read(later, wanted)
    else:
        module = importlib.import_module(f"{__package__}.{record}")
        made = collect(entry for entry in module.entries(wanted, *inputs) if wanted(entry[0]))
    if not made:
        raise click.UsageError(f"The record has no entry, with -k {list(patterns)}.")
    if output is not None:
        output.write_text(formatted(made))
    if against is not None:
        sys.exit(1 if print_differences(read(against, wanted), made, lines) else 0)
    if output is None:
        click.echo(formatted(made), nl=False)


if __name__ == "__main__":
    main()
