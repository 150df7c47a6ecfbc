"""The CSV report. Columns that CUTLASS's profiler also has bear its names."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from jaxgemm._profiler.csv_file import CsvFile
from jaxgemm._profiler.problems.base import Problem
from jaxgemm._profiler.running.measure import Disposition
from jaxgemm._profiler.sweep import Row

_FORMULA_STARTS = ("=", "+", "-", "@")


def header(example: Problem, tags: Sequence[str]) -> list[str]:
    blank = Row(example, "", Disposition.NOT_VERIFIED)
    return [_as_text(name) for name in [*tags, *_fields(blank, 0, "")]]


class CsvReport:
    """Each problem's rows are on disk before the next starts; until then the file is untouched."""

    def __init__(self, path: Path, tags: Mapping[str, str], device: str, append: bool) -> None:
        self._path, self._tags, self._device = path, tags, device
        self._open = CsvFile.extend if append else CsvFile.create
        self._file: CsvFile | None = None

    def write(self, problem_number: int, rows: Sequence[Row]) -> None:
        if self._file is None:
            self._file = self._open(self._path, header(rows[0].problem, list(self._tags)))
        records = ({**self._tags, **_fields(row, problem_number, self._device)} for row in rows)
        self._file.append(
            {_as_text(name): _cell(value) for name, value in record.items()} for record in records
        )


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
