"""A sweep's file, in JSON Lines: its conditions, and then a row for each problem."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import click

from jaxgemm._base import extension
from tools.costs.families import FAMILIES

OURS, XLA = "jaxgemm", "xla"
CARD_FACTS = (
    *("name", "compute_capability", "sm_count"),
    *("shared_memory_bytes", "l2_bytes", "memory_bytes_per_second"),
)


class Conditions(NamedTuple):
    """What all rows of a file have in common."""

    card: dict[str, Any]  # CARD_FACTS
    seed: int
    largest: int
    sustained: bool
    on_cpu: bool

    @property
    def device(self) -> Any:
        return extension.native().Device(**self.card)


class Row(NamedTuple):
    family: str
    number: int
    flags: str
    microseconds: dict[str, float]  # by the glob that forces the plan
    failures: dict[str, str]
    versus: dict[str, float]  # the microseconds of the planner's pick and of XLA, if asked for


def read(path: Path) -> tuple[Conditions, list[Row]]:
    *lines, _unfinished = path.read_bytes().split(b"\n")
    try:
        head, *rest = map(json.loads, lines)
        conditions, rows = Conditions(**head["conditions"]), [Row(**row) for row in rest]
    except (ValueError, TypeError, KeyError):
        raise click.UsageError(f"{path} is not a file that tools.sweep wrote") from None
    return conditions, [row for row in rows if row.family in FAMILIES]


def read_from_gpu(path: Path) -> tuple[Conditions, list[Row]]:
    conditions, rows = read(path)
    if conditions.on_cpu:
        raise click.UsageError(f"{path} was timed on a CPU; run tools.sweep without --on-cpu")
    return conditions, rows


def start(path: Path, conditions: Conditions, versions: dict[str, str]) -> None:
    path.write_text(json.dumps({"conditions": conditions._asdict(), "versions": versions}) + "\n")


def drop_unfinished_line(path: Path) -> None:
    with path.open("r+b") as file:
        file.truncate(file.read().rfind(b"\n") + 1)


def append(path: Path, rows: list[Row]) -> None:
    with path.open("a") as file:
        file.write("".join(json.dumps(row._asdict()) + "\n" for row in rows))
