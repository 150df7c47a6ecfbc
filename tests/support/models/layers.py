"""Compares a framework's model, whose weights are a pytree, with its plain self."""

import jax

from jaxgemm import accelerate
from support.accelerated import array, loss_of, products
from tools.fuzz.oracles.bound import assert_as_accurate_as_plain


def folded_on_kernels(fn, *args):
    """What each product has fused. A kernel must take all of them."""
    explanation = products(fn, *args)
    assert [x for x in explanation if not x.kernel.startswith("sm90")] == []
    return [" ".join(entry.fused) for entry in explanation]


def with_gradient(apply):
    def both(weights, x):
        return apply(weights, x), jax.grad(loss_of(apply), (0, 1))(weights, x)

    return both


def assert_matches(apply, weights, x, folded):
    """`apply(weights, x)` in value and gradient, with `grad` on either side of `accelerate`."""
    assert sorted(folded_on_kernels(accelerate(apply), weights, x)) == sorted(folded)
    both_ways = [with_gradient(accelerate(apply)), accelerate(with_gradient(apply))]
    for ours in both_ways:
        assert len(folded_on_kernels(ours, weights, x)) >= 3 * len(folded)
    assert_as_accurate_as_plain(both_ways, with_gradient(apply), weights, x)


def randomized(weights):
    """Biases start at zero, which would hide a misplaced one."""
    leaves, tree = jax.tree.flatten(weights)
    return tree.unflatten(
        array(*x.shape, seed=seed, dtype=x.dtype) / 2 for seed, x in enumerate(leaves)
    )
