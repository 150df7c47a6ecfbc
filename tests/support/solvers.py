"""Small programs `fn(w, b)`, each with products inside one kind of solver or custom call."""

import functools

import diffrax
import jax
import jax.numpy as jnp
import lineax as lx
import optimistix as optx
from jax import lax
from jax.custom_derivatives import linear_call
from jax.scipy.sparse import linalg


def operator(w, x):
    """Not symmetric, and near the identity if `w` is small."""
    return x - 0.25 * (w @ x)


def gram(w, x):
    """Symmetric and positive definite."""
    return x + 0.25 * (w.T @ (w @ x))


def iterated(matvec, b):
    """Richardson's iteration, which compiles quickly."""
    return lax.fori_loop(0, 16, lambda _, x: x + b - matvec(x), b)


def custom_linear_solve(w, b):
    return lax.custom_linear_solve(functools.partial(operator, w), b, iterated, iterated)


def cg(w, b):
    return linalg.cg(functools.partial(gram, w), b, maxiter=8)[0]


def bicgstab(w, b):
    return linalg.bicgstab(functools.partial(operator, w), b, maxiter=8)[0]


def gmres(w, b):
    return linalg.gmres(functools.partial(operator, w), b, restart=8, maxiter=1)[0]


def transposable(w, b):
    """Its transpose is not the true one, so a test sees which of them ran."""
    return linear_call(operator, lambda own, g: 2 * operator(own.T, g) + w @ g, w, b)


def custom_vmap(w, b):
    """Likewise for its rule."""
    fn = jax.custom_batching.custom_vmap(operator)
    fn.def_vmap(lambda size, mapped, w, xs: (size * jnp.einsum("mk,bkn->bmn", w, xs), True))
    return fn(w, b)


def custom_root(w, b):
    def solve(f, x):
        return lax.fori_loop(0, 16, lambda _, x: x - f(x), x)

    def tangent_solve(matvec, y):
        return lax.custom_linear_solve(matvec, y, iterated, iterated)

    return lax.custom_root(lambda x: x - jnp.tanh(b + 0.25 * (w @ x)), b, solve, tangent_solve)


def lineax(w, b):
    like = jax.ShapeDtypeStruct(b.shape, b.dtype)
    matrix = lx.FunctionLinearOperator(lambda x: gram(w, x), like, lx.positive_semidefinite_tag)
    return lx.linear_solve(matrix, b, lx.CG(0, 0, max_steps=6), throw=False).value


def optimistix(w, b):
    def fn(x, args):
        return jnp.tanh(args[1] + 0.25 * (args[0] @ x))

    adjoint = optx.ImplicitAdjoint(lx.Normal(lx.CG(0, 0, max_steps=6)))
    solver = optx.FixedPointIteration(1e-6, 1e-6)
    return optx.fixed_point(fn, solver, b, (w, b), adjoint=adjoint, throw=False).value


def ode(w, b):
    term = diffrax.ODETerm(lambda t, x, w: jnp.tanh(w @ x))
    settings = {"args": w, "max_steps": 4, "throw": False}
    return diffrax.diffeqsolve(term, diffrax.Euler(), 0, 1, 0.25, b, **settings).ys


SOLVERS = {
    fn.__name__: fn
    for fn in (
        *(custom_linear_solve, cg, bicgstab, gmres, transposable, custom_vmap, custom_root),
        *(lineax, optimistix, ode),
    )
}


def mapped(fn):
    """Over two right-hand sides."""
    return lambda w, b: jax.vmap(fn, (None, 0))(w, jnp.stack([b, -2 * b]))
