"""A layer of experts on the GPU: `moe`, and one in plain JAX under `accelerate`."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from support.exact_weights import ran_mixed_kernels
from support.experts import FORMS, choices, dense, draw, ours, with_gradients
from support.forcing import assert_same_bits
from support.programs import scatters_of_rows

import jaxgemm
from tools.fuzz.oracles.bound import assert_result_as_accurate_as_plain

pytestmark = pytest.mark.gpu

TOKENS, K, COUNT = (301,), 4, 8
SIZES = TOKENS, K, 256, 128, COUNT, "bfloat16"
EXPERTS = choices(TOKENS, K, COUNT - 1)  # one is idle


@pytest.mark.parametrize(("form", "products"), [("gated", 9), ("halves", 6), ("gpt_oss", 8)])
def test_values_and_gradients_with_the_same_bits_in_every_run(launched, form, products):
    floats, keywords = draw(*SIZES, **FORMS[form])
    args, step = (floats, EXPERTS, 1), jax.jit(with_gradients(ours, **keywords))
    result = step(*args)
    assert len(launched.names) == products
    assert launched.names_match("sm90_*_grouped_*")
    for first, again in zip(*map(jax.tree.leaves, (result, step(*args))), strict=True):
        assert_same_bits({"again": again}, first)
    assert_result_as_accurate_as_plain(result, with_gradients(dense, **keywords), *args)


def test_quantized_experts(launched):
    floats, _ = draw(*SIZES)
    for name in ("w_gate", "w_up", "w_down"):
        floats[name] = jaxgemm.quantize(floats[name], "int4", block=(128, 1))
    launched.clear()
    result = jax.jit(ours)(floats, EXPERTS)
    assert len(launched.names) == 3
    assert ran_mixed_kernels(launched)
    assert_result_as_accurate_as_plain(result, dense, floats, EXPERTS)


def in_plain_jax(floats, experts):
    order, sizes = jnp.argsort(experts.ravel()), jnp.bincount(experts.ravel(), length=COUNT)
    rows = floats["x"][order // K]
    gate, up = (lax.ragged_dot(rows, floats[name], sizes) for name in ("w_gate", "w_up"))
    y = lax.ragged_dot(jax.nn.silu(gate) * up, floats["w_down"], sizes)
    return (y[jnp.argsort(order)].reshape(*experts.shape, -1) * floats["weights"][..., None]).sum(1)


@pytest.mark.parametrize("grad", ["inside", "outside"])
def test_an_accelerated_layer_trains_without_scatters(launched, grad):
    args = draw(*SIZES)[0], EXPERTS
    if grad == "inside":
        step = jaxgemm.accelerate(with_gradients(in_plain_jax))
    else:
        step = with_gradients(jaxgemm.accelerate(in_plain_jax))
    result = jax.jit(step)(*args)
    assert len(launched.names) == 9
    assert launched.names_match("sm90_*_grouped_*")
    assert not scatters_of_rows(step, *args)
    assert_result_as_accurate_as_plain(result, with_gradients(in_plain_jax), *args)
