"""The CSV report. Columns that CUTLASS's profiler also has bear its names."""

import csv
import io
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from jaxgemm._profiler.problems.base import Problem
from jaxgemm._profiler.running.measure import Disposition
from jaxgemm._profiler.sweep import Row

_BYTE_ORDER_MARK = "\ufeff"
_KEY_COLUMNS = ("Operation", "Disposition")  # every report has these
_FORMULA_STARTS = ("=", "+", "-", "@")


def header(example: Problem, tags: Sequence[str]) -> list[str]:
    blank = Row(example, "", Disposition.NOT_VERIFIED)
    return [_as_text(name) for name in [*tags, *_fields(blank, 0, "")]]


class CsvReport:
    """Each problem's rows are on disk before the next starts; until then the file is untouched.

    It appends by column name, to a report as an editor, a spreadsheet or another version of jaxgemm
    may have left it. A column that a row lacks stays empty.
    """

    def __init__(self, path: Path, tags: Mapping[str, str], device: str, append: bool) -> None:
        self._path, self._tags, self._device, self._appends = path, tags, device, append
        self._columns: list[str] = []
        self._line_end = "\n"

    def write(self, problem_number: int, rows: Sequence[Row]) -> None:
        if not self._columns:
            self._begin(header(rows[0].problem, list(self._tags)))
        records = ({**self._tags, **_fields(row, problem_number, self._device)} for row in rows)
        cells = ({_as_text(name): _cell(x) for name, x in record.items()} for record in records)
        _write(self._path, "a", self._lines(map(row.get, self._columns) for row in cells))

    def _begin(self, columns: list[str]) -> None:
        """Readies the file for rows with these columns. Those that it lacks go at its end."""
        text, rows = read(self._path) if self._appends else ("", [])
        old, *body = rows or [[]]
        self._columns = old + [name for name in columns if name not in old]
        if rows and (line_end := re.search("\r\n?|\n", text)):
            self._line_end = line_end[0]
        if not rows:
            _write(self._path, "w", self._lines([columns]))
        elif (width := len(self._columns)) > len(old):
            padded = [(row + [""] * width)[:width] for row in body]
            mark = _BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else ""
            _replace(self._path.resolve(), mark + self._lines([self._columns, *padded]))
        elif not text.endswith(("\n", "\r")):
            _write(self._path, "a", self._line_end)

    def _lines(self, rows: Iterable[Iterable[object]]) -> str:
        text = io.StringIO()
        csv.writer(text, lineterminator=self._line_end).writerows(rows)
        return text.getvalue()


def _write(path: Path, mode: str, text: str) -> None:
    with path.open(mode, newline="", encoding="utf-8") as file:
        file.write(text)


def _replace(target: Path, text: str) -> None:
    """Through a draft, so that a full disk or Ctrl-C leaves the old file whole."""
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        _write(draft, "w", text)
        shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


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


class NotAReport(ValueError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"cannot append to {path}: {cause}, or name a new file")


def read(path: Path) -> tuple[str, list[list[str]]]:
    """The text and the rows that are not blank. Raises NotAReport if rows cannot be added."""
    try:
        text = path.read_bytes().decode() if path.is_file() else ""
    except UnicodeDecodeError:
        raise NotAReport(path, "it is not UTF-8 text; save it as 'CSV UTF-8'") from None
    lines = io.StringIO(text.removeprefix(_BYTE_ORDER_MARK), newline="")
    reader, rows = csv.reader(lines, strict=True), []
    try:
        for row in reader:
            if not any(cell.strip() for cell in row):
                continue
            rows.append(row)
            if len(rows) == 1 and not set(_KEY_COLUMNS) <= set(row):
                raise NotAReport(path, _why_no_header(row, reader.line_num))
            if any(row[len(rows[0]) :]):
                cause = f"line {reader.line_num} has {len(row)} cells for {len(rows[0])} columns"
                raise NotAReport(path, f"{cause}; mend that line")
    except csv.Error as error:
        cause = f"line {reader.line_num} is not comma-separated values ({error}); mend that line"
        raise NotAReport(path, cause) from None
    return text, rows


def _why_no_header(row: Sequence[str], line: int) -> str:
    text = ",".join(row)
    if separator := re.search(r"Operation(\W+)Disposition", text):
        return f"its columns are separated by {separator[1]!r}; save it with plain commas"
    return (
        f"line {line}, {text[:40]!r}, lacks the columns {' and '.join(_KEY_COLUMNS)}; "
        "start the file with a report's header"
    )
