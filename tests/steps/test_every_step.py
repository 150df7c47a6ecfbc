"""Every step after every kind of product, against float64, under each transformation."""

import jax
import jax.numpy as jnp
import pytest
from jax import P
from jax.sharding import NamedSharding
from support.accelerated import loss_of
from support.meshes import MESH_TYPES, cpu_mesh, put
from support.steps import CHAINS, KINDS, Stepped

from tools.fuzz.oracles.bound import (
    assert_as_accurate_as_plain,
    assert_result_as_accurate_as_plain,
    is_quantized,
)

each_kind = pytest.mark.parametrize("kind", KINDS)


def flipped(tree):
    return jax.tree.map(lambda x: 0.5 - jnp.flip(x), tree)


def stacked(tree):
    return jax.tree.map(lambda *each: jnp.stack(each), tree, flipped(tree))


def gradient(fn, moving):
    """One array for the small ones, whose errors alone are a matter of luck."""
    slopes = jax.grad(loss_of(fn))(moving)
    small = [x.ravel() for x in slopes["given"].values() if x.ndim < 2]
    return [x for x in jax.tree.leaves(slopes) if x.ndim > 1], small and jnp.concatenate(small)


def derivatives(fn, moving):
    return jax.jvp(fn, (moving,), (flipped(moving),)), gradient(fn, moving)


def mapped(fn, moving):
    """Over the rows and the steps' operands, and over those operands alone."""

    def over(*names):
        some = stacked({name: moving[name] for name in names})
        return jax.vmap(lambda some: fn({**moving, **some}))(some)

    return over("a", "given"), over("given")


def gradient_of_mapped_checkpoint(fn, moving):
    def both(moving):
        return jax.vmap(lambda x: jax.checkpoint(fn)({**moving, **x}))(
            stacked({name: moving[name] for name in ("a", "given")})
        )

    return gradient(both, moving)


def check(kind, chain, transform):
    case = Stepped(kind, chain)
    assert_as_accurate_as_plain(*case.with_moving(transform), *case.args)


@pytest.mark.parametrize("chain", [x for x in CHAINS if x not in ("gelu", "silu")])  # in others
@pytest.mark.parametrize("kind", ["dense", "quantized", "ragged"])
def test_values_and_derivatives(on_kernels, kind, chain):
    check(kind, chain, derivatives)


@pytest.mark.parametrize("kind", ["ragged_quantized", "conv"])
def test_values_and_derivatives_of_all_steps_at_once(on_kernels, kind):
    check(kind, "all", derivatives)


@each_kind
def test_without_a_gpu(on_xla, kind):
    check(kind, "all", lambda fn, moving: fn(moving))


@pytest.mark.parametrize("chain", ["scalars", "all"])
@each_kind
def test_vmap(on_kernels, kind, chain):
    check(kind, chain, mapped)


@pytest.mark.parametrize("kind", ["dense", "ragged"])
def test_the_gradient_of_a_mapped_checkpoint(on_kernels, kind):
    check(kind, "all", gradient_of_mapped_checkpoint)


@pytest.mark.parametrize("mesh_type", ["auto", "explicit"])
@pytest.mark.parametrize(
    ("kind", "a_spec", "b_spec"),
    [
        ("dense", P("x", None), P(None, "y")),
        ("quantized", P("x", None), P(None, "y")),
        ("ragged", P("x", None), P(None, None, "y")),
        ("ragged", P("x", None), P("y", None, None)),
    ],
)
def test_on_a_mesh(on_kernels, mesh_type, kind, a_spec, b_spec):
    case, mesh = Stepped(kind, "all"), cpu_mesh(MESH_TYPES[mesh_type], x=2, y=2)
    ours, plain = case.with_moving(lambda fn, moving: (fn(moving), gradient(fn, moving)))

    a, b, given = case.args
    with jax.set_mesh(mesh):
        weights = b.shard(NamedSharding(mesh, b_spec)) if is_quantized(b) else put(mesh, b, *b_spec)
        placed = put(mesh, a, *a_spec), weights
        results = jax.jit(ours)(*placed, jax.tree.map(lambda x: put(mesh, x), given))
    assert_result_as_accurate_as_plain(results, plain, *case.args)
