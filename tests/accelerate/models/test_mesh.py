"""A whole accelerated transformer on eight CPU devices: its plain self's values and collectives.

A sample of the set-ups runs by default, and all of them with JAXGEMM_EVERY_MESH=1.
"""

import functools
import itertools
import os

import jax
import jax.numpy as jnp
import pytest
from support.accelerated import fused, is_quantized
from support.models.comparison import (
    assert_alike,
    assert_alike_but_packed,
    assert_same_values,
    forward,
    leaves_of,
    training,
)
from support.models.transformer import STRATEGIES, STYLES, Transformer

EVERY_MODEL = list(itertools.starmap(Transformer, itertools.product(STRATEGIES, STYLES, (0, 1))))
CHOICES = {"path": ("kernels", "xla"), "grad": ("inside", "outside"), "codes": ("int4", "int8")}


def set_ups(names, *sample):
    """Each line of the sample names a model, and then a choice for each of the other `names`."""
    names = names.split()
    every = itertools.product(EVERY_MODEL, *(CHOICES[name] for name in names[1:]))
    by_line = {" ".join(map(str, case)): case for case in every}
    lines = by_line if os.environ.get("JAXGEMM_EVERY_MESH") == "1" else sample
    cases = [pytest.param(*by_line[line], id=line.replace(" ", "-")) for line in lines]
    return pytest.mark.parametrize(names, cases, indirect=["model", "path"])


@pytest.fixture
def model(request, native):
    with jax.set_mesh(request.param.mesh):
        yield request.param


@functools.cache
def plain_forward(model, codes=None, embedding_codes=None):
    return forward(model, model.weights(codes, embedding_codes)[1], accelerated=False)


@functools.cache
def plain_training(model, codes=None):
    ours, plain = model.weights(codes)
    return training(model, plain, frozen=list(map(is_quantized, leaves_of(ours))))


@set_ups(
    "model path",
    "fsdp-anchored-scanned kernels",
    "fsdp-auto-scanned kernels",
    "tensor-constrained-unrolled xla",
    "mixed-shard_map-scanned kernels",
)
def test_the_forward_pass(model, path):
    ours = forward(model, model.weights()[0])
    assert_alike(model, ours, plain_forward(model))
    assert bool(ours.kernel_calls) == (path == "kernels")


@set_ups(
    "model grad path",
    "data-auto-unrolled outside kernels",
    "fsdp-constrained-unrolled inside kernels",
    "tensor-shard_map-unrolled outside kernels",
    "mixed-auto-unrolled inside kernels",
    "mixed-explicit-scanned outside kernels",
)
def test_a_training_step(model, grad, path):
    ours = training(model, model.weights()[0], grad)
    assert_alike(model, ours, plain_training(model), all_reduce=-merged_sums(model, grad))
    assert bool(ours.kernel_calls) == (path == "kernels")


def merged_sums(model, grad):
    """A gated product adds the two terms of its input's gradient before `shard_map` sums them.

    With FSDP there is no gated product, as an `all_gather` lies between its two halves.
    """
    return int((model.strategy, model.style, grad) == ("tensor", "shard_map", "outside"))


@set_ups(
    "model codes path",
    "fsdp-explicit-scanned int4 xla",
    "fsdp-shard_map-unrolled int8 kernels",
    "tensor-auto-scanned int4 kernels",
    "mixed-anchored-unrolled int8 kernels",
)
def test_quantized_weights(model, codes, path):
    weights, _ = model.weights(codes)
    ours = forward(model, weights)
    assert_alike_but_packed(model, weights, ours, plain_forward(model, codes))
    assert bool(ours.kernel_calls) == (path == "kernels")


@set_ups(
    "model codes grad path",
    "mixed-shard_map-unrolled int4 inside kernels",
    "fsdp-constrained-unrolled int8 outside kernels",
)
def test_training_around_frozen_quantized_weights(model, codes, grad, path):
    weights, _ = model.weights(codes)
    ours = training(model, weights, grad, list(map(is_quantized, leaves_of(weights))))
    plain = plain_training(model, codes)
    assert_alike_but_packed(model, weights, ours, plain, all_reduce=-merged_sums(model, grad))


@set_ups("model codes path", "mixed-explicit-unrolled int4 kernels")
def test_a_quantized_embedding_is_looked_up_leaf_by_leaf(model, codes, path):
    ours = forward(model, model.weights(codes, codes)[0])
    plain = plain_forward(model, codes, codes)
    assert_same_values(model, ours, plain)
    assert ours.counts["all-reduce"] == plain.counts["all-reduce"]
    assert not model.gathers_weights or ours.moved_bytes < plain.moved_bytes


@pytest.mark.parametrize("style", STYLES)
def test_what_is_folded_in_a_tensor_parallel_model(native, style):
    model = Transformer("tensor", style)
    with jax.set_mesh(model.mesh):
        folded = fused(model.logits, model.weights()[0], model.tokens())
    # Nothing is folded across a sharding constraint, or across a sum that the user wrote.
    assert [x for x in folded if x] == {
        "constrained": ["alpha"],
        "shard_map": ["alpha", "bias gelu", "silu gate"],
    }.get(style, ["alpha", "c", "bias gelu", "c bias", "silu gate", "c"])


def test_bf16_on_cpus_gathers_each_weight_again_for_the_backward_pass(native, on_xla):
    """XLA's CPU backend needs each product's operands widened, and sees those as other arrays."""
    model = Transformer("fsdp", "constrained", dtype=jnp.bfloat16)
    with jax.set_mesh(model.mesh):
        ours, plain = training(model, model.weights()[0], "inside"), plain_training(model)
    assert_same_values(model, ours, plain)
    assert ours.counts - plain.counts == {"all-gather": 10}
