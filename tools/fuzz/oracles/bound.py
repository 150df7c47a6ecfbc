"""The promise of accuracy: at most twice plain JAX's error against float64, and one rounding."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from jaxgemm import QuantizedArray
from tools.fuzz.oracles.widening import WIDER, widened

POOLED_ELEMENTS = 1000  # the errors of fewer are too much a matter of luck

Function = Callable[..., Any]


def is_quantized(value: Any) -> bool:
    return isinstance(value, QuantizedArray)


def dense(tree: Any) -> Any:
    return jax.tree.map(
        lambda x: x.dequantize() if is_quantized(x) else x, tree, is_leaf=is_quantized
    )


def quick_jit(fn: Function, **settings: Any) -> Any:
    return jax.jit(fn, compiler_options={"xla_backend_optimization_level": 0}, **settings)


def assert_as_accurate_as_plain(
    ours: Function | list[Function], plain: Function, *args: Any, floor: float = 0
) -> float:
    """`ours(*args)` keeps to the bound that `plain(*args)` sets. Both run under `jit`.

    `ours` may be a list of functions. `plain` gets QuantizedArrays dequantized. Small results are
    pooled over further draws, in which each float argument has its elements shuffled. Plain JAX's
    relative error counts as at least `floor`. Returns the worst share of the bound.
    """
    candidates = ours if isinstance(ours, list) else [ours]
    run_ours = quick_jit(lambda *args: [dense(fn(*args)) for fn in candidates])
    dense_args = dense(args)
    run_plain, run_truth = plain_and_truth(plain, *dense_args)

    def draw(args: Any, dense_args: Any) -> Any:
        return _on_host([run_ours(*args), run_plain(*dense_args), run_truth(*dense_args)])

    draws = [draw(args, dense_args)]
    leaves, tree = jax.tree.flatten(args, is_leaf=is_quantized)
    dense_leaves = jax.tree.leaves(dense_args)
    moving = [i for i, x in enumerate(leaves) if _can_be_shuffled(x)]
    fewest = min((x.size for x in jax.tree.leaves(draws[0]) if x.size), default=POOLED_ELEMENTS)
    random = np.random.default_rng(0)
    while moving and len(draws) * fewest < POOLED_ELEMENTS:
        for i in moving:
            leaves[i] = dense_leaves[i] = _shuffled(leaves[i], random)
        draws.append(draw(*(jax.tree.unflatten(tree, x) for x in (leaves, dense_leaves))))
    results, expected, truth = jax.tree.map(lambda *each: np.stack(each), *draws)
    return max(
        assert_within_bound(result, expected, truth, f"function {number}, result", floor)
        for number, result in enumerate(results)
    )


def assert_result_as_accurate_as_plain(result: Any, plain: Function, *args: Any) -> None:
    """For a result that is already at hand, such as an eager call's, and so for one draw."""
    args = dense(args)
    assert_within_bound(dense(result), *(run(*args) for run in plain_and_truth(plain, *args)))


def plain_and_truth(fn: Function, *args: Any) -> tuple[Function, Function]:
    """`fn` compiled for arguments like these: as it is, and in float64 on the CPU."""
    plain = quick_jit(fn)
    return plain, in_float64(plain.trace(*args))


def in_float64(traced: Any, **settings: Any) -> Function:
    """A function that takes what `traced` does, and computes in float64. `settings` are jit's."""
    cpu = jax.local_devices(backend="cpu")[0]
    with jax.enable_x64(True), jax.default_device(cpu):
        twin = jaxpr_as_fun(widened(traced.jaxpr))

    def widely(*args: Any) -> Any:
        leaves = [x.astype(WIDER.get(x.dtype, x.dtype)) for x in jax.tree.leaves(args)]
        return traced.out_tree.unflatten(twin(*leaves))

    def as_argument(x: Any) -> jax.Array:
        if not isinstance(x, jax.Array):
            return jnp.asarray(x, device=cpu)  # typed as it was traced, without x64
        return x if next(iter(x.devices())).platform == "cpu" else jax.device_put(x, cpu)

    compiled = quick_jit(widely, **settings)

    def truth(*args: Any) -> Any:
        args = jax.tree.map(as_argument, args)
        with jax.enable_x64(True), jax.default_device(cpu):
            return compiled(*args)

    return truth


def assert_within_bound(
    ours: Any, plain: Any, truth: Any, name: str = "result", floor: float = 0
) -> float:
    """Of three pytrees of results. Returns the worst leaf's share of its bound."""
    ours, plain, truth = _on_host([ours, plain, truth])
    structures = [jax.tree.structure(x) for x in (ours, plain)]
    assert len(set(structures)) == 1, f"{name} is {structures[0]}, and plain JAX's {structures[1]}"
    others, worst = (jax.tree.leaves(plain), jax.tree.leaves(truth)), 0.0
    for (path, leaf), *rest in zip(jax.tree.leaves_with_path(ours), *others, strict=True):
        errors = Errors.of(name + jax.tree_util.keystr(path), leaf, *rest)
        errors = errors._replace(plain=max(errors.plain, floor * errors.size))
        errors.assert_within_bound(name + jax.tree_util.keystr(path))
        worst = max(worst, errors.share_of_bound)
    return worst


class Errors(NamedTuple):
    """Norms: of three results' distances from the truth, and of the truth itself."""

    ours: float = 0
    plain: float = 0
    rounding: float = 0
    size: float = 0

    @classmethod
    def of(cls, name: str, ours: np.ndarray, plain: np.ndarray, truth: np.ndarray) -> "Errors":
        """`ours` must have the shape and type of `plain`, and the truth's NaNs and infinities."""
        types = [(x.shape, x.dtype) for x in (ours, plain)]
        assert types[0] == types[1], f"{name} is {types[0]}, and plain JAX's is {types[1]}"
        if ours.dtype == jax.dtypes.float0:
            return cls()
        wide = np.complex128 if np.iscomplexobj(ours) else np.float64
        with np.errstate(over="ignore", invalid="ignore"):
            ours, plain, rounded, truth = (
                x.astype(wide, order="C") for x in (ours, plain, truth.astype(ours.dtype), truth)
            )
        finite = np.isfinite(rounded)
        special = ~(finite & np.isfinite(ours))
        message = f"{name} and the truth differ in their NaNs or infinities"
        np.testing.assert_array_equal(ours[special], rounded[special], err_msg=message)

        def error_of(values: np.ndarray) -> float:
            counted = finite & np.isfinite(values)  # a NaN of plain JAX's excuses nothing
            return float(np.linalg.norm(values[counted] - truth[counted]))

        return cls(*map(error_of, (ours, plain, rounded, np.zeros_like(truth))))

    def pooled_with(self, other: "Errors") -> "Errors":
        return Errors(*map(math.hypot, self, other))

    def relative(self) -> "Errors":
        return Errors(*(x / (self.size or 1) for x in self))

    @property
    def share_of_bound(self) -> float:
        bound = 2 * self.plain + self.rounding
        return self.ours / bound if bound else math.inf if self.ours else 0.0

    def assert_within_bound(self, name: str) -> None:
        shown = self.relative()
        assert self.share_of_bound <= 1, (
            f"{name} has an error of {shown.ours:.3g}, where plain JAX's is {shown.plain:.3g} "
            f"and one rounding is {shown.rounding:.3g}"
        )


def _on_host(tree: Any) -> Any:
    def as_numbers(x: Any) -> np.ndarray:
        is_key = isinstance(x, jax.Array) and jnp.issubdtype(x.dtype, jax.dtypes.prng_key)
        return np.asarray(jax.block_until_ready(jax.random.key_data(x) if is_key else x))

    return jax.tree.map(as_numbers, tree)


def _can_be_shuffled(x: Any) -> bool:
    return isinstance(x, jax.Array | np.ndarray) and x.dtype in WIDER and x.size > 1


def _shuffled(x: Any, random: np.random.Generator) -> Any:
    values = random.permutation(np.asarray(x).ravel()).reshape(x.shape)
    if not isinstance(x, jax.Array):
        return values
    return jax.device_put(values, x.sharding if x.committed else None)
