"""Recurrent and state-space models."""

from typing import Any

import jax
from jax import Array

from benchmarks.programs.arrays import Draws
from benchmarks.programs.definition import Setup, program
from benchmarks.programs.layers import mean_square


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

    def loss(variables: Any, x: Array) -> Array:
        return mean_square(Forecaster().apply(variables, x[:, :-1]) - x[:, 1:])

    draw = Draws()
    x = draw.normal(batch, steps + 1, 21)
    return Setup(loss, (draw.linen(Forecaster(), x), x), jax.value_and_grad)
