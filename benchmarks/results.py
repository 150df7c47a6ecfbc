"""The results file: a section for each suite or study, with what it was measured on."""

import datetime
import json
import os
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from jaxgemm._profiler.problems.base import Problem
from jaxgemm._profiler.running import hardware
from jaxgemm._profiler.running.hardware import installed_version
from jaxgemm._timer.timing import is_sustained

ROOT = Path(__file__).parent.parent
DEFAULT_PATH = ROOT / "benchmarks" / "results.json"

Row = dict[str, Any]


class Section(TypedDict):
    environment: dict[str, str]
    flags: str  # those that a rerun needs
    rows: list[Row]
    traced_on: NotRequired[dict[str, str]]  # the environment of rows kept from an earlier run


class ResultsFile:
    """A section replaces its earlier self only once it is whole; until then it is "unfinished"."""

    def __init__(self, path: Path) -> None:
        """Raises ValueError if the path holds something else, which saving would destroy."""
        self.path = path.resolve()
        self.sections: dict[str, Section] = {}
        self.unfinished: dict[str, Section] = {}
        if path.exists():
            try:
                content = json.loads(path.read_text())
                self.sections, self.unfinished = content["sections"], content["unfinished"]
            except (ValueError, KeyError, TypeError):
                raise ValueError(f"{path} is not a results file; name another path") from None

    def record(
        self,
        name: str,
        environment: dict[str, str],
        flags: str,
        rows: Iterable[Row],
        traced_on: dict[str, str] | None = None,
    ) -> Iterator[Row]:
        """Saves each row as it comes, and passes it on."""
        section = self.unfinished[name] = Section(environment=environment, flags=flags, rows=[])
        if traced_on:
            section["traced_on"] = traced_on
        for row in rows:
            section["rows"].append(row)
            self.save()
            yield row
        self.sections[name] = self.unfinished.pop(name)
        self.save()

    def merge(self, other: "ResultsFile") -> None:
        """Takes its whole sections, in place of any of the same names."""
        self.sections |= other.sections
        self.unfinished = {x: y for x, y in self.unfinished.items() if x not in other.sections}
        self.save()

    def save(self) -> None:
        content = {"sections": self.sections, "unfinished": self.unfinished}
        draft = self.path.with_name(f".{self.path.name}.{os.getpid()}")
        try:
            draft.write_text(json.dumps(content, indent=1) + "\n")
            draft.replace(self.path)
        finally:
            draft.unlink(missing_ok=True)


class KeptRows:
    """An earlier run's traced rows, so that a run need measure only the large problems."""

    def __init__(self, problems: Sequence[Problem], earlier: Section | None) -> None:
        """Raises ValueError if the earlier section lacks one of the small problems."""
        rows = earlier["rows"] if earlier else []
        self._count = len(problems)
        self._rows: dict[int, Row] = {}
        for index, problem in enumerate(problems):
            if is_sustained(problem.flops):
                continue
            if index >= len(rows) or rows[index]["size"] != problem.size:
                raise ValueError(f"it has no row for {problem.size}")
            self._rows[index] = rows[index]
        self.traced_on = None
        if earlier and self._rows:
            self.traced_on = earlier.get("traced_on", earlier["environment"])

    def among(self, large_rows: Iterable[Row]) -> Iterator[Row]:
        """Every problem's row, in order."""
        measured = iter(large_rows)
        for index in range(self._count):
            yield self._rows[index] if index in self._rows else next(measured)


def is_measured(row: Row) -> bool:
    """Otherwise the row only holds a problem's place."""
    return row.get("microseconds") != {} or bool(row["errors"] or row.get("same"))


def microseconds(seconds: float) -> float:
    return round(seconds * 1e6, 3)


def describe_environment(commit: str | None) -> dict[str, str]:
    facts = {
        "device": hardware.device_name(),
        "driver": hardware.ask_driver("driver_version"),
        "jax": installed_version("jax"),
        "torch": installed_version("torch"),
        "commit": commit or _checked_out_commit(),
        "date": datetime.date.today().isoformat(),
    }
    return {name: value for name, value in facts.items() if value}


def describe(environment: dict[str, str]) -> str:
    bare = ("device", "date")
    return ", ".join(text if key in bare else f"{key} {text}" for key, text in environment.items())


def _checked_out_commit() -> str:
    if not (ROOT / ".git").exists():
        return ""
    command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    try:
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    except OSError:
        return ""
