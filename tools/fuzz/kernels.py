"""Runs a call on the planner's pick or on a kernel forced by name, and checks every element.

A call is compiled once and gets two sets of values. Whole numbers are summed exactly in any order,
so one wrong term shows. Normal ones show a loss of precision, and an order that changes.
"""

import collections
import fnmatch
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxgemm
from jaxgemm._profiler.checking import verification
from jaxgemm._profiler.checking.verification import Estimate
from tools.fuzz import calls
from tools.fuzz.calls import Call
from tools.fuzz.cases import Dice, Outcome
from tools.fuzz.pairs import Pair

_MOST_NAMES_TRIED = 24
_LAYOUT = re.compile(r"_(kk|kn|mk|mn)_")
_DETAILS = re.compile(r"_\d+x\d+(x\d+)?|_(kk|kn|mk|mn)(?=_)|_a\d+b\d+|_align\d+")


def kind_of(kernel: str) -> str:
    """Its name without the tile, the layout and the alignment."""
    return _DETAILS.sub("", kernel)


def check_call(
    dice: Dice,
    outcome: Outcome,
    *,
    functions: Sequence[Callable[[Dice, Pair], Call]],
    pairs: Sequence[Callable[[Dice], Pair]],
    among: str | None = None,
) -> None:
    """A kernel is forced in half of the cases, or always if `among` is a glob of their names."""
    pair = dice.one_of(*pairs)(dice)
    call = _perhaps_mapped(dice, dice.one_of(*functions)(dice, pair))
    outcome.description = str(call)
    draws = [_draw(dice, call, whole) for whole in (True, False)]
    first = draws[0][0]
    offsets = _offsets(dice, first)
    moved = {jax.tree_util.keystr(x): at for x, at in jax.tree.leaves_with_path(offsets) if at}
    options = _options(dice, call, first, among, pair.word, is_shifted=bool(moved))
    outcome.description += f" with options {options} and bases moved by {moved}"
    outcome.details = {"options": options, "moved": moved}

    @jax.jit
    def run(buffers: Mapping[str, Any]) -> Sequence[jax.Array]:
        # XLA hands a handler such a slice as a pointer into the whole buffer.
        views = jax.tree.map(
            lambda x, at, like: x[at:].reshape(like.shape) if at else x, buffers, offsets, first
        )
        with jaxgemm.options(**options):
            return call.run(**views)

    expect, kinds_of_values = _expectation(call, first, options)
    for whole, (arguments, values) in zip(kinds_of_values, draws, strict=False):
        buffers = jax.device_put(jax.tree.map(_behind_padding, arguments, offsets))
        results = jax.device_get(run(buffers))
        checked = zip(results, expect(values, whole), call.dtypes, strict=True)
        for at, (result, estimate, dtype) in enumerate(checked):
            name = f"result {at} of {'whole' if whole else 'normal'} values"
            _check_elements(name, result, estimate, dtype)
    for at, (once, again) in enumerate(zip(results, jax.device_get(run(buffers)), strict=True)):
        assert once.tobytes() == again.tobytes(), f"result {at} has other bits in a second run"


def _expectation(
    call: Call, arguments: Mapping[str, Any], options: Mapping[str, Any]
) -> tuple[Callable[[calls.Values, bool], Sequence[Estimate]], list[bool]]:
    """With one more rounding if XLA has the call and takes one, and whether each draw is whole."""
    if (dtype := call.xla_rounds_to) is None:
        return call.expect, [True, False]
    with jaxgemm.options(**options):
        entries = jaxgemm.explain(lambda given: call.run(**given), arguments)
    if all(entry.kernel != "xla" for entry in entries):
        return call.expect, [True, False]

    def expect(values: calls.Values, whole: bool) -> list[Estimate]:
        return [verification.rounded(x, dtype, True) for x in call.expect(values, whole)]

    # For a result of the other 16-bit type it rounds the operands, which only whole values survive.
    return expect, [True, False] if call.dtypes[0] in (dtype, "float32") else [True]


def _perhaps_mapped(dice: Dice, call: Call) -> Call:
    names = [
        name
        for name, operand in call.operands.items()
        if dice.chance(0.6) and not (operand.scaling and operand.scaling.order_axis)
    ]
    return calls.mapped(call, names, dice.one_of(1, 2, 3)) if names and dice.chance(0.1) else call


def _draw(dice: Dice, call: Call, whole: bool) -> tuple[dict[str, Any], calls.Values]:
    drawn = {name: operand.draw(dice.rng, whole) for name, operand in call.operands.items()}
    return {name: x[0] for name, x in drawn.items()}, {name: x[1] for name, x in drawn.items()}


def _offsets(dice: Dice, arguments: Mapping[str, Any]) -> Any:
    """For each leaf, by how many elements to misalign it."""
    share = 0.6 if dice.chance(0.25) else 0

    def offset(x: np.ndarray) -> int:
        has_addresses = jax.dtypes.itemsize_bits(x.dtype) >= 8
        return dice.one_of(1, 1, 2, 3, 4) if has_addresses and dice.chance(share) else 0

    return jax.tree.map(offset, arguments)


def _behind_padding(x: np.ndarray, offset: int) -> np.ndarray:
    return np.concatenate([np.ones(offset, x.dtype), x.ravel()]) if offset else x


def _options(
    dice: Dice,
    call: Call,
    arguments: Mapping[str, Any],
    among: str | None,
    word: str,
    is_shifted: bool,
) -> dict[str, Any]:
    """Some that the call can follow."""

    def explain(**options: Any) -> jaxgemm.Explanation | None:
        try:
            with jaxgemm.options(**options):
                return jaxgemm.explain(lambda given: call.run(**given), arguments)
        except ValueError:
            if not options:
                raise
            return None

    # What XLA would get is slow to compile, and has other errors than the kernels'.
    base: dict[str, Any] = {}
    if any(entry.kernel == "xla" for entry in explain() or ()) and explain(kernel="*"):
        base["kernel"] = "*"
    extras: dict[str, Any] = {"batch_invariant": True} if dice.chance(0.05) else {}
    if call.splits_k and dice.chance(0.3):
        extras["split_k"] = dice.one_of(1, 2, 3, 5, 9, 16)
    if extras and explain(**base, **extras):
        base |= extras
    if among or dice.chance(0.5):
        considered = {x for entry in explain(**base) or () for x in (entry.kernel, *entry.rejected)}
        names = fnmatch.filter(sorted(x for x in considered if f"_{word}_" in x), among or "*")
        for glob in _globs(dice, names, is_shifted, any_layout=len(call.dtypes) > 1):
            if explain(**base | {"kernel": glob}):
                return base | {"kernel": glob}
    return base


def _globs(dice: Dice, names: Sequence[str], is_shifted: bool, any_layout: bool) -> Iterator[str]:
    """In a random order, in which a kind with few kernels is as likely as one with many."""
    if is_shifted:  # `explain` sees no addresses, so the planner must keep its remedies
        families = sorted({"_".join(name.split("_")[:2]) for name in names})
        yield from ("*" if x == "sm90_wgmma" else f"{x}_*" for x in dice.shuffled(families))
        return
    counts = collections.Counter(map(kind_of, names))
    drawn = sorted(names, key=lambda name: dice.rng.exponential(counts[kind_of(name)]))
    for name in drawn[:_MOST_NAMES_TRIED]:
        yield _LAYOUT.sub("_??_", name) if any_layout else name


def _check_elements(name: str, result: np.ndarray, estimate: Estimate, dtype: str) -> None:
    found, wanted = (f"{result.dtype}{list(result.shape)}", f"{dtype}{list(estimate.exact.shape)}")
    assert found == wanted, f"{name} is {found}, and should be {wanted}"
    if jnp.issubdtype(dtype, jnp.integer):
        bounds: Sequence[Any] = [np.int64(estimate.exact).astype(dtype)] * 2
    else:
        with np.errstate(over="ignore"):
            bounds = verification.rounded_bounds(estimate, dtype)
    result, lower, upper = (np.atleast_1d(x).astype(np.float64) for x in (result, *bounds))
    wrong = np.argwhere(verification.find_wrong(result, verification.Bounds(lower, upper)))
    if len(wrong):
        at = tuple(wrong[0])
        raise AssertionError(
            f"{name} is wrong in {len(wrong)} of {result.size} elements, from "
            f"{wrong.min(0).tolist()} to {wrong.max(0).tolist()}. At {wrong[0].tolist()} it is "
            f"{result[at]:.9g}, and should be from {lower[at]:.9g} to {upper[at]:.9g}"
        )
