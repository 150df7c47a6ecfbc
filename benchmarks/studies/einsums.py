"""Seeded random einsums between elementwise neighbours: XLA against each way to use jaxgemm."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from statistics import geometric_mean
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxgemm
from benchmarks.benchmark import Benchmark, Cells, Check, Run, Sections, at_least, optional, time_of
from benchmarks.harness import pipeline
from benchmarks.harness.trial import (
    PLAIN,
    Function,
    Inputs,
    Trial,
    Variant,
    speedup,
    speedups,
    taking_all,
)
from benchmarks.results import Row
from jaxgemm._timer.timing import is_sustained
from tools.fuzz.cases import Dice, Limits
from tools.fuzz.einsums import MODES, MOST_ELEMENTS, Einsum

COUNT = 300
ACCELERATED, TAKEN, DIRECT = "jaxgemm", "taken", "direct"
NEIGHBOURS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "none": lambda x: x,
    "scale": lambda x: 1.5 * x,
    "relu": jax.nn.relu,
    "gelu": jax.nn.gelu,
    "tanh": jnp.tanh,
    "softsign": jax.nn.soft_sign,
    "signed square": lambda x: x * abs(x),
}
_BEFORE = "scale", "tanh", "softsign", "signed square"  # they keep the mean at 0
_AFTER = tuple(name for name in NEIGHBOURS if name != "none")
_WORK, _SMALL_WORK = (2**16, 2**36), (2**6, 2**12)  # multiply-adds
_COLD_BYTES, _MOST_SETS = 256 << 20, 16
_TOLERANCE = 0.05
_WAVE, _TOGETHER = 300, 32
_WORST_SHOWN = 8
# `accelerate` may take this much longer, or else a microsecond.
_ALLOWED_SHARE, _ALLOWED_MICROSECONDS = 0.03, 1.0

_NOTES = (
    "Each has 2 to 5 distinct axes, in any order in each array, and is f32 or bf16 in turn. Its "
    "multiply-adds are log-uniform from 2^16 to 2^36, less if an array would pass 2^26 elements, "
    "and are shared out at random among the axes. In half of them, sizes from 8 up are multiples "
    "of 8. An elementwise function comes before the first operand, before the second in half of "
    "them, and after the result. *Direct* gives `jnp.einsum` our `dot_general`. One that has the "
    "plain one's StableHLO is not timed, and counts as 1. A call "
    f"holds at most {_MOST_SETS} input sets, so small problems are read from L2. The table shows "
    "the lowest ratios of `accelerate` and of the direct call; benchmarks/results.json has all."
)


@dataclass(frozen=True)
class EinsumJob:
    """`after(einsum(spec, before_a(a), before_b(b)))`. Its fields are columns of its row."""

    seed: int
    spec: str
    sizes: dict[str, int]
    dtype: str  # "f32" or "bf16"
    before_a: str
    before_b: str
    after: str
    takes_all: bool = False  # whether one more variant takes its product in any case

    @classmethod
    def drawn(cls, seed: int, small: bool = False, takes_all: bool = False) -> "EinsumJob":
        dice = Dice(seed, Limits())
        roles, work = _roles(dice), dice.log_uniform(*(_SMALL_WORK if small else _WORK))
        letters = "".join(dice.shuffled("abcde"[: len(roles)]))
        of_a, of_b, of_result = (
            "".join(dice.shuffled([x for x, y in zip(letters, roles, strict=True) if y in own]))
            for own in ("zmk", "znk", "zmn")
        )
        spec, dtype = f"{of_a},{of_b}->{of_result}", ("f32", "bf16")[seed % 2]
        is_aligned = dice.chance(0.5)
        while True:
            shares = dice.rng.dirichlet(np.full(len(letters), 2.0))
            sizes = {
                x: _size(work**share, is_aligned)
                for x, share in zip(sorted(letters), shares, strict=True)
            }
            if max(map(math.prod, Einsum(MODES[dtype], spec, sizes).shapes)) <= MOST_ELEMENTS:
                break
            work = round(work * 0.98)  # some have no large form, as a product with a vector has not
        before_b = dice.one_of("none", dice.one_of(*_BEFORE))
        before_a, after = dice.one_of(*_BEFORE), dice.one_of(*_AFTER)
        return cls(seed, spec, sizes, dtype, before_a, before_b, after, takes_all)

    @property
    def name(self) -> str:
        return f"einsum-{self.seed}"

    @property
    def einsum(self) -> Einsum:
        return Einsum(MODES[self.dtype], self.spec, self.sizes)

    @property
    def operands(self) -> list[jax.ShapeDtypeStruct]:
        return [jax.ShapeDtypeStruct(x, self.einsum.mode.operands) for x in self.einsum.shapes[:2]]

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.sizes.values())

    def program(self, a: jax.Array, b: jax.Array, **einsum_settings: Any) -> jax.Array:
        a, b = NEIGHBOURS[self.before_a](a), NEIGHBOURS[self.before_b](b)
        return NEIGHBOURS[self.after](jnp.einsum(self.spec, a, b, **einsum_settings))

    def facts(self) -> Row:
        return asdict(self) | {"flops": self.flops}

    def trial(self) -> Trial:
        plain = functools.partial(self.program)
        functions: dict[str, Function] = {
            PLAIN: plain,
            ACCELERATED: jaxgemm.accelerate(plain),
            DIRECT: functools.partial(self.program, _dot_general=jaxgemm.dot_general),
        }
        if self.takes_all:
            functions[TAKEN] = taking_all(plain)
        variants = {
            name: Variant(
                _for_each_set(fn),
                "sets",
                (fn, *self.operands) if name in (ACCELERATED, TAKEN) else (),
            )
            for name, fn in functions.items()
        }
        stored = sum(map(math.prod, self.einsum.shapes)) * self.operands[0].dtype.itemsize
        count = max(2, min(math.ceil(_COLD_BYTES / stored), _MOST_SETS))
        return Trial(
            Inputs(lambda: {"sets": self._draw(count)}),
            variants,
            _TOLERANCE,
            products=count,
            by_trace=not is_sustained(self.flops),
        )

    def _draw(self, count: int) -> list[tuple[jax.Array, jax.Array]]:
        """The sums have a variance of about 1, so that what follows them does not saturate."""
        summed = math.prod(y for x, y in self.sizes.items() if x not in self.einsum.letters[2])
        keys = jax.random.split(jax.random.key(self.seed, impl="rbg"))
        a, b = jax.lax.optimization_barrier(
            [
                (scale * jax.random.normal(key, (count, *like.shape))).astype(like.dtype)
                for key, like, scale in zip(keys, self.operands, (1, summed**-0.5), strict=True)
            ]
        )
        return list(zip(jnp.unstack(a), jnp.unstack(b), strict=True))


def program_of(row: Row) -> tuple[Function, list[jax.ShapeDtypeStruct]]:
    """The plain program that a row timed, and its arguments' shapes."""
    job = EinsumJob(**{x.name: row[x.name] for x in fields(EinsumJob)})
    return functools.partial(job.program), job.operands


def _roles(dice: Dice) -> list[str]:
    """Of each axis: a batch (z), M, N or K. Most with three or more have all of the last three."""
    count = dice.one_of(2, 3, 4, 5)
    while True:
        roles = list("mnk") if count >= 3 and dice.chance(0.75) else []
        roles += [dice.one_of(*"zmnk") for _ in range(count - len(roles))]
        # No operand is a scalar, and something is summed unless it is an outer product.
        if {*roles} & {*"zmk"} and {*roles} & {*"znk"} and ("k" in roles or {*"mn"} <= {*roles}):
            return roles


def _size(wanted: float, is_aligned: bool) -> int:
    return 8 * round(wanted / 8) if is_aligned and wanted >= 8 else max(2, round(wanted))


def _for_each_set(fn: Function) -> Function:
    """The sets are separate arguments and each gives a result, so XLA merges and drops none."""
    traced_once = jax.jit(lambda operands: fn(*operands))
    return lambda *sets: {"all": [traced_once(operands) for operands in sets]}


@dataclass(frozen=True, kw_only=True)
class Einsums(Benchmark):
    seeds: range

    has_own_processes = True

    def rows(self, run: Run) -> Iterator[Row]:
        jobs = [EinsumJob.drawn(seed, run.small, run.takes_all) for seed in self.seeds]
        return pipeline.measure(jobs, run, _WAVE, _TOGETHER)

    def cells(self, row: Row) -> Cells:
        sizes = " ".join(f"{letter}={size}" for letter, size in row["sizes"].items())
        ratios = {"accelerate": ACCELERATED, "direct": DIRECT, "taken": TAKEN}
        return {
            "einsum": f"`{row['spec']}` {row['dtype']}",
            "XLA, us": time_of(row, PLAIN),
            **{x: optional(speedup(row, name), "{:.3f}x") for x, name in ratios.items()},
            "predicted": optional(row["predicted"].get(ACCELERATED, {}).get("speedup"), "{:.3f}x"),
            "seed": str(row["seed"]),
            "sizes": sizes,
        }

    def shown_rows(self, rows: list[Row]) -> list[Row]:
        worst = {
            row["seed"]: row
            for name in (ACCELERATED, DIRECT)
            for row in sorted(rows, key=lambda row: speedup(row, name) or 0)[:_WORST_SHOWN]
        }
        return list(worst.values())

    def figures(self, rows: Sequence[Row], sections: Sections) -> list[Check]:
        found = []
        if ratios := speedups(rows, ACCELERATED):
            is_whole = len(ratios) == len(rows)
            slowed = sum(map(_is_slowed, rows))
            verdict = False if slowed else is_whole or None
            what = f"slowed by over {_ALLOWED_SHARE:.0%} and {_ALLOWED_MICROSECONDS:g} us"
            found.append(Check(what, f"{slowed} of {len(ratios)}", "none", verdict))
            found.append(at_least("geomean", geometric_mean(ratios), 1.1, is_whole))
        if ratios := speedups(rows, DIRECT):
            found.append(at_least("worst direct call", min(ratios), 0.8, len(ratios) == len(rows)))
        for name in (DIRECT, TAKEN):
            if ratios := speedups(rows, name):
                found.append(at_least(f"geomean {name}", geometric_mean(ratios), None))
        return found


def _is_slowed(row: Row) -> bool:
    times = row["microseconds"]
    if ACCELERATED not in times:
        return False
    allowed = max(_ALLOWED_SHARE * times[PLAIN], _ALLOWED_MICROSECONDS)
    return times[ACCELERATED] - times[PLAIN] > allowed


def study(count: int = COUNT, first: int = 0) -> Einsums:
    return Einsums(
        "einsums",
        "Seeded random einsums between elementwise neighbours, against XLA",
        notes=_NOTES,
        flags=f"--einsum-count={count} --einsum-seed={first}",
        seeds=range(first, first + count),
    )
