"""Ways to optimize, other than by one gradient of a batch."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from benchmarks.programs.arrays import Dense, Draws
from benchmarks.programs.definition import Function, Setup, program
from benchmarks.programs.layers import cross_entropy, mean_square, mlp


@program(
    "muon",
    "optax's Muon on 12 matrices of Llama 3 8B, in f32",
    needs=("optax",),
    held_out=True,
    target=1.01,
)
def muon(small: bool) -> Setup:
    import optax

    shapes = [(32, 64), (64, 32)] if small else 4 * [(4096, 4096), (4096, 14336), (14336, 4096)]
    draw, optimizer = Draws(), optax.contrib.muon(1e-2)
    gradients = [draw.matrix(*shape) for shape in shapes]
    return Setup(lambda g: optimizer.update(g, optimizer.init(g), g)[0], (gradients,))


@program(
    "per-example-gradients",
    "Gradients of an MLP of 512 for each of 256 examples, clipped and summed",
    needs=("optax",),
)
def per_example_gradients(small: bool) -> Setup:
    import optax

    batch, widths = (4, (12, 16, 10)) if small else (256, (784, 512, 512, 10))

    def loss(layers: list[Dense], x: Array, label: Array) -> Array:
        return cross_entropy(mlp(layers, x, jax.nn.relu), label)

    def around(loss: Function) -> Function:
        def clipped(*args: Any) -> Any:
            gradients = jax.grad(loss)(*args)
            factor = jnp.minimum(1, 1 / optax.tree.norm(gradients))
            return jax.tree.map(lambda g: g * factor, gradients)

        return lambda *args: jax.tree.map(
            lambda g: g.sum(0), jax.vmap(clipped, (None, 0, 0))(*args)
        )

    draw = Draws()
    args = draw.mlp(*widths), draw.normal(batch, widths[0]), draw.integers(batch, below=10)
    return Setup(loss, args, around)


@program("maml", "Gradients through 5 inner steps of an MLP of 40, for 32 tasks of 10 points")
def maml(small: bool) -> Setup:
    tasks, steps = (2, 1) if small else (32, 5)

    def error(layers: list[Dense], x: Array, y: Array) -> Array:
        return mean_square(mlp(layers, x) - y)

    def adapted_error(layers: list[Dense], x: Array, y: Array) -> Array:
        for _ in range(steps):
            gradients = jax.grad(error)(layers, x[0], y[0])
            layers = jax.tree.map(lambda w, g: w - 0.01 * g, layers, gradients)
        return error(layers, x[1], y[1])

    def loss(layers: list[Dense], x: Array, y: Array) -> Array:
        return jax.vmap(adapted_error, (None, 0, 0))(layers, x, y).mean()

    draw = Draws()
    x = draw.normal(tasks, 2, 10, 1, scale=2.0)
    y = jnp.sin(x + draw.normal(tasks, 1, 1, 1))
    return Setup(loss, (draw.mlp(1, 40, 40, 1), x, y), jax.value_and_grad)
