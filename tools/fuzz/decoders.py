"""Random programs that decode their own weights, in any spelling and layout, for a product."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tools.fuzz import programs
from tools.fuzz.cases import Dice, Outcome

CODES = ("int8", "int8", "uint8", "int4", "uint4", "float8_e4m3fn", "float4_e2m1fn")
AFTER: dict[str, Callable[[jax.Array], jax.Array]] = {
    "nothing": lambda y: y,
    "bf16": lambda y: y.astype("bfloat16"),
    "silu": jax.nn.silu,
    "halves": lambda y: jnp.multiply(*jnp.split(y, 2, axis=-1)),
}


def _repeated(table: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    for axis, size in enumerate(shape):
        table = table if table.shape[axis] == 1 else table.repeat(size // table.shape[axis], axis)
    return table


def _in_blocks(op: Any, values: jax.Array, table: jax.Array, are_interleaved: bool) -> jax.Array:
    pairs = [(count, size // count) for count, size in zip(table.shape, values.shape, strict=True)]
    step = -1 if are_interleaved else 1
    split = values.reshape([x for pair in pairs for x in pair[::step]])
    spread = table.reshape([x for count, _ in pairs for x in (count, 1)[::step]])
    return op(split, spread).reshape(values.shape)


# Each applies `op` to the values and to a table that has an entry for each block.
SPREADS: dict[str, Callable[[Any, jax.Array, jax.Array], jax.Array]] = {
    "repeat": lambda op, values, table: op(values, _repeated(table, values.shape)),
    "reshape": functools.partial(_in_blocks, are_interleaved=False),
    "interleave": functools.partial(_in_blocks, are_interleaved=True),
}


@dataclass(frozen=True)
class Table:
    op: str
    dtype: str
    counts: dict[str, int]  # of its blocks, by label, in the order in which it is stored
    spread: str

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        ranges = {"subtract": (0, 8), "multiply": (0.05, 0.2), "divide": (5, 20)}
        drawn = rng.uniform(*ranges[self.op], tuple(self.counts.values()))
        return drawn.astype(jnp.dtype(self.dtype))

    def applied(self, values: jax.Array, table: jax.Array, labels: str) -> jax.Array:
        table = table.transpose([list(self.counts).index(x) for x in labels])
        table = table.astype(values.dtype) if self.op == "subtract" else table
        return SPREADS[self.spread](getattr(jnp, self.op), values, table)


@dataclass(frozen=True, eq=False)  # `jit` hashes it
class Decoder:
    sizes: dict[str, int]  # like sizes are common, so that a wrong label still has the right shape
    code_type: str
    stored: str  # the codes' labels
    decoded: str  # theirs when the tables are applied
    widened_to: str
    tables: tuple[Table, ...]
    x_type: str
    rounds: bool  # the weights, to that type
    einsum: str
    after: str

    @classmethod
    def drawn(cls, dice: Dice) -> "Decoder":
        def order(labels: str) -> str:
            return "".join(dice.shuffled(labels) if dice.chance(0.5) else labels)

        batch, depth, columns = (x * dice.chance(0.25) for x in "bjh")
        depth, columns = depth + "k", columns + "n"
        labels = batch + depth + columns
        sizes = {"b": 2, "j": 2, "h": 2, "m": dice.one_of(8, 64)}
        sizes |= {x: dice.one_of(64, 128) for x in "kn"}

        def blocks() -> dict[str, int]:
            along = {x: dice.one_of(1, sizes[x]) for x in labels}
            along["k"] = dice.one_of(1, 2, sizes["k"] // 32, sizes["k"] // 32)
            return along | {"n": dice.one_of(1, 2, *[sizes["n"]] * 4)}

        code_type, x_type = (
            dice.one_of(*CODES),
            dice.one_of(*["bfloat16"] * 3, "float16", "float32"),
        )
        wide, usual = dice.one_of(x_type, x_type, x_type, "float32", "bfloat16"), blocks()
        ops = [*["subtract"] * dice.chance(0.3), dice.one_of("multiply", "multiply", "divide")]
        tables = []
        for op in (*ops, *["multiply"] * dice.chance(0.3)):
            own = dice.one_of(usual, usual, usual, blocks(), dict.fromkeys(labels, 1))
            dtype = dice.one_of(wide, "int8") if op == "subtract" else wide
            spread = dice.one_of("repeat", "repeat", "reshape", "reshape", "interleave")
            tables.append(Table(op, dtype, {x: own[x] for x in order(labels)}, spread))
        stored = order(labels)
        decoded = dice.one_of(stored, order(labels))
        einsum = f"{order(batch + 'm' + depth)},{decoded}->{order(batch + 'm' + columns)}"
        rest = x_type, dice.chance(0.3), einsum, dice.one_of(*AFTER)
        return cls(sizes, code_type, stored, decoded, wide, tuple(tables), *rest)

    def arguments(self, rng: np.random.Generator) -> tuple[Any, ...]:
        x_shape, shape = ([self.sizes[x] for x in own] for own in (self.x_labels, self.stored))
        x = (rng.normal(size=x_shape) / 4).astype(jnp.dtype(self.x_type))
        codes = rng.uniform(0 if "uint" in self.code_type else -7, 7, shape)
        tables = [table.draw(rng) for table in self.tables]
        return jax.device_put((x, codes.astype(jnp.dtype(self.code_type)), *tables))

    @property
    def x_labels(self) -> str:
        return self.einsum.partition(",")[0]

    def __call__(self, x: jax.Array, codes: jax.Array, *tables: jax.Array) -> tuple[jax.Array]:
        w = codes.astype(self.widened_to).transpose([self.stored.index(x) for x in self.decoded])
        for table, values in zip(self.tables, tables, strict=True):
            w = table.applied(w, values, self.decoded)
        w = w.astype(x.dtype) if self.rounds else w
        return (AFTER[self.after](jnp.einsum(self.einsum, x, w)),)


def drawn(dice: Dice) -> programs.Program:
    decoder = Decoder.drawn(dice)
    arguments = decoder.arguments(dice.rng)
    layers = [programs.with_gradients(arguments)] * dice.wants_gradients()
    return programs.Program.of(decoder, layers, dice, arguments, repr(decoder))


def check(dice: Dice, outcome: Outcome) -> None:
    # The kernels keep 16 bits of f32 rows. A GPU's plain product keeps 11, but a CPU's keeps all.
    drawn(dice).check(outcome, floor=2**-17 if jax.default_backend() == "cpu" else 0)
