"""Random einsums, as a drop-in and under `accelerate`, against the error of plain `jit`.

Both sides are compiled as a user's program is, with XLA's autotuner, which takes most of the time.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxgemm
from tools.fuzz.cases import Dice, Outcome
from tools.fuzz.oracles import arrays
from tools.fuzz.oracles.arrays import Shape
from tools.fuzz.oracles.bound import POOLED_ELEMENTS, Errors

MOST_ELEMENTS = 2**26  # of an array, over all its draws
ARRAYS = ("value", "da", "db")


@dataclass(frozen=True)
class Mode:
    operands: str
    result: str
    precision: str | None = None


MODES = {
    "f32": Mode("float32", "float32"),
    "bf16": Mode("bfloat16", "bfloat16"),
    "f16": Mode("float16", "float16"),
    "bf16-to-f32": Mode("bfloat16", "float32"),
    "f16-to-f32": Mode("float16", "float32"),
    "f32-highest": Mode("float32", "float32", "highest"),
    "fp8-to-f32": Mode("float8_e4m3fn", "float32"),
}


@dataclass(frozen=True)
class Einsum:
    mode: Mode
    spec: str
    sizes: dict[str, int]

    @classmethod
    def drawn(cls, dice: Dice, mode: Mode) -> "Einsum":
        """Half have a batch, and some a second M or K. The axes of each array are in any order."""
        chances = {"z": 0.5, "m": 1, "n": 1, "k": 1, "p": 0.15, "q": 0.15}
        present = [letter for letter, chance in chances.items() if dice.chance(chance)]
        while True:
            sizes = {x: dice.log_uniform(1, dice.limits.longest) for x in present}
            axes = [x for x in present if sizes[x] > 1 or dice.chance(0.5)]
            letters = (
                "".join(dice.shuffled([x for x in own if x in axes]))
                for own in ("zmpkq", "znkq", "zmpn")
            )
            einsum = cls(mode, "{},{}->{}".format(*letters), sizes)
            if einsum.draws * max(map(math.prod, einsum.shapes)) <= MOST_ELEMENTS:
                return einsum

    @property
    def letters(self) -> list[str]:
        """Of a, b and the result."""
        return self.spec.replace("->", ",").split(",")

    @property
    def shapes(self) -> list[Shape]:
        return [tuple(self.sizes[x] for x in letters) for letters in self.letters]

    @property
    def draws(self) -> int:
        """How many it takes for the smallest array to pool enough elements."""
        return -(-POOLED_ELEMENTS // min(map(math.prod, self.shapes)))

    def programs(self, gradients: bool) -> dict[str, Callable[..., Sequence[jax.Array]]]:
        """Each takes a, b and a cotangent."""

        def differentiated(fn: Callable[..., Any]) -> Callable[..., Sequence[jax.Array]]:
            def program(a: jax.Array, b: jax.Array, dy: jax.Array) -> Sequence[jax.Array]:
                value, backward = jax.vjp(fn, a, b)
                return (value, *backward(dy)) if gradients else (value,)

            return program

        types = {"precision": self.mode.precision, "preferred_element_type": self.mode.result}
        plain = functools.partial(jnp.einsum, self.spec, **types)
        return {
            "plain": differentiated(plain),
            "drop-in": differentiated(functools.partial(plain, _dot_general=jaxgemm.dot_general)),
            "grad outside": differentiated(jaxgemm.accelerate(plain)),
            "grad inside": jaxgemm.accelerate(differentiated(plain)),
        }

    def inputs(self, rng: np.random.Generator) -> list[np.ndarray]:
        types = (self.mode.operands, self.mode.operands, self.mode.result)
        return [
            np.asarray(rng.standard_normal(shape, np.float32)).astype(dtype)
            for shape, dtype in zip(self.shapes, types, strict=True)
        ]

    def in_float64(self, *inputs: np.ndarray) -> Iterator[np.ndarray]:
        """The value, and then the gradient of each operand."""
        a, b, dy = map(arrays.f64, inputs)
        of_a, of_b, of_y = self.letters
        yield arrays.einsum(of_a, of_b, of_y, a, b)
        yield arrays.einsum(of_y, of_b, of_a, dy, b)
        yield arrays.einsum(of_a, of_y, of_b, a, dy)

    def check(self, dice: Dice, outcome: Outcome) -> None:
        outcome.description = f"{self.spec} with {self.sizes}"
        # A gradient in fp8 would overflow.
        gradients = dice.limits.gradients and jnp.dtype(self.mode.operands).itemsize > 1
        ours = {name: jax.jit(fn) for name, fn in self.programs(gradients).items()}
        plain = ours.pop("plain")
        pooled: dict[str, Errors] = {}
        for _ in range(self.draws):
            inputs = self.inputs(dice.rng)
            on_device = jax.device_put(inputs)
            theirs = jax.device_get(plain(*on_device))
            results = {name: jax.device_get(fn(*on_device)) for name, fn in ours.items()}
            for at, truth in zip(range(len(theirs)), self.in_float64(*inputs), strict=False):
                for name, own in results.items():
                    key = f"{ARRAYS[at]} of {name}"
                    errors = Errors.of(key, own[at], theirs[at], truth)
                    pooled[key] = errors.pooled_with(pooled.get(key, Errors()))
        entries = jaxgemm.explain(ours["drop-in"], *on_device)[: len(theirs)]
        outcome.details = {
            "routes": [(entry.kernel, entry.split_k) for entry in entries],
            "errors": {key: errors.relative()._asdict() for key, errors in pooled.items()},
        }
        outcome.share_of_bound = max(errors.share_of_bound for errors in pooled.values())
        for key, errors in pooled.items():
            errors.assert_within_bound(key)


def check(mode: Mode, dice: Dice, outcome: Outcome) -> None:
    Einsum.drawn(dice, mode).check(dice, outcome)
