"""Differential equations and simulations."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from benchmarks.programs.arrays import Dense, Draws
from benchmarks.programs.definition import Setup, program
from benchmarks.programs.layers import dense, mean_square, mlp


@program(
    "neural_ode_f32",
    "Gradients of 20 Tsit5 steps in Diffrax, for an Equinox MLP of 128 on 512 states",
    needs=("diffrax", "equinox"),
    held_out=True,
)
def neural_ode_f32(small: bool) -> Setup:
    import diffrax
    import equinox as eqx

    batch, size, width, steps = (4, 3, 16, 3) if small else (512, 8, 128, 20)
    draw = Draws()
    field = eqx.nn.MLP(size, size, width, 3, jax.nn.softplus, key=draw.key())
    params, static = eqx.partition(field, eqx.is_array)

    def loss(params: Any, starts: Array, targets: Array) -> Array:
        def solve(y: Array) -> Array:
            term: Any = diffrax.ODETerm(lambda t, y, net: net(y))
            net, solver = eqx.combine(params, static), diffrax.Tsit5()
            path: Any = diffrax.diffeqsolve(term, solver, 0.0, 1.0, 1 / steps, y, net, max_steps=64)
            return path.ys[0]

        return mean_square(jax.vmap(solve)(starts) - targets)

    args = params, draw.normal(batch, size), draw.normal(batch, size)
    return Setup(loss, args, jax.value_and_grad)


@program(
    "pinn_hessian_f32_highest",
    "Gradients of a 4 x 256 PINN for Burgers' equation, by `jax.hessian` at 8192 points",
)
def pinn_hessian_f32_highest(small: bool) -> Setup:
    points, width = (16, 16) if small else (8192, 256)

    def loss(layers: list[Dense], txy: Array) -> Array:
        net = functools.partial(mlp, layers)

        def residual(p: Array) -> Array:
            u, du, ddu = net(p), jax.jacfwd(net)(p), jax.hessian(net)(p)
            transport = du[:, 0] + u[0] * du[:, 1] + u[1] * du[:, 2]
            return transport - 0.01 * (ddu[:, 1, 1] + ddu[:, 2, 2])

        with jax.default_matmul_precision("highest"):
            return mean_square(jax.vmap(residual)(txy))

    draw = Draws()
    return Setup(loss, (draw.mlp(3, *[width] * 4, 2), draw.normal(points, 3)), jax.value_and_grad)


@program("dmrg_matvec_c64", "Ten power steps of a two-site DMRG Hamiltonian, with bonds of 512")
def dmrg_matvec_c64(small: bool) -> Setup:
    bond, w, d = (8, 3, 2) if small else (512, 5, 2)

    def power_steps(left: Array, w1: Array, w2: Array, right: Array, state: Array) -> Array:
        def step(t: Array, _: None) -> tuple[Array, None]:
            network = "awx,aijb,wvik,vujl,buy->xkly"
            t = jnp.einsum(network, left, t, w1, w2, right, precision="highest")
            return t / jnp.linalg.norm(t), None

        return lax.scan(step, state, length=10)[0]

    draw = Draws(jnp.complex64)
    shapes = (bond, w, bond), (w, w, d, d), (w, w, d, d), (bond, w, bond), (bond, d, d, bond)
    return Setup(power_steps, tuple(draw.normal(*x, scale=x[0] ** -0.5) for x in shapes))


@program(
    "fourier-operator",
    "Gradients of 4 Fourier layers of 32 channels and 12 modes, on 20 fields of 128 x 128",
    held_out=True,
)
def fourier_operator(small: bool) -> Setup:
    batch, size, width, modes, depth = (2, 8, 4, 2, 1) if small else (20, 128, 32, 12, 4)

    def loss(params: Any, fields: Array, targets: Array) -> Array:
        lift, layers, project = params
        x = dense(lift, fields)
        for spectral, pointwise in layers:
            low = jnp.fft.rfft2(x, axes=(1, 2))[:, :modes, :modes]
            mixed = jnp.einsum("bxyi,xyio->bxyo", low, lax.complex(*spectral))
            x = jax.nn.gelu(jnp.fft.irfft2(mixed, (size, size), (1, 2)) + dense(pointwise, x))
        return mean_square(mlp(project, x, jax.nn.gelu) - targets)

    draw = Draws()
    layers = [
        (draw.matrix(2, modes, modes, width, width), draw.dense(width, width)) for _ in range(depth)
    ]
    params = draw.dense(3, width), layers, draw.mlp(width, 128, 1)
    args = params, draw.normal(batch, size, size, 3), draw.normal(batch, size, size, 1)
    return Setup(loss, args, jax.value_and_grad)
