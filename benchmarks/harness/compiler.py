"""Traces, lowers and compiles a job, with no array on the device."""

import contextlib
import io
import pickle
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
from jax.experimental import serialize_executable
from jax.stages import Compiled

import jaxgemm
from benchmarks.harness.trial import PLAIN, Function, Job, Trial, blank_row
from benchmarks.results import Row
from jaxgemm._compare.difference import by_result
from jaxgemm._compare.sides import Side, first_alike, peak_bytes
from jaxgemm._profiler.running.measure import Disposition, first_line
from jaxgemm._timer.compilation import UNTUNED, Compile, compiling_alike, graph_options


@dataclass(frozen=True)
class Contestant:
    program: Compiled
    feedback: Mapping[int, int]
    places: Sequence[int]  # of its arguments, among those that are drawn
    picker: Compiled | None  # of its results, to those that must agree
    groups: Mapping[str, Sequence[int]]  # of those


@dataclass(frozen=True)
class Heat:
    """A job that is ready to run. With no contestants, its row is already whole."""

    name: str
    row: Row
    contestants: Mapping[str, Contestant] = field(default_factory=dict)
    draw: Compiled | None = None
    tolerance: float = 0.0
    products: int = 1
    by_trace: bool = False
    failed_to_compile: bool = False


@dataclass(frozen=True)
class Ticket:
    """What a compiling process hands to the timing one, which then need not trace anything."""

    job: Job
    whole_row: Row | None = None  # if nothing is left to time
    heat: bytes | None = None  # without it, the timing process compiles the job for itself


class Compiler:
    def __init__(self, details: Path | None) -> None:
        self._details = details

    def ticket(self, job: Job) -> Ticket:
        heat = prepared(job, self._details)
        if heat.failed_to_compile:  # its autotuner may have lacked the memory that others held
            return Ticket(job)
        if not heat.contestants:
            return Ticket(job, whole_row=heat.row)
        try:
            _Pickler(file := io.BytesIO()).dump(heat)
        except Exception:  # as for a program with a host callback, such as `equinox.error_if`
            return Ticket(job)
        return Ticket(job, heat=file.getvalue())


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Compiled):
            return _loaded, serialize_executable.serialize(value)
        return NotImplemented


def _loaded(serialized: bytes, in_tree: Any, out_tree: Any) -> Compiled:
    return serialize_executable.deserialize_and_load(
        serialized, in_tree, out_tree, execution_devices=jax.local_devices()[:1]
    )


def prepared(job: Job, details: Path | None) -> Heat:
    """A variant that fails says so in the row, and the others still run."""
    row, sides = blank_row(job), {}
    with noting_failure(row, "inputs"):
        trial = job.trial()
        row |= trial.facts
        sides = _lowered(trial, row)
        _predict(trial, sides, row, details and details / job.name)
    if PLAIN not in sides:
        return Heat(job.name, row)
    alike = first_alike(sides)
    row["same"] = {name: first for name, first in alike.items() if first != name}
    distinct = {name: side for name, side in sides.items() if alike[name] == name}
    if len(distinct) == 1:
        return Heat(job.name, row)
    return _compiled(job.name, trial, distinct, row)


@contextlib.contextmanager
def noting_failure(row: Row, part: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # tracing a model can raise anything
        row["errors"][part] = f"{Disposition.FAILED}: {type(error).__name__}: {first_line(error)}"


def _lowered(trial: Trial, row: Row) -> dict[str, Side]:
    sides = {}
    for name, variant in trial.variants.items():
        with noting_failure(row, name):
            shapes = trial.inputs.shapes[variant.inputs]
            sides[name] = Side.of(variant.fn, shapes, trial.donate_argnums)
    return sides


def _predict(trial: Trial, sides: Mapping[str, Side], row: Row, stem: Path | None) -> None:
    for name in (name for name in sides if trial.variants[name].explained):
        with noting_failure(row, f"explain of {name}"):
            found = jaxgemm.explain(*trial.variants[name].explained)
            row["predicted"][name] = {
                "speedup": found.predicted_speedup,
                "products": len(found),
                "taken": found.taken,
                "share_of_work": found.share_of_work,
            }
            if stem:
                Path(f"{stem}.{name}.products.txt").write_text(f"{found}\n")


def _compiled(name: str, trial: Trial, sides: Mapping[str, Side], row: Row) -> Heat:
    with compiling_alike() as compile:
        programs = {x: compile(side.lowered, graph_options()) for x, side in sides.items()}
        draw = compile(trial.inputs.traced.lower(), UNTUNED)
        pickers = {x: _picker(trial.compared, side, compile) for x, side in sides.items()}
    contestants, drawn = {}, None
    with noting_failure(row, "inputs"):
        drawn = draw.result()
    for x, side in sides.items():
        with noting_failure(row, x):
            program, (picker, groups) = programs[x].result(), pickers[x]
            places = trial.inputs.places[trial.variants[x].inputs]
            contestants[x] = Contestant(
                program, side.feedback, places, picker.result() if picker else None, groups
            )
            row["peak_bytes"][x] = peak_bytes(program)
    return Heat(
        name,
        row,
        contestants if drawn and PLAIN in contestants else {},
        drawn,
        trial.tolerance,
        trial.products,
        trial.by_trace,
        failed_to_compile=not drawn or len(contestants) < len(sides),
    )


def _picker(
    compared: Function | None, side: Side, compile: Compile
) -> tuple[Future[Compiled] | None, dict[str, list[int]]]:
    picker = None
    if compared:
        side = Side.of(compared, [side.result_tree.unflatten(side.traced.out_info)])
        picker = compile(side.lowered, UNTUNED)
    places = side.result_tree.unflatten(range(side.result_tree.num_leaves))
    return picker, {name: jax.tree.leaves(own) for name, own in by_result(places).items()}
