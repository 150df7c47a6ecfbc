"""Reinforcement learning, with the loop of updates inside the program."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from benchmarks.programs.arrays import Draws
from benchmarks.programs.definition import Function, Setup, program
from benchmarks.programs.layers import mean_square, mlp
from benchmarks.programs.training import with_adam

_OBSERVED, _ACTIONS, _DISCOUNT = 17, 6, 0.99


@program(
    "ppo",
    "64 steps of 256 environments, then 4 x 8 PPO updates of Flax MLPs of 64",
    needs=("flax", "optax"),
)
def ppo(small: bool) -> Setup:
    import flax.linen as nn

    environments, steps, epochs, minibatches = (4, 3, 1, 2) if small else (256, 64, 4, 8)

    class Agent(nn.Module):
        @nn.compact
        def __call__(self, x: Array) -> tuple[Array, Array]:
            def tower(outputs: int) -> Array:
                return nn.Dense(outputs)(nn.tanh(nn.Dense(64)(nn.tanh(nn.Dense(64)(x)))))

            return tower(_ACTIONS), tower(1)[..., 0]

    agent: Any = Agent()

    def log_density(mean: Array, action: Array) -> Array:
        return jax.scipy.stats.norm.logpdf(action, mean).sum(-1)

    def collect(variables: Any, start: Array, noises: Array) -> Any:
        def act(seen: Array, noise: Array) -> tuple[Array, Any]:
            mean, value = agent.apply(variables, seen)
            action = mean + noise
            after = 0.9 * jnp.sin(jnp.roll(seen, 1, -1)).at[:, :_ACTIONS].add(0.3 * action)
            reward = -jnp.square(after).mean(-1)
            return after, (seen, action, log_density(mean, action), value, reward)

        def look_back(later: tuple[Array, Array], now: tuple[Array, Array]) -> tuple[Any, Array]:
            (advantage, next_value), (value, reward) = later, now
            advantage = reward + _DISCOUNT * (next_value + 0.95 * advantage) - value
            return (advantage, value), advantage

        last, (*taken, values, rewards) = lax.scan(act, start, noises)
        end = jnp.zeros(environments), agent.apply(variables, last)[1]
        _, advantages = lax.scan(look_back, end, (values, rewards), reverse=True)
        return [lax.collapse(x, 0, 2) for x in (*taken, advantages, advantages + values)]

    def loss(variables: Any, batch: list[Array]) -> Array:
        seen, action, old_density, advantage, returns = batch
        mean, value = agent.apply(variables, seen)
        ratio = jnp.exp(log_density(mean, action) - old_density)
        advantage = jax.nn.standardize(advantage)
        gain = jnp.minimum(ratio * advantage, ratio.clip(0.8, 1.2) * advantage)
        return 0.5 * mean_square(value - returns) - gain.mean()

    def repeat(update: Function) -> Function:
        def iteration(state: Any, start: Array, noises: Array, orders: Array) -> Any:
            experience = collect(state[0], start, noises)
            return lax.scan(lambda s, rows: update(s, [x[rows] for x in experience]), state, orders)

        return iteration

    draw = Draws()
    start, noises = draw.normal(environments, _OBSERVED), draw.normal(steps, environments, _ACTIONS)
    orders = draw.normal(epochs, steps * environments).argsort().reshape(epochs * minibatches, -1)
    return with_adam(loss, draw.linen(agent, start), start, noises, orders, repeat=repeat)


@program(
    "critic-ensemble",
    "20 updates of 10 vmapped Q-networks of 256, on batches of 256",
    needs=("optax",),
    held_out=True,
)
def critic_ensemble(small: bool) -> Setup:
    updates, critics, batch, width = (2, 2, 4, 8) if small else (20, 10, 256, 256)

    def values(ensemble: Any, x: Array) -> Array:
        return jax.vmap(lambda layers: mlp(layers, x, jax.nn.relu)[:, 0])(ensemble)

    def loss(ensemble: Any, targets: Any, now: Array, rewards: Array, after: Array) -> Array:
        expected = rewards + _DISCOUNT * values(targets, after).min(0)
        return mean_square(values(ensemble, now) - expected)

    def repeat(update: Function) -> Function:
        return lambda state, targets, *batches: lax.scan(
            lambda state, batch: update(state, targets, *batch), state, batches
        )

    draw, inputs = Draws(), _OBSERVED + _ACTIONS
    ensemble, targets = (
        [
            (draw.matrix(critics, m, n), draw.normal(critics, n, scale=0.02))
            for m, n in [(inputs, width), (width, width), (width, 1)]
        ]
        for _ in range(2)
    )
    now, after = (draw.normal(updates, batch, inputs) for _ in range(2))
    rewards = draw.normal(updates, batch)
    return with_adam(loss, ensemble, targets, now, rewards, after, repeat=repeat)
