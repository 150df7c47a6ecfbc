"""Kernel methods and Bayesian inference."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from benchmarks.programs.arrays import F32, Draws
from benchmarks.programs.definition import Setup, program


def _rbf_kernel(x: Array, width: Array | float) -> Array:
    squares = jnp.sum(x * x, -1)
    return jnp.exp(-(squares[:, None] + squares - 2 * x @ x.T) / width)


@program(
    "kernel_ridge_cg_f32",
    "Kernel ridge regression on 16384 points, by 30 steps of Lineax's CG",
    needs=("lineax",),
    held_out=True,
)
def kernel_ridge_cg_f32(small: bool) -> Setup:
    import lineax as lx

    n, d, steps = (64, 8, 5) if small else (16384, 64, 30)

    def fit(x: Array, y: Array) -> Array:
        matrix = _rbf_kernel(x, d / 2) + jnp.eye(n)
        operator = lx.MatrixLinearOperator(matrix, lx.positive_semidefinite_tag)
        solver = lx.CG(rtol=0.0, atol=0.0, max_steps=steps)
        return lx.linear_solve(operator, y, solver, throw=False).value

    draw = Draws()
    return Setup(fit, (draw.normal(n, d), draw.normal(n)))


@program(
    "numpyro_hmc_logistic_f32",
    "20 leapfrog steps of 16 chains, for a NumPyro logistic regression on 581012 x 55",
    needs=("numpyro",),
)
def numpyro_hmc_logistic_f32(small: bool) -> Setup:
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer.util import potential_energy

    n, d, chains = (100, 5, 2) if small else (581_012, 55, 16)
    step_size = 0.1 / n**0.5

    def model(x: Array, y: Array) -> None:
        beta = numpyro.sample("beta", dist.Normal(0, 1).expand([d]).to_event(1))
        numpyro.sample("y", dist.Bernoulli(logits=x @ beta), obs=y)

    def trajectories(x: Array, y: Array, positions: Array, momenta: Array) -> Any:
        force = jax.grad(lambda q: potential_energy(model, (x, y), {}, {"beta": q}))

        def leapfrog(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
            q = state[0] + 0.5 * step_size * state[1]
            p = state[1] - step_size * force(q)
            return q + 0.5 * step_size * p, p

        return jax.vmap(lambda q, p: lax.fori_loop(0, 20, leapfrog, (q, p)))(positions, momenta)

    draw = Draws()
    x = draw.normal(n, d)
    y = (x[:, 0] + draw.normal(n) > 0).astype(F32)
    return Setup(trajectories, (x, y, draw.normal(chains, d, scale=0.1), draw.normal(chains, d)))
