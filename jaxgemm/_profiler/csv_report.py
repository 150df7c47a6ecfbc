"""The CSV report. Columns that CUTLASS's profiler also has bear its names."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

from jaxgemm._profiler.measure import Disposition
from jaxgemm._profiler.problem import Problem
from jaxgemm._profiler.sweep import Row

_FORMULA_STARTS = ("=", "+", "-", "@")


def header(example: Problem, tags: Sequence[str]) -> list[str]:
    blank = Row(example, "", Disposition.NOT_VERIFIED)
    return [_as_text(name) for name in [*tags, *_fields(blank, 0, "")]]


def existing_header(path: Path) -> list[str] | None:
    """None if the file is absent or empty."""
    if not path.is_file():
        return None
    with path.open(newline="", encoding="utf-8", errors="replace") as file:
        line = file.readline(1 << 16)
    return next(csv.reader([line])) if line else None


class CsvReport:
    """Each problem's rows are on disk before the next starts; until then the file is untouched."""

    def __init__(self, path: Path, tags: Mapping[str, str], device: str, append: bool) -> None:
        self._path, self._tags, self._device = path, tags, device
        self._has_header = append and existing_header(path) is not None

    def write(self, problem_number: int, rows: Sequence[Row]) -> None:
        with self._path.open(
            "a" if self._has_header else "w", newline="", encoding="utf-8"
        ) as file:
            writer = csv.writer(file, lineterminator="\n")
            if not self._has_header:
                writer.writerow(header(rows[0].problem, list(self._tags)))
            self._has_header = True
            for row in rows:
                fields = _fields(row, problem_number, self._device)
                writer.writerow(_cell(value) for value in [*self._tags.values(), *fields.values()])


def _fields(row: Row, problem_number: int, device: str) -> dict[str, object]:
    problem = row.problem
    return {
        "Problem": problem_number,
        "Provider": "jaxgemm",
        "OperationKind": problem.kind,
        "Operation": row.kernel,
        "Disposition": row.disposition,
        **problem.arguments(),
        "Bytes": problem.bytes,
        "Flops": problem.flops,
        "Flops/Byte": problem.flops / problem.bytes,
        "Runtime": row.seconds and row.seconds * 1e3,
        "GB/s": row.bytes_per_second and row.bytes_per_second / 1e9,
        "GFLOPs": row.flops_per_second and row.flops_per_second / 1e9,
        "FloorFraction": row.floor_fraction,
        "XlaRuntime": row.xla_seconds and row.xla_seconds * 1e3,
        "SpeedupOverXla": row.speedup_over_xla,
        "PlannerPick": int(row.is_pick),
        "PlannerEstimate": row.estimated_seconds and row.estimated_seconds * 1e3,
        "LossToBest": row.loss_to_best,
        "Device": device,
        "Reason": row.reason,
    }


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.7g}"
    return _as_text(value) if isinstance(value, str) else value


def _as_text(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the text as a formula."""
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
