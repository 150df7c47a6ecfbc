"""Each mode's error against an f64 product, beside XLA's at the same precision."""

import functools
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.stages import Compiled

import jaxgemm
from benchmarks.benchmark import MISSING, Benchmark, Cells, Check, Run, Sections, at_least, optional
from benchmarks.results import Row
from jaxgemm._profiler import kernels
from jaxgemm._profiler.running.measure import Disposition, first_line
from jaxgemm._timer.compilation import UNTUNED, Compile, compiling

SIDE = 2048  # M and N: enough tiles to fill the GPU, since a split of K would shorten the sums
DEPTHS = (256, 4096, 65536)
INPUTS = ("normal", "positive", "wide")

_F32, _E4M3 = np.dtype(jnp.float32), np.dtype(jnp.float8_e4m3fn)
_WIDEST_EXPONENT = {_F32: 20, _E4M3: 6}
_K_MAJOR = (((1,), (1,)), ((), ()))


@dataclass(frozen=True)
class Mode:
    name: str
    dtype: np.dtype[Any]
    precision: str | None
    kernel: str | None = None
    target: float | None = None  # the least that XLA's RMS error over ours may be


MODES = (
    Mode("f32 highest", _F32, "highest", kernel="*_split_*", target=1.0),
    Mode("tf32", _F32, None),
    Mode("bf16 preset", _F32, "BF16_BF16_F32"),
    Mode("fp8 highest", _E4M3, "highest"),
    Mode("fp8 default", _E4M3, None),
    Mode("fp8 fast", _E4M3, "ANY_F8_ANY_F8_F32_FAST_ACCUM"),
)

_NOTES = "\n".join(
    [
        f"It is the error of `a[{SIDE},K] @ b[{SIDE},K].T`, with an f32 result, against the f64 "
        "product of the same operands. Both sides get the same `precision`. XLA runs without its "
        "autotuner and its Triton kernels, so its figures are cuBLAS's: SGEMM's, for f32 highest.",
        "",
        "| mode | operands | `precision` |",
        "| --- | --- | --- |",
        *(f"| {mode.name} | {mode.dtype} | `{mode.precision!r}` |" for mode in MODES),
        "",
        '- "normal" inputs are standard normal, and "positive" ones their magnitudes. "wide" ones '
        f"are normal values times 2^e, with e uniform within ±{_WIDEST_EXPONENT[_F32]} for f32 and "
        f"±{_WIDEST_EXPONENT[_E4M3]} for fp8.",
        '- "RMS" is the norm of the error over the norm of the result. "worst" is the largest '
        "error of an element over that element of `abs(a) @ abs(b).T`. The ratio is XLA's RMS "
        "over ours.",
        "- fp8 operands enter the f64 product as they are, so those rows show the error of the sum "
        "alone. jaxgemm promotes fp8 sums to f32 in both the highest and the default mode.",
        "- f32 highest is forced onto the split kernel, which leaves to the exact kernel any tile "
        "that [the split cannot hold](numerics.md).",
    ]
)


class _Truth(NamedTuple):
    product: jax.Array
    magnitudes: jax.Array  # the product of the operands' magnitudes


class Accuracy(Benchmark):
    takes_turns = False

    def rows(self, run: Run) -> Iterator[Row]:
        return _measure(run.settings.compile_threads)

    def cells(self, row: Row) -> Cells:
        def errors(measure: str, heading: str) -> Cells:
            return {
                f"{side}, {heading}": optional(row[measure].get(side.lower()), "{:.2e}")
                for side in ("jaxgemm", "XLA")
            }

        return {
            "mode": row["mode"],
            "inputs": row["inputs"],
            "K": str(row["k"]),
            **errors("rms", "RMS"),
            "ratio": optional(_error_ratio(row), "{:.2f}x"),
            **errors("worst", "worst"),
            "kernel": row["kernels"].get("jaxgemm", MISSING),
        }

    def figures(self, rows: Sequence[Row], sections: Sections) -> list[Check]:
        found = []
        for mode in MODES:
            ratios = [_error_ratio(row) for row in rows if row["mode"] == mode.name]
            if known := [value for value in ratios if value is not None]:
                found.append(at_least(mode.name, min(known), mode.target, known == ratios))
        return found


STUDY = Accuracy("accuracy", "XLA's error over jaxgemm's, at its least in each mode", notes=_NOTES)


def _error_ratio(row: Row) -> float | None:
    ours, theirs = row["rms"].get("jaxgemm"), row["rms"].get("xla")
    return theirs / ours if ours and theirs is not None else None


def _measure(compile_threads: int) -> Iterator[Row]:
    """A row for each mode, kind of input and K. A side that fails says so, and the rest go on."""
    with compiling(compile_threads) as compile:
        sides = {
            (mode, k): {name: _Side(name, mode, k, compile) for name in ("jaxgemm", "xla")}
            for mode in MODES
            for k in DEPTHS
        }
        with jax.enable_x64(True):
            draws = {
                (dtype, k): _start(compile, functools.partial(_draw, dtype, k), np.int32(0))
                for dtype in _WIDEST_EXPONENT
                for k in DEPTHS
            }
            result, exact = (jax.ShapeDtypeStruct((SIDE, SIDE), x) for x in (_F32, np.float64))
            find_errors = _start(compile, _errors, result, _Truth._make([exact, exact]))

    for mode in MODES:
        for kind, inputs in enumerate(INPUTS):
            for k in DEPTHS:
                row: Row = {"mode": mode.name, "inputs": inputs, "size": f"{SIDE}x{SIDE}x{k}"}
                row |= {"k": k, "rms": {}, "worst": {}, "kernels": {}, "errors": {}}
                with jax.enable_x64(True):
                    operands, truth = draws[mode.dtype, k].result()(np.int32(kind))
                    for name, side in sides[mode, k].items():
                        side.fill(row, name, operands, truth, find_errors.result())
                yield row


class _Side:
    """One program, which runs on each kind of input."""

    def __init__(self, name: str, mode: Mode, k: int, compile: Compile) -> None:
        product = functools.partial(
            jaxgemm.dot_general if name == "jaxgemm" else jax.lax.dot_general,
            dimension_numbers=_K_MAJOR,
            precision=mode.precision,
            preferred_element_type=_F32,
        )
        operand = jax.ShapeDtypeStruct((SIDE, k), mode.dtype)
        self._kernel = ""
        self._program: Future[Compiled] = Future()
        try:
            with jaxgemm.options(kernel=mode.kernel):
                self._program = _start(compile, product, operand, operand)
        except ValueError as error:  # the backend refuses the precision
            self._program.set_exception(error)

    def fill(
        self, row: Row, name: str, operands: list[jax.Array], truth: _Truth, find_errors: Compiled
    ) -> None:
        try:
            errors = jax.device_get(find_errors(self._run(operands), truth))
        except (ValueError, jax.errors.JaxRuntimeError) as error:
            row["errors"][name] = f"{Disposition.FAILED}: {first_line(error)}"
            return
        row["kernels"][name] = self._kernel
        if np.isfinite(errors).all():
            row["rms"][name], row["worst"][name] = (float(f"{x:.4g}") for x in errors)
        else:
            row["errors"][name] = f"{Disposition.INCORRECT}: the result is not finite"

    def _run(self, operands: list[jax.Array]) -> jax.Array:
        program, before = self._program.result(), kernels.launch_counts()
        result: jax.Array = program(*operands).block_until_ready()
        if not self._kernel:  # later calls may replay a CUDA graph, which is not counted
            calls = re.findall(r'custom_call_target="([^"]+)"', program.as_text() or "")
            self._kernel = "+".join(sorted(kernels.launch_counts() - before or set(calls))) or "xla"
        return result


def _start(compile: Compile, function: Any, *arguments: Any) -> Future[Compiled]:
    return compile(jax.jit(function).lower(*arguments), UNTUNED)


def _draw(dtype: np.dtype[Any], k: int, kind: jax.Array) -> tuple[list[jax.Array], _Truth]:
    """`kind` is a place in INPUTS. It is traced, so that one program draws them all."""
    widest, largest = _WIDEST_EXPONENT[dtype], float(jnp.finfo(dtype).max)

    def operand(seed: int) -> jax.Array:
        value_key, exponent_key = jax.random.split(jax.random.key(seed))
        normal = jax.random.normal(value_key, (SIDE, k), _F32)
        exponent = jax.random.uniform(exponent_key, (SIDE, k), _F32, -widest, widest)
        values = jax.lax.select_n(kind, normal, jnp.abs(normal), normal * jnp.exp2(exponent))
        return values.clip(-largest, largest).astype(dtype)

    # Without the barrier XLA may skip the rounding on the way to f64.
    operands = jax.lax.optimization_barrier([operand(0), operand(1)])
    a, b = (x.astype(jnp.float64) for x in operands)
    return operands, _Truth(a @ b.T, jnp.abs(a) @ jnp.abs(b).T)


def _errors(result: jax.Array, truth: _Truth) -> jax.Array:
    error = result.astype(jnp.float64) - truth.product
    rms = jnp.linalg.norm(error) / jnp.linalg.norm(truth.product)
    return jnp.stack([rms, jnp.max(jnp.abs(error) / truth.magnitudes)])
