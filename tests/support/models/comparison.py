"""Runs a sharded model and its plain self, and compares their results and what they send."""

import collections
import dataclasses
import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
from jax import P

from jaxgemm import accelerate
from support.accelerated import is_quantized
from support.programs import communication, elements_sent
from tools.fuzz.oracles.bound import assert_within_bound, in_float64, quick_jit


@dataclasses.dataclass(frozen=True)
class Run:
    shards: list  # of each result, on this process's devices
    true_shards: list | None  # the same in float64, of a plain run
    counts: collections.Counter
    moved_bytes: int
    summed: collections.Counter  # the elements of each type that devices add up
    kernel_calls: int

    @classmethod
    def of(cls, fn, arguments, out_shardings, is_plain):
        traced = quick_jit(fn, out_shardings=out_shardings).trace(*arguments)
        compiled = traced.lower().compile()
        moved, summed = 0, collections.Counter()
        for (op, dtype), size in elements_sent(compiled).items():
            if "reduce" in op:
                summed[dtype] += size
            else:
                moved += size * int(re.sub(r"\D", "", dtype) or 8) // 8
        shards, truth = _shards_of(compiled(*arguments)), None
        if is_plain:
            truth = _shards_of(in_float64(traced, out_shardings=out_shardings)(*arguments))
        calls = compiled.as_text().count('custom_call_target="jaxgemm')
        return cls(shards, truth, communication(compiled), moved, summed, calls)


def _shards_of(results):
    leaves = jax.tree.leaves(jax.block_until_ready(results))
    return [np.stack([x.data for x in leaf.addressable_shards]) for leaf in leaves]


def forward(model, weights, accelerated=True):
    fn = accelerate(model.logits, strict=True) if accelerated else model.logits
    return Run.of(fn, (weights, model.tokens()), model.spec("data", None, "model"), not accelerated)


def training(model, weights, grad=None, frozen=()):
    """The loss and its gradient. `grad` is "inside" or "outside" `accelerate`; None is plain."""

    def trained(tree):
        return [x for x, fixed in zip(leaves_of(tree), is_frozen, strict=True) if not fixed]

    def step(loss, weights, tokens):
        def of_trained(changed):
            rest = iter(changed)
            pairs = zip(leaves_of(weights), is_frozen, strict=True)
            return loss(
                structure.unflatten(x if fixed else next(rest) for x, fixed in pairs), tokens
            )

        return jax.value_and_grad(of_trained)(trained(weights))

    leaves, structure = jax.tree.flatten(weights, is_leaf=is_quantized)
    is_frozen = frozen or [False] * len(leaves)
    fn = functools.partial(step, accelerate(model.loss) if grad == "outside" else model.loss)
    fn = accelerate(fn, strict=True) if grad == "inside" else fn
    return Run.of(fn, (weights, model.tokens()), (P(), trained(model.specs)), grad is None)


def leaves_of(weights):
    return jax.tree.leaves(weights, is_leaf=is_quantized)


def assert_same_values(model, ours, plain):
    for index, results in enumerate(zip(ours.shards, plain.shards, plain.true_shards, strict=True)):
        got, _, truth = results
        if got[0].ndim:
            assert_within_bound(*results, f"result {index}")
        else:  # Plain JAX's error in one loss may be tiny by luck, and more draws cost too much.
            np.testing.assert_allclose(got, truth, rtol=float(jnp.finfo(model.dtype).eps) / 2)


def assert_alike(model, ours, plain, **extra):
    """The same values and collectives, but for so many `extra` of a kind, and no more traffic."""
    assert_same_values(model, ours, plain)
    expected = plain.counts.copy()
    expected.update({kind.replace("_", "-"): count for kind, count in extra.items()})
    assert ours.counts == expected, (ours.counts, expected)  # one_process.py runs without pytest
    assert ours.moved_bytes <= plain.moved_bytes
    assert ours.summed <= plain.summed, (ours.summed, plain.summed)


def assert_alike_but_packed(model, weights, ours, plain, **extra):
    """Where the plain model gathers a weight, ours gathers each of its leaves that is split."""
    gathers = 0
    for weight in filter(is_quantized, leaves_of(weights) if model.gathers_weights else ()):
        gathers += sum("data" in x.sharding.spec for x in jax.tree.leaves(weight)) - 1
    assert_alike(model, ours, plain, all_gather=gathers, **extra)
    assert not model.gathers_weights or ours.moved_bytes < 0.7 * plain.moved_bytes
