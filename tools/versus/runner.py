"""A worker that runs cases on one build. It uses only jaxgemm's public names, which both share."""

import contextlib
import functools
import importlib
import math
import sys
import zlib
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path
from time import perf_counter
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

SETS = 6  # products in a call; XLA makes no CUDA graph of fewer than five
CORES = 2  # of a worker
_COLD_BYTES = 128 << 20  # of an array's copies; where there are more sets, they share them
_POOL = 1_000_003  # random values that arrays repeat; a prime, so that rows differ
_SAMPLE = 4096  # elements of a result that show how far apart two are


@dataclass(frozen=True)
class Array:
    """Stands for seeded values, or for `values` if they are given."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    seed: int = 0
    values: tuple[int, ...] = ()
    # If it is quantized: its blocks, and the type that it was quantized from.
    block: tuple[int | None, ...] = ()
    source: np.dtype[Any] | None = None
    zero_points: bool = False


@dataclass(frozen=True)
class Case:
    """A call of a public function, with an `Array` for each array."""

    name: str
    group: str
    function: str
    arguments: tuple[Any, ...]
    keywords: Mapping[str, Any]
    options: Mapping[str, Any] = field(default_factory=dict)  # of `jaxgemm.options`
    precision: str | None = None  # JAX's default one
    under_grad: bool = False  # with respect to `c`, which needs no other product


class Result(NamedTuple):
    refusal: str = ""
    is_bug: bool = False  # whether that was any other error than a ValueError
    kernel: str = ""  # the planner's pick, if the case leaves it one
    digest: tuple[str, ...] = ()
    sample: np.ndarray = np.zeros(0)


def _import_from(folder: Path) -> Any:
    sys.path.insert(0, str(folder))
    sys.meta_path.insert(0, PathFinder)  # ahead of the finder of an editable install
    package = importlib.import_module("jaxgemm")
    if Path(package.__path__[0]).resolve() != (folder / "jaxgemm").resolve():
        raise ImportError(f"jaxgemm came from {package.__path__[0]}, and not from {folder}")
    return package


@functools.cache
def _pool(dtype: np.dtype[Any]) -> np.ndarray:
    normal = np.random.default_rng(0).standard_normal(_POOL, np.float32)
    if jnp.issubdtype(dtype, jnp.integer):
        return np.clip(40 * normal, -127, 127).astype(np.int8).astype(dtype)
    return normal.astype(dtype)


def _random(shape: tuple[int, ...], dtype: np.dtype[Any], seed: int) -> np.ndarray:
    return np.resize(np.roll(_pool(dtype), 1009 * seed), shape)


def _summary(result: Any) -> tuple[tuple[str, ...], np.ndarray]:
    arrays = [np.ascontiguousarray(leaf) for leaf in jax.tree.leaves(result)]
    digest = tuple(
        f"{x.dtype}{x.shape} {zlib.crc32(x.reshape(-1).view('u1').data)}" for x in arrays
    )
    samples = [x.reshape(-1)[:: x.size // _SAMPLE | 1].astype(np.float64) for x in arrays]
    return digest, np.concatenate(samples)


class Runner:
    def __init__(self, folder: Path, tracer: Path, compiler_options: dict[str, Any]) -> None:
        """`tracer` is the timer's trace.py in this checkout, so both builds have one timer."""
        self._jaxgemm = _import_from(folder)
        self._trace = ModuleType("tracer")
        SourceFileLoader("tracer", str(tracer)).exec_module(self._trace)
        self._compiler_options = compiler_options
        self._compiler = ThreadPoolExecutor(CORES + 1)
        self._copies: dict[tuple[Array, bool], list[Any]] = {}
        self._programs: dict[str, tuple[Future[Any], list[list[Any]]]] = {}
        self._results: dict[str, Result] = {}
        self._recording = contextlib.ExitStack()
        self._record: Any = None
        self._host_seconds: list[float] = []

    def device(self) -> tuple[str, str]:
        return jax.default_backend(), jax.local_devices()[0].device_kind

    def prepare(self, cases: Sequence[Case]) -> None:
        """Starts to compile them."""
        for case in cases:
            try:
                self._results[case.name] = self._prepare(case)
            except Exception as error:  # whatever a build does is a finding
                why = " ".join(f"{type(error).__name__}: {error}".split())
                self._results[case.name] = Result(why[:300], not isinstance(error, ValueError))

    def _prepare(self, case: Case) -> Result:
        leaves, tree = jax.tree.flatten((case.arguments, dict(case.keywords)))
        places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, Array)]
        copies = [self._copies_of(leaves[i], is_cold=not case.options) for i in places]
        sets = [[each[i % len(each)] for each in copies] for i in range(SETS)]

        def product(*arrays: Any) -> Any:
            given = dict(zip(places, arrays, strict=True))
            filled = [given.get(i, leaf) for i, leaf in enumerate(leaves)]
            arguments, keywords = jax.tree.unflatten(tree, filled)
            return getattr(self._jaxgemm, case.function)(*arguments, **keywords)

        def with_gradient(a: Any, b: Any, c: jax.Array) -> Any:
            result, pull_back = jax.vjp(functools.partial(product, a, b), c)
            return result, pull_back(result)

        once = jax.jit(with_gradient if case.under_grad else product)
        # Found beside `options`. A build that lacks it weighs no time.
        module = sys.modules[self._jaxgemm.options.__module__]
        untimed = getattr(module, "ignoring_time", contextlib.nullcontext)()
        precision = jax.default_matmul_precision(case.precision)
        with self._jaxgemm.options(**case.options), precision, untimed:
            lowered = jax.jit(lambda sets: [once(*arrays) for arrays in sets]).lower(sets)
            picks = [] if case.options else self._jaxgemm.explain(once, *sets[0])
        compiled = self._compiler.submit(lowered.compile, self._compiler_options)
        self._programs[case.name] = compiled, sets
        return Result(kernel=" + ".join(entry.kernel for entry in picks))

    def _copies_of(self, array: Array, is_cold: bool) -> list[Any]:
        """Forced kernels read one copy, from L2, which shows most of a change in their code."""
        if (array, is_cold) not in self._copies:
            on_host = self._draw(array)
            size = sum(leaf.nbytes for leaf in jax.tree.leaves(on_host))
            count = min(math.ceil(_COLD_BYTES / size), SETS) if is_cold else 1
            self._copies[array, is_cold] = [jax.device_put(on_host) for _ in range(count)]
        return self._copies[array, is_cold]

    def _draw(self, array: Array) -> Any:
        """On the host, since compiling for each shape would take longer than all else."""
        if array.values:
            return np.array(array.values, array.dtype)
        if not array.block:
            return _random(array.shape, array.dtype, array.seed)

        def fill(path: Any, leaf: jax.ShapeDtypeStruct) -> np.ndarray:
            name, values = jax.tree_util.keystr(path), _random(leaf.shape, leaf.dtype, array.seed)
            if "scale" in name:
                return ((1 + abs(values.astype(np.float32))) / 64).astype(leaf.dtype)
            return (values.astype(np.int32) % 8).astype(leaf.dtype) if "zero" in name else values

        form = {"dtype": array.dtype, "block": array.block, "symmetric": not array.zero_points}
        source = jax.ShapeDtypeStruct(array.shape, array.source)
        like = jax.eval_shape(functools.partial(self._jaxgemm.quantize, **form), source)
        return jax.tree_util.tree_map_with_path(fill, like)

    def run(self, name: str) -> Result:
        result = self._results.pop(name)
        if result.refusal:
            return result
        digest, sample = _summary(self._call(name)[-1])
        self._call(name)  # XLA records its CUDA graph in the second call
        return result._replace(digest=digest, sample=sample)

    def _call(self, name: str) -> Any:
        compiled, sets = self._programs[name]
        return jax.block_until_ready(compiled.result()(sets))

    def start_timing(self) -> None:
        self._host_seconds = []
        if jax.default_backend() == "gpu":
            self._record = self._recording.enter_context(self._trace.recording())

    def take_turn(self, name: str, calls: int) -> None:
        for _ in range(calls):
            start = perf_counter()
            self._call(name)
            self._host_seconds.append(perf_counter() - start)
            if self._record:
                self._record.separate()

    def finish_timing(self) -> list[float]:
        """The seconds of a product in each call since the start, on the GPU's own clock."""
        self._recording.close()
        spans = self._host_seconds
        if self._record and spans:
            spans = self._trace.spans_between_separators(self._record.profile, len(spans))
        return [span / SETS for span in spans]
