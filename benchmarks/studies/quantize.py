"""`quantize` to fp8 against a copy's bandwidth, with XLA's ops for the same rounding beside it."""

import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.stages import Compiled

import jaxgemm
from benchmarks.benchmark import Benchmark, Cells, Check, Run, Sections, at_least, optional, time_of
from benchmarks.results import Row, microseconds
from jaxgemm._profiler.running.measure import Disposition
from jaxgemm._quant.fp8_rounding import FFI_TARGET
from jaxgemm._quant.rounding import round_on_xla
from jaxgemm._timer import timing
from jaxgemm._timer.compilation import Compile, compiling, untimed_jit

TARGET = 0.8  # of a copy's bandwidth
SET_COUNT = 4  # arrays in a call, so that none is still in L2 when its turn comes again

_CODES = np.dtype(jnp.float8_e4m3fn)
_COPIES = {"copy": jnp.copy, "negation": jnp.negative}
_MOST_UNLIKE_CODES = 1e-3  # XLA's division is not correctly rounded, which shows next to a tie


@dataclass(frozen=True)
class Case:
    block: tuple[int | None, int | None]
    shape: tuple[int, int] = (8192, 8192)
    dtype: str = "bfloat16"
    has_target: bool = True

    @property
    def x(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.shape, jnp.dtype(self.dtype))

    def with_jaxgemm(self, x: jax.Array) -> tuple[jax.Array, ...]:
        q = jaxgemm.quantize(x, _CODES, block=self.block)
        return q.qvalue, q.scale

    def with_xla(self, x: jax.Array) -> tuple[jax.Array, ...]:
        return round_on_xla(x, _CODES, self.block)


_BLOCKS = ((1, 128), (128, 1), (128, 128), (1, None))
CASES = (
    *(Case(block) for block in _BLOCKS),
    *(Case(block, dtype="float32") for block in _BLOCKS),
    Case((1, None), (4096, 14336)),
    Case((1, 128), (8192, 8191), has_target=False),
    Case((128, 128), (8192, 8191), has_target=False),
    Case((None, 1), has_target=False),
    Case((None, None), has_target=False),
)


class Quantize(Benchmark):
    def rows(self, run: Run) -> Iterator[Row]:
        return measure(run.settings.compile_threads)

    def cells(self, row: Row) -> Cells:
        sides = ("jaxgemm", "XLA")
        return {
            "x": f"{row['size']} {row['dtype']}",
            "block": row["block"],
            **{f"{x}, us": time_of(row, x.lower()) for x in sides},
            **{f"{x}, of copy": optional(share_of_copy(row, x.lower()), "{:.2f}x") for x in sides},
            "kernel": row["kernel"],
        }

    def figures(self, rows: Sequence[Row], sections: Sections) -> list[Check]:
        def least(what: str, own: Sequence[Row], target: float | None) -> list[Check]:
            known = [share for row in own if (share := share_of_copy(row, "jaxgemm"))]
            return [at_least(what, min(known), target, len(known) == len(own))] if known else []

        judged = [row for row in rows if row["has_target"]]
        return least("least in aligned rows or blocks", judged, TARGET) + least("least", rows, None)


STUDY = Quantize(
    "quantize",
    "The bandwidth of `quantize` to e4m3, as a share of a copy's",
    notes="Bandwidth is the bytes of `x`, the codes and the scales over the time. A copy is the "
    'faster of `jnp.copy(x)` and `-x`, counting bytes read and written. "XLA" is the same rounding '
    "in XLA's ops, which also run the blocks that "
    "[the kernel does not take](routing.md#what-runs-where).",
)


def share_of_copy(row: Row, side: str) -> float | None:
    """The bandwidth of "jaxgemm" or "xla" over a copy's, or None if that side was wrong."""
    times = row["microseconds"]
    if side not in times:
        return None
    copy_time = min(times[name] for name in _COPIES)
    return float(row["bytes"] / times[side] / (row["copy_bytes"] / copy_time))


def measure(compile_threads: int, cases: Sequence[Case] = CASES) -> Iterator[Row]:
    with compiling(compile_threads) as compile:
        start, draw = functools.cache(functools.partial(_start, compile)), functools.cache(_draw)
        programs = [
            {
                name: start(function, case.x)
                for name, function in (
                    {"jaxgemm": case.with_jaxgemm, "xla": case.with_xla} | _COPIES
                ).items()
            }
            for case in cases
        ]
        contests = [
            {name: _Contender(program.result(), draw(case.x)) for name, program in each.items()}
            for case, each in zip(cases, programs, strict=True)
        ]
    timed = timing.in_one_trace(contests)
    for case, contest, seconds in zip(cases, contests, timed, strict=True):
        yield _row(case, contest, seconds)


class _Contender:
    """Keeps no result once it is ready, or those of all the cases would fill the memory."""

    def __init__(self, program: Compiled, arrays: list[jax.Array]) -> None:
        self.program, self._arrays = program, arrays
        self._pending: Any = None

    def launch(self) -> None:
        self._pending = self.program(self._arrays)

    def wait(self) -> None:
        jax.block_until_ready(self._pending)
        self._pending = None

    def fence(self) -> Any:
        return jax.tree.leaves(self._pending)[-1]

    def last_result(self) -> Any:
        return self.program(self._arrays)[-1]


def _start(compile: Compile, function: Callable[..., Any], x: Any) -> Future[Compiled]:
    traced_once = jax.jit(function)
    call = jax.jit(lambda arrays: [traced_once(array) for array in arrays])
    return compile(call.lower([x] * SET_COUNT), {})


def _draw(x: jax.ShapeDtypeStruct) -> list[jax.Array]:
    draw = untimed_jit(lambda seed: jax.random.normal(jax.random.key(seed), x.shape, x.dtype))
    return [draw(seed) for seed in range(SET_COUNT)]


@untimed_jit
def _agree(ours: tuple[jax.Array, ...], theirs: tuple[jax.Array, ...]) -> jax.Array:
    unlike_codes = jnp.mean(ours[0] != theirs[0])
    return (unlike_codes <= _MOST_UNLIKE_CODES) & jnp.allclose(ours[1], theirs[1], 1e-6, 0)


def _row(case: Case, contest: dict[str, _Contender], seconds: dict[str, float]) -> Row:
    ours = contest["jaxgemm"].last_result()
    is_right = _agree(ours, contest["xla"].last_result())
    errors = {} if is_right else {"jaxgemm": f"{Disposition.INCORRECT}: it differs from XLA's"}
    x_bytes = case.x.size * case.x.dtype.itemsize
    return {
        "size": "x".join(map(str, case.shape)),
        "dtype": case.dtype,
        "block": str(case.block),
        "has_target": case.has_target,
        "kernel": FFI_TARGET
        if FFI_TARGET in (contest["jaxgemm"].program.as_text() or "")
        else "xla",
        "bytes": x_bytes + sum(leaf.nbytes for leaf in ours),
        "copy_bytes": 2 * x_bytes,
        "microseconds": {
            name: microseconds(each / SET_COUNT)
            for name, each in seconds.items()
            if name not in errors
        },
        "errors": errors,
    }
