"""Recurrent and state-space models."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from benchmarks.programs.arrays import BF16, F32, Draws
from benchmarks.programs.definition import Setup, program
from benchmarks.programs.layers import dense, mean_square, rms_norm
from benchmarks.programs.training import gradients_with_input


@program(
    "lstm_train_f32",
    "Gradients of a Flax LSTM of 256 units, on 64 x 200 steps of 21 series",
    needs=("flax",),
)
def lstm_train_f32(small: bool) -> Setup:
    import flax.linen as nn

    batch, steps, hidden = (4, 5, 16) if small else (64, 200, 256)

    class Forecaster(nn.Module):
        @nn.compact
        def __call__(self, x: Array) -> Array:
            states: Any = nn.RNN(nn.OptimizedLSTMCell(hidden))(x)
            return nn.Dense(21)(states)

    model: Any = Forecaster()

    def loss(variables: Any, x: Array) -> Array:
        return mean_square(model.apply(variables, x[:, :-1]) - x[:, 1:])

    draw = Draws()
    x = draw.normal(batch, steps + 1, 21)
    return Setup(loss, (draw.linen(model, x), x), jax.value_and_grad)


@program("mamba", "Gradients of 2 Mamba blocks of width 1024 in bf16, on 4 x 1024 tokens")
def mamba(small: bool) -> Setup:
    batch, length, width, rank, states = (2, 4, 16, 2, 4) if small else (4, 1024, 1024, 64, 16)
    inner, draw = 2 * width, Draws(BF16)

    def compose(first: Any, second: Any) -> tuple[Array, Array]:
        return first[0] * second[0], second[0] * first[1] + second[1]

    def block(w: dict[str, Any], x: Array) -> Array:
        u, gate = jnp.split(rms_norm(x) @ w["in"], 2, -1)
        layouts = ("NWC", "WIO", "NWC")
        u = lax.conv_general_dilated(
            u, w["conv"], (1,), [(3, 0)], dimension_numbers=layouts, feature_group_count=inner
        )
        u = jax.nn.silu(u)
        step, b, c = jnp.split(u @ w["select"], [rank, rank + states], -1)
        step = jax.nn.softplus(dense(w["step"], step).astype(F32) - 4)
        decay = jnp.exp(jnp.einsum("bld,dn->bldn", step, -jnp.exp(w["log_rates"])))
        drive = jnp.einsum("bld,bln,bld->bldn", step, b, u)
        _, h = lax.associative_scan(compose, (decay, drive), axis=1)
        y = jnp.einsum("bldn,bln->bld", h, c).astype(BF16) + u
        return x + (y * jax.nn.silu(gate)) @ w["out"]

    def loss(blocks: list[dict[str, Any]], x: Array) -> Array:
        for w in blocks:
            x = block(w, x)
        return mean_square(x)

    blocks = [
        {
            "in": draw.matrix(width, 2 * inner),
            "conv": draw.normal(4, 1, inner, scale=0.5),
            "select": draw.matrix(inner, rank + 2 * states),
            "step": draw.dense(rank, inner),
            "log_rates": draw.normal(inner, states, dtype=F32),
            "out": draw.matrix(inner, width),
        }
        for _ in range(1 if small else 2)
    ]
    return Setup(loss, (blocks, draw.normal(batch, length, width)), gradients_with_input)


@program(
    "kalman-filter",
    "Gradients of a Kalman filter's likelihood: 512 series of 100 steps, with 12 states",
    held_out=True,
)
def kalman_filter(small: bool) -> Setup:
    series, steps, states, sensors = (2, 3, 4, 2) if small else (512, 100, 12, 6)

    def surprise(model: tuple[Array, Array], readings: Array, noises: Array) -> Array:
        transition, observe = model

        def step(belief: tuple[Array, Array], inputs: tuple[Array, Array]) -> tuple[Any, Array]:
            (mean, covariance), (reading, noise) = belief, inputs
            mean = transition @ mean
            covariance = transition @ covariance @ transition.T + 0.1 * jnp.eye(states)
            error = reading - observe @ mean
            spread = observe @ covariance @ observe.T + jnp.diag(noise)
            gain = jnp.linalg.solve(spread, observe @ covariance).T
            cost = error @ jnp.linalg.solve(spread, error) + jnp.linalg.slogdet(spread)[1]
            return (mean + gain @ error, covariance - gain @ spread @ gain.T), cost

        return lax.scan(step, (jnp.zeros(states), jnp.eye(states)), (readings, noises))[1].mean()

    def loss(*args: Any) -> Array:
        return jax.vmap(surprise, (None, 0, 0))(*args).mean()

    draw = Draws()
    model = 0.5 * draw.matrix(states, states), draw.matrix(states, sensors).T
    args = model, draw.normal(series, steps, sensors), draw.gain(series, steps, sensors)
    return Setup(loss, args, jax.value_and_grad)
