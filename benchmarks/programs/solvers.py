"""Models that are fitted by an iterative solver or a sampler."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.sparse.linalg import cg

from benchmarks.programs.arrays import F32, Draws
from benchmarks.programs.definition import Setup, program
from benchmarks.programs.layers import dense, mean_square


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


@program(
    "gaussian-process-cg",
    "Gradients of a GP's fit to 8192 points with 16 outputs, through `jax.scipy`'s CG",
)
def gaussian_process_cg(small: bool) -> Setup:
    n, d, outputs, steps = (32, 3, 2, 5) if small else (8192, 10, 16, 40)

    def loss(params: tuple[Array, Array], x: Array, y: Array) -> Array:
        lengths, noise = params
        kernel = _rbf_kernel(x / lengths, 2.0)
        weights, _ = cg(lambda v: kernel @ v + noise * v, y, tol=0.0, maxiter=steps)
        return jnp.mean(y * weights)

    draw = Draws()
    args = (draw.gain(d), draw.gain()), draw.normal(n, d), draw.normal(n, outputs)
    return Setup(loss, args, jax.value_and_grad)


@program(
    "curve-fits",
    "10 Levenberg-Marquardt steps in Optimistix, for 4096 spectra with 3 peaks in 256 points",
    needs=("lineax", "optimistix"),
    held_out=True,
)
def curve_fits(small: bool) -> Setup:
    import lineax as lx
    import optimistix as optx

    spectra, points = (2, 32) if small else (4096, 256)

    def curve(peaks: Array) -> Array:
        heights, centres, widths = peaks
        distances = (jnp.linspace(-8, 8, points)[:, None] - centres) / widths
        return jnp.exp(-(distances**2)) @ heights

    def fit(guess: Array, spectrum: Array) -> Array:
        solver: Any = optx.LevenbergMarquardt(0.0, 0.0, linear_solver=lx.Normal(lx.Cholesky()))
        return optx.least_squares(
            lambda peaks, y: curve(peaks) - y, solver, guess, spectrum, max_steps=10, throw=False
        ).value

    draw, guess = Draws(), jnp.array([[1.0, 1, 1], [-4, 0, 4], [1, 1, 1]])
    truths = guess + draw.normal(spectra, 3, 3, scale=0.1)
    measured = jax.vmap(curve)(truths) + draw.normal(spectra, points, scale=0.01)
    return Setup(jax.vmap(fit, (None, 0)), (guess, measured))


@program(
    "deep-equilibrium",
    "Gradients of an Optimistix fixed point of 1024 units, on 2048 examples",
    needs=("lineax", "optimistix"),
)
def deep_equilibrium(small: bool) -> Setup:
    import lineax as lx
    import optimistix as optx

    batch, width = (4, 8) if small else (2048, 1024)

    def layer(z: Array, args: tuple[Array, Array]) -> Array:
        return jnp.tanh(z @ args[0] + args[1])

    def loss(params: Any, x: Array, targets: Array) -> Array:
        inject, recurrent = params
        # No tolerance is met, so both sides take the same number of steps.
        adjoint = optx.ImplicitAdjoint(lx.Normal(lx.CG(0.0, 0.0, max_steps=10)))
        solver: Any = optx.FixedPointIteration(0.0, 0.0)
        args, start = (recurrent, dense(inject, x)), jnp.zeros_like(x)
        z: Any = optx.fixed_point(
            layer, solver, start, args, max_steps=12, adjoint=adjoint, throw=False
        )
        return mean_square(z.value - targets)

    draw = Draws()
    params = draw.dense(width, width), 0.4 * draw.matrix(width, width)
    args = params, draw.normal(batch, width), draw.normal(batch, width)
    return Setup(loss, args, jax.value_and_grad)
