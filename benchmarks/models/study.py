"""Compiles every case's programs together, then verifies and times one case after another."""

import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import click
import jax
import jax.numpy as jnp
import numpy as np
from jax.stages import Compiled

import jaxgemm
from benchmarks.benchmark import (
    Benchmark,
    Cells,
    Check,
    Run,
    Sections,
    at_least,
    cost_at_most,
    optional,
    ratio,
    time_of,
)
from benchmarks.models import details
from benchmarks.models.steps import Arguments, Step
from benchmarks.results import Row, microseconds
from jaxgemm._cli.row_table import format_figure
from jaxgemm._profiler.running.measure import Disposition, first_line
from jaxgemm._timer import timing
from jaxgemm._timer.compilation import UNTUNED, Compile, compiling
from jaxgemm._timer.timing import Fence

TOLERANCE = 0.1  # bf16's roundings come to a few percent over many layers; a fault comes to about 1

INTRODUCTION = (
    "`jax.jit(jaxgemm.accelerate(step))` against `jax.jit(step)`, for models in plain JAX with "
    "random weights of the real shapes. Attention is `jax.nn.dot_product_attention` in its default "
    "implementation, and both sides donate their state. Whole steps run back to back. The GiB are "
    "peak memory from `compiled.memory_analysis()`: arguments, results and "
    "temporaries, less what donation shares. The difference is the largest relative one, by norm, "
    "between the two sides' first steps: in the loss or any weight's gradient, or in the "
    f"output or the new keys and values. Above {TOLERANCE:.0%} a case is wrong, and is not timed."
)


@dataclass(frozen=True, kw_only=True)
class Case(Benchmark):
    """Its ratio is the plain step's time over ours."""

    step: Step
    target: float | None = None
    baseline: str = "plain jit"
    memory_growth: float | None = None  # the most that is allowed, as a fraction

    group = "models"

    @property
    def row_count(self) -> int:
        return 1

    @classmethod
    def measure(cls, benchmarks: Sequence[Self], run: Run) -> Iterator[Row]:
        return _measure(benchmarks, run.settings.compile_threads, run.details)

    def cells(self, row: Row) -> Cells:
        peaks = row["peak_bytes"]
        return {
            "case": self.name,
            "jaxgemm, ms": time_of(row, "jaxgemm", 1e-3),
            "plain, ms": time_of(row, "xla", 1e-3),
            "ratio": optional(ratio(row, ["xla"]), "{:.3f}x"),
            "jaxgemm, GiB": format_figure(peaks.get("jaxgemm"), 2**-30),
            "plain, GiB": format_figure(peaks.get("xla"), 2**-30),
            "difference": optional(row["difference"], "{:.1%}"),
        }

    def figures(self, rows: Sequence[Row], sections: Sections) -> list[Check]:
        (row,) = rows
        if not (speedup := ratio(row, ["xla"])):
            return []
        growth = row["peak_bytes"]["jaxgemm"] / row["peak_bytes"]["xla"]
        return [
            at_least(f"against {self.baseline}", speedup, self.target),
            cost_at_most("peak memory", growth, self.memory_growth),
        ]


def _measure(cases: Sequence[Case], compile_threads: int, folder: Path | None) -> Iterator[Row]:
    """A row for each case. One that fails says so in its row, and the rest still run."""
    heats = [_Heat(case) for case in cases]
    with compiling(compile_threads) as compile:
        plain_programs: dict[Any, Future[Compiled]] = {}
        # The plain steps start first, since they autotune.
        for heat in heats:
            with heat.noting_failure("xla"):
                heat.start_plain(compile, plain_programs)
        for heat in heats:
            if not heat.row["errors"]:
                with heat.noting_failure("jaxgemm"):
                    heat.start_ours(compile)
    for heat in heats:
        if not heat.row["errors"]:
            with heat.noting_failure("both"):
                heat.run(folder)
        yield heat.row


class _Stepper:
    """A contender whose every call takes the state that the last one left."""

    def __init__(self, program: Compiled, arguments: Arguments) -> None:
        self.program, self._inputs = program, arguments.inputs
        self.state, self._output = program(*arguments)

    def launch(self) -> None:
        self.state, self._output = self.program(self.state, self._inputs)

    def wait(self) -> None:
        self._output.block_until_ready()

    def fence(self) -> Fence:
        return self._output

    def last_result(self) -> jax.Array:
        return self._output


class _Heat:
    """A case on its way from programs to a row. No array exists until it runs."""

    def __init__(self, case: Case) -> None:
        self._case, self._step = case, case.step
        self._programs: dict[str, Future[Compiled]] = {}
        self.row: Row = {
            "case": case.name,
            "microseconds": {},
            "peak_bytes": {},
            "difference": None,
            "errors": {},
        }

    @contextlib.contextmanager
    def noting_failure(self, side: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # tracing a model can raise anything
            reason = f"{type(error).__name__}: {first_line(error)}"
            self.row["errors"][side] = f"{Disposition.FAILED}: {reason}"

    def start_plain(self, compile: Compile, started: dict[Any, Future[Compiled]]) -> None:
        """`started` holds those of other cases, some of which are the same program."""
        draw = jax.jit(self._step.draw).lower(jax.random.key(0))
        self._shapes = draw.out_info
        leaves, tree = jax.tree.flatten(self._shapes["xla"])
        key = self._step.run, tree, *((leaf.shape, leaf.dtype) for leaf in leaves)
        if key not in started:
            plain = jax.jit(self._step.run, donate_argnums=0).lower(*self._shapes["xla"])
            started[key] = compile(plain, {})
        self._programs["xla"] = started[key]
        self._draw = compile(draw, UNTUNED)

    def start_ours(self, compile: Compile) -> None:
        accelerated = jax.jit(jaxgemm.accelerate(self._step.run), donate_argnums=0)
        lowered = accelerated.lower(*self._shapes["jaxgemm"])
        self._programs["jaxgemm"] = compile(lowered, {})
        _, output = lowered.out_info
        results = {side: (shapes.state, output) for side, shapes in self._shapes.items()}
        self._compare = compile(jax.jit(self._differences).lower(results), UNTUNED)

    def run(self, folder: Path | None) -> None:
        arguments, steppers = self._draw.result()(jax.random.key(0)), {}
        for side, program in self._programs.items():
            with self.noting_failure(side):
                steppers[side] = _Stepper(program.result(), arguments[side])
                steppers[side].wait()
                self.row["peak_bytes"][side] = _peak_bytes(program.result())
        if self.row["errors"]:
            return
        if self._agree(steppers):
            seconds = timing.on_wall_clock(steppers)
            self.row["microseconds"] = {side: microseconds(x) for side, x in seconds.items()}
        if folder:
            try:
                self._write_details(folder, steppers)
            except Exception as error:  # the measurement stands without them
                click.echo(f"  The details are incomplete: {first_line(error)}")

    def _agree(self, steppers: dict[str, _Stepper]) -> bool:
        results = {side: (each.state, each.last_result()) for side, each in steppers.items()}
        differences = jax.device_get(self._compare.result()(results))
        paths, values = zip(*jax.tree.leaves_with_path(differences), strict=True)
        worst = int(np.argmax(values))  # the first NaN, if there is one
        if values[worst] <= TOLERANCE:
            self.row["difference"] = round(float(values[worst]), 5)
            return True
        name = jax.tree_util.keystr(paths[worst], simple=True, separator=".")
        reason = f"{name} is {values[worst]:.1%} from the plain step's"
        self.row["errors"]["jaxgemm"] = f"{Disposition.INCORRECT}: {reason}"
        return False

    def _differences(self, results: dict[str, Any]) -> Any:
        ours, plain = (self._step.compared(*results[side]) for side in ("jaxgemm", "xla"))
        return jax.tree.map(_relative_difference, ours, plain)

    def _write_details(self, folder: Path, steppers: dict[str, _Stepper]) -> None:
        for side, stepper in steppers.items():
            (folder / f"{self._case.name}.{side}.hlo").write_text(stepper.program.as_text() or "")
        for side, text in details.time_by_kernel(steppers).items():
            (folder / f"{self._case.name}.{side}.kernels.txt").write_text(text)
        products = jaxgemm.explain(jaxgemm.accelerate(self._step.run), *self._shapes["jaxgemm"])
        (folder / f"{self._case.name}.products.txt").write_text(f"{products}\n")


def _relative_difference(ours: jax.Array, plain: jax.Array) -> jax.Array:
    ours, plain = ours.astype(jnp.float32), plain.astype(jnp.float32)
    return jnp.linalg.vector_norm(ours - plain) / jnp.linalg.vector_norm(plain)


def _peak_bytes(program: Compiled) -> int:
    sizes: Any = program.memory_analysis()
    held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
    return held - sizes.alias_size_in_bytes
