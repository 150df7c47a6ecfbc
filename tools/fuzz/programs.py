"""Random programs under `accelerate`, in which any value may be used again."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.ad_checkpoint import checkpoint_name

from jaxgemm import QuantizedArray, accelerate
from jaxgemm._profiler.problems.base import ACTIVATIONS
from tools.fuzz.cases import Dice, Outcome
from tools.fuzz.operands import Operand, Scaling
from tools.fuzz.oracles.bound import assert_as_accurate_as_plain, is_quantized
from tools.fuzz.oracles.widening import WIDER

Function = Callable[..., Any]
Wrapper = Callable[[Function], Function]


def _gated(gate: jax.Array, up: jax.Array) -> jax.Array:
    return jax.nn.silu(gate) * up


# Of `x` and `y`, which are cubes so that a wrong label still has the right shape, and a matrix `w`.
PRODUCTS: dict[str, Function] = {
    "x @ w / 2": lambda x, y, w: x @ w / 2,
    "x @ w.T": lambda x, y, w: x @ w.T,
    "w @ x": lambda x, y, w: w @ x,
    "batched": lambda x, y, w: x @ y.mT * 0.25,
    "einsum": lambda x, y, w: jnp.einsum("bkm,kn->nbm", x, w),
    "flattened": lambda x, y, w: (x.reshape(-1, len(w)) @ w).reshape(x.shape),
    "repeated": lambda x, y, w: x @ jnp.repeat(y[: len(y) // 4], 4, axis=0) / 4,
    "in f32": lambda x, y, w: (x.astype("float32") @ w.astype("float32")).astype(x.dtype),
    "gated": lambda x, y, w: _gated(x @ w, x @ y[0]),
    "halves": lambda x, y, w: _gated(*jnp.split(x @ jnp.hstack([w, y[0]]), 2, axis=-1)),
    "stacked": lambda x, y, w: _gated(*jnp.einsum("bmk,gnk->gbmn", x, y[:2])),
    "row by row": lambda x, y, w: lax.map(lambda row: row @ w, x),
}
OTHERS: dict[str, Function] = {
    "x + y": lambda x, y, w: x + y,
    "y - x": lambda x, y, w: y - x,
    "x * y / 2": lambda x, y, w: x * y / 2,
    "add a row": lambda x, y, w: x + y[0, 0],
    "subtract a column": lambda x, y, w: x - y[0, :, :1],
    "add rows": lambda x, y, w: x + y[:, :1],
    "times a row": lambda x, y, w: x * y[0, 0],
    "times a column": lambda x, y, w: y[0, :, :1] * x,
    "x * -0.5": lambda x, y, w: x * -0.5,
    "times a scalar": lambda x, y, w: x * lax.stop_gradient(jnp.cos(y[0, 0, 0] / 4)),
    "x.mT": lambda x, y, w: x.mT,
    "rotate": lambda x, y, w: x.transpose(1, 2, 0),
    "interleave": lambda x, y, w: x.reshape(4, -1, len(x)).transpose(1, 0, 2).reshape(x.shape),
    "unit axis": lambda x, y, w: x[None].transpose(2, 0, 1, 3)[:, 0],
    "name": lambda x, y, w: checkpoint_name(x, "kept"),
    "add in f32": lambda x, y, w: (x.astype("float32") + y).astype(x.dtype),
    # Not relu: whether one rounding crosses its kink is luck, and decides a gradient's error.
    **{name: lambda x, y, w, f=f: f(x) for name, f in ACTIVATIONS.items() if name != "relu"},
}


def _mapped(fn: Function) -> Function:
    return lambda x, y, w, q: jax.vmap(fn, (0, None, None, None))(jnp.stack([x, y]), y, w, q)


def _scanned(fn: Function) -> Function:
    def scanned(x: jax.Array, y: jax.Array, w: jax.Array, q: Any) -> Any:
        return lax.scan(lambda _, own: (None, fn(*own, q)), None, stacks(x, y, w))[1]

    def stacks(x: jax.Array, y: jax.Array, w: jax.Array) -> list[jax.Array]:
        return [jnp.stack(each) for each in ([x, y], [y, x], [w, w.T])]

    return scanned


def _looped(fn: Function) -> Function:
    """Its matrices stay the same in every turn."""
    return lambda x, y, w, q: lax.map(lambda own: fn(own, y, w, q), jnp.stack([x, y] * 4))


def _twice(fn: Function) -> Function:
    """Each product has an equal, in a call."""
    return lambda *args: (*fn(*args), *(x / 2 for x in jax.jit(fn)(*args)))


def _saving_names(fn: Function) -> Function:
    return jax.checkpoint(fn, policy=jax.checkpoint_policies.save_only_these_names("kept"))


WRAPPERS: dict[str, Wrapper] = {
    "jit": lambda fn: fn,
    "vmap": _mapped,
    "scan": _scanned,
    "loop": _looped,
    "twice": _twice,
    "remat": jax.checkpoint,
    "policy": _saving_names,
}


@dataclass(frozen=True)
class Program:
    plain: Function
    ours: Function
    arguments: tuple[Any, ...]
    description: str

    @classmethod
    def drawn(cls, dice: Dice, wrapper: Wrapper) -> "Program":
        # Values 0 and 1 are x and y. A step takes two values and a matrix, and adds a value.
        steps = []
        for turn in range(9):
            earlier = range(turn + 2)
            first = turn + 1 if dice.chance(0.8) else dice.one_of(*earlier)
            name = dice.one_of(*(OTHERS if turn % 3 else PRODUCTS))
            steps.append((name, first, dice.one_of(*earlier), dice.one_of("w", "q")))
        returned = dice.one_of(*range(len(steps) + 2))

        def body(x: jax.Array, y: jax.Array, w: jax.Array, q: Any) -> tuple[jax.Array, ...]:
            values, matrices = [x, y], {"w": w, "q": q}
            for name, first, second, matrix in steps:
                step = (PRODUCTS | OTHERS)[name]
                values.append(step(values[first], values[second], matrices[matrix]))
            return values[-1], values[returned]

        side = dice.one_of(*(x for x in (16, 20, 64) if x <= max(dice.limits.longest, 16)))
        arguments = _arguments(dice, side)
        layers = [wrapper, *[with_gradients(arguments)] * dice.limits.gradients]
        left = dice.one_of(0, 0, 2, 3)  # of so many products, one stays as it was written
        description = f"sides of {side}, {steps}, returning {returned}"
        return cls.of(body, layers, dice, arguments, description, left)

    @classmethod
    def of(
        cls,
        body: Function,
        layers: Sequence[Wrapper],
        dice: Dice,
        arguments: tuple[Any, ...],
        description: str,
        left: int = 0,
    ) -> "Program":
        """With `accelerate` anywhere among the layers."""
        at = dice.one_of(*range(len(layers) + 1))
        accelerated = functools.partial(accelerate, where=_leaving_one_of(left) if left else None)
        plain, ours = (
            functools.reduce(lambda fn, layer: layer(fn), each, body)
            for each in (layers, [*layers[:at], accelerated, *layers[at:]])
        )
        description += f", accelerate inside {len(layers) - at}"
        description += f", leaving one product of {left}" * bool(left)
        return cls(plain, ours, arguments, description)

    def check(self, outcome: Outcome, floor: float = 0) -> None:
        outcome.description = self.description
        outcome.share_of_bound = assert_as_accurate_as_plain(
            self.ours, self.plain, *self.arguments, floor=floor
        )


def _leaving_one_of(count: int) -> Callable[[Any], bool | None]:
    turns = itertools.cycle([False, *[None] * (count - 1)])
    return lambda product: next(turns)


def _arguments(dice: Dice, side: int) -> tuple[Any, ...]:
    """Small enough that sums stay where activations bend."""
    size = 2.0 ** -round(math.log2(side) / 2 - 1)
    operands = [Operand("bfloat16", (side,) * rank, size=size) for rank in (3, 3, 2)]
    operands.append(Operand("int4", (side, side), Scaling("bfloat16", (32, 1)), size))
    *arrays, q = (x.draw(dice.rng, whole=False)[0] for x in operands)
    # The truth starts from bf16 weights, so a kernel that does not round them would seem to err.
    scale = lax.reduce_precision(q.scale, exponent_bits=8, mantissa_bits=4)
    return jax.device_put((*arrays, QuantizedArray(q.qvalue, scale, block=q.block)))


def with_gradients(arguments: Sequence[Any]) -> Wrapper:
    """Along the arrays of wide floats. Inside a program, a QuantizedArray may look like one."""
    moving = [i for i, x in enumerate(arguments) if not is_quantized(x) and x.dtype in WIDER]

    def both(fn: Function, *args: Any) -> Any:
        fixed = dict(enumerate(args))
        own = {i: args[i] for i in moving}
        values, backward = jax.vjp(lambda own: fn(*(fixed | own).values()), own)
        rng = np.random.default_rng(0)  # a weight for each element, so that a misplaced one shows
        weights = tuple(rng.uniform(-0.5, 1, x.shape).astype(x.dtype) for x in values)
        return {"values": values, "gradients": backward(weights)}

    return lambda fn: functools.partial(both, fn)


def check(wrapper: Wrapper, dice: Dice, outcome: Outcome) -> None:
    Program.drawn(dice, wrapper).check(outcome)
