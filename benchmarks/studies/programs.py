"""Each of benchmarks/programs/, under `accelerate` and under plain `jit`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax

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
    time_of,
)
from benchmarks.harness import pipeline
from benchmarks.harness.trial import PLAIN, Function, Inputs, Trial, Variant, speedup, taking_all
from benchmarks.programs.definition import PLAIN_JIT, Program, Setup, programs
from benchmarks.results import Row
from jaxgemm._cli.row_table import format_figure
from jaxgemm._ops.trees import is_quantized

WHOLE, OUTSIDE, TAKEN = "jaxgemm", "grad outside", "taken"
_WAVE = 100  # each one waits for its slowest compilation

INTRODUCTION = (
    "`jax.jit(jaxgemm.accelerate(step))` against `jax.jit(step)`, on random inputs of the real "
    "shapes, timed as [`compare`](compare.md#what-the-figures-mean) times them. The GiB are peak "
    "memory from `compiled.memory_analysis()`: arguments, results and temporaries, less what "
    "donation shares. The difference is the largest relative one, by norm, between the two sides' "
    "first results. A program whose difference is too large is wrong, and is not timed."
)
# Each is printed if a row fills that column.
LEGEND = {
    "grad outside": "The ratio has `grad` inside `accelerate`, and *grad outside* has it around.",
    "predicted": "*Predicted* is the gain that `explain` expected of the dense products alone.",
    "taken": "*Taken* counts the products on the kernels.",
    "held out": "Those that are *held out* had no part in fitting the estimate.",
}
UNTOUCHED = "untouched"
UNTOUCHED_LEGEND = f"An *{UNTOUCHED}* program has the plain one's StableHLO, and is not timed."


@dataclass(frozen=True)
class ProgramJob:
    name: str
    small: bool = False
    takes_all: bool = False  # whether one more variant takes every product

    def facts(self) -> Row:
        return {"case": self.name, "held_out": programs()[self.name].held_out}

    def trial(self) -> Trial:
        program, setups = programs()[self.name], []

        def draw() -> dict[str, Sequence[Any]]:
            setups.append(setup := program.build(self.small))
            plain_args = setup.plain_args or setup.args
            return {
                WHOLE: setup.args,
                PLAIN: jax.tree.map(_dequantized, plain_args, is_leaf=is_quantized),
            }

        inputs = Inputs(draw)
        (setup,) = setups
        around = setup.around or (lambda fn: fn)
        ours: dict[str, Function] = {WHOLE: jaxgemm.accelerate(around(setup.fn))}
        if setup.around:
            ours[OUTSIDE] = around(jaxgemm.accelerate(setup.fn))
        if self.takes_all:
            ours[TAKEN] = taking_all(around(setup.fn))
        variants = {PLAIN: Variant(around(setup.plain_fn or setup.fn), PLAIN)}
        variants |= {x: Variant(fn, WHOLE, (fn, *inputs.shapes[WHOLE])) for x, fn in ours.items()}
        return Trial(
            inputs,
            variants,
            program.tolerance,
            setup.donate_argnums,
            setup.compared,
            facts={"baseline": program.baseline or _baseline(setup)},
        )


def _dequantized(leaf: Any) -> Any:
    """The barrier keeps XLA from quantizing again for this side, with other roundings."""
    return jax.lax.optimization_barrier(leaf).dequantize() if is_quantized(leaf) else leaf


def _baseline(setup: Setup) -> str:
    if setup.plain_fn or setup.plain_args:
        return "its best plain form"
    is_packed = any(map(is_quantized, jax.tree.leaves(setup.args, is_quantized)))
    return "dequantized weights" if is_packed else PLAIN_JIT


@dataclass(frozen=True, kw_only=True)
class Case(Benchmark):
    """Its ratio is the plain program's time over ours."""

    program: Program

    group = "programs"
    has_own_processes = True

    @classmethod
    def of(cls, program: Program) -> "Case":
        return cls(program.name, program.summary, notes=program.notes, program=program)

    @property
    def row_count(self) -> int:
        return 1

    @classmethod
    def measure(cls, benchmarks: Sequence[Self], run: Run) -> Iterator[Row]:
        jobs = [ProgramJob(case.name, run.small, run.takes_all) for case in benchmarks]
        return pipeline.measure(jobs, run, _WAVE)

    def baseline(self, row: Row) -> str:
        return row.get("baseline") or self.program.baseline or PLAIN_JIT

    def cells(self, row: Row) -> Cells:
        peaks, predicted = row["peak_bytes"], row.get("predicted", {}).get(WHOLE, {})
        return {
            "case": self.name,
            "jaxgemm, ms": time_of(row, WHOLE, 1e-3),
            "plain, ms": time_of(row, PLAIN, 1e-3),
            "ratio": shown_speedup(row, WHOLE, 3),
            "grad outside": shown_speedup(row, OUTSIDE, 3),
            "predicted": optional(predicted.get("speedup"), "{:.3f}x"),
            "taken": optional(predicted or None, "{0[taken]} of {0[products]}"),
            "held out": optional(row.get("held_out") or None, "yes"),
            "jaxgemm, GiB": format_figure(peaks.get(WHOLE), 2**-30),
            "plain, GiB": format_figure(peaks.get(PLAIN), 2**-30),
            "difference": optional(row["difference"], "{:.1%}"),
        }

    def figures(self, rows: Sequence[Row], sections: Sections) -> list[Check]:
        (row,) = rows
        wanted = [
            (WHOLE, f"against {self.baseline(row)}", self.program.target),
            (OUTSIDE, "with grad outside", self.program.target),
            (TAKEN, "with every product taken", None),
        ]
        found = [
            at_least(what, value, target)
            for variant, what, target in wanted
            if (value := speedup(row, variant))
        ]
        if WHOLE in row["microseconds"]:
            growth = row["peak_bytes"][WHOLE] / row["peak_bytes"][PLAIN]
            found.append(cost_at_most("peak memory", growth, self.program.memory_growth))
        return found


def shown_speedup(row: Row, variant: str, digits: int) -> str:
    if row.get("same", {}).get(variant) == PLAIN:
        return UNTOUCHED
    value = speedup(row, variant)
    if value is None and row["errors"] and (variant == WHOLE or variant in row["errors"]):
        return "failed"
    return optional(value, f"{{:.{digits}f}}x")


CASES = [Case.of(program) for program in programs().values()]
