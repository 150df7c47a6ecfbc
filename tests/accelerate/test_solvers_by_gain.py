"""Under default routing, a solver or a custom rule in which nothing is taken is left untouched."""

import jax
import jax.numpy as jnp
import pytest
from support import solvers
from support.accelerated import loss_of
from support.programs import cuda_text, spec
from support.solvers import SOLVERS, mapped

from jaxgemm import accelerate, explain

pytestmark = [pytest.mark.by_gain, pytest.mark.usefixtures("for_h100")]

SMALL = [spec((8, 8), "float32")] * 2


def gradient(fn):
    return jax.grad(loss_of(fn), 1)


def text(fn):
    """For the CPU, since lineax's checks are callbacks. The first line has the function's name."""
    return jax.jit(fn).lower(*SMALL).as_text().splitlines()[1:]


def with_rules(w, b):
    tangent = jax.custom_jvp(lambda w, b: jnp.tanh(w @ b))
    tangent.defjvp(lambda args, dots: (tangent(*args), args[0] @ dots[1]))
    cotangent = jax.custom_vjp(jnp.matmul)
    cotangent.defvjp(lambda w, b: (w @ b, (w, b)), lambda kept, g: (g @ kept[1].T, kept[0].T @ g))
    return cotangent(w, tangent(w, b))


def sharing_a_function(w, b):
    block = jax.jit(lambda x: jnp.sin(w @ x))
    ruled = jax.custom_jvp(lambda w, x: block(x))
    ruled.defjvps(None, lambda dx, *_: dx)
    return block(jax.checkpoint(block)(ruled(w, b)))


def mapped_gradient(fn):
    return gradient(mapped(fn))


@pytest.mark.parametrize(
    ("fn", "transform"),
    [
        *((SOLVERS[x], mapped_gradient) for x in ("cg", "custom_root", "lineax", "optimistix")),
        (with_rules, mapped_gradient),
        (sharing_a_function, lambda fn: fn),
        (jnp.linalg.solve, mapped_gradient),
        (solvers.gmres, mapped),  # its loops hold dead steps, as diffrax's do
        (solvers.ode, gradient),
        (solvers.transposable, gradient),
        (solvers.custom_vmap, mapped),
    ],
)
def test_it_lowers_as_the_plain_one(fn, transform):
    plain = text(transform(fn))
    assert text(transform(accelerate(fn))) == plain
    assert text(accelerate(transform(fn))) == plain


def test_explain_says_why_a_solvers_products_are_left():
    fn = accelerate(solvers.lineax)
    for entries in (explain(fn, *SMALL), explain(mapped_gradient(fn), *SMALL)):
        assert entries and not entries.taken
        assert not [x for x in entries if "JAX's own" in x.reason]


@pytest.mark.parametrize("fn", [solvers.cg, solvers.custom_root, solvers.lineax])
def test_explain_strict_and_lowering_agree_on_a_large_one(fn):
    args = spec((4096, 4096)), spec((4096, 4096))
    for where in (lambda _: False, lambda product: product.flops > 2**30):
        ours = accelerate(fn, strict=True, where=where)
        entries = explain(ours, *args)
        assert [x.kernel != "xla" for x in entries] == [where(x) for x in entries]
        assert ("custom_call @jaxgemm" in cuda_text(ours, *args)) == any(map(where, entries))


# Odd sizes, at which the kernels gain on a batch of vectors, and never on one.
MATRIX, VECTORS = spec((4095, 4095), "float32"), spec((2047, 4095), "float32")


def taken_under_vmap(fn):
    return explain(jax.vmap(fn, (None, 0)), MATRIX, VECTORS).taken


@pytest.mark.parametrize("name", ["custom_linear_solve", "cg", "gmres", "custom_root", "lineax"])
def test_a_vmap_outside_counts_in_a_solver(name):
    fn = SOLVERS[name]
    assert not explain(accelerate(fn), MATRIX, spec((4095,), "float32")).taken
    inside = explain(accelerate(jax.vmap(fn, (None, 0))), MATRIX, VECTORS).taken
    assert taken_under_vmap(accelerate(fn)) == inside > 0


@pytest.mark.parametrize("name", ["lineax", "optimistix", "ode"])
def test_a_vmap_outside_counts_in_a_solvers_derivative(name):
    fn = accelerate(SOLVERS[name])
    along_b = jax.grad(lambda w, b: fn(w, b).sum(), 1)
    entries = explain(jax.vmap(along_b, (None, 0)), MATRIX, VECTORS)
    assert entries.taken >= 3
    assert not [x for x in entries if "not predicted to gain" in x.reason]
