"""What follows a problem's product: a bias, an activation, a gate."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import jax

# Written with JAX's own functions, since they are what the kernels are checked against.
ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "relu": jax.nn.relu,
    "gelu": jax.nn.gelu,
    "gelu_exact": functools.partial(jax.nn.gelu, approximate=False),
    "silu": jax.nn.silu,
}
DEFAULT_GATE = "silu"


@dataclass(frozen=True)
class Epilogue:
    bias: bool = False  # one value for each column of the result
    activation: str | None = None
    gated: bool = False  # `activation(A @ B) * (A @ Up)`, where Up is laid out like B

    def __bool__(self) -> bool:
        return self != Epilogue()

    def __str__(self) -> str:
        """Such as "bias + gelu" or "gated silu"."""
        steps = ["bias"] * self.bias + ([self.activation] if self.activation else [])
        return "gated " * self.gated + " + ".join(steps)

    def arguments(self) -> dict[str, str]:
        """Empty where a flag is not needed."""
        return {
            "bias": "true" * self.bias,
            "activation": self.activation or "",
            "gated": "true" * self.gated,
        }

    def activate(self, x: jax.Array) -> jax.Array:
        return ACTIVATIONS[self.activation](x) if self.activation else x
