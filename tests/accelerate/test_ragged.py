"""`lax.ragged_dot` and `ragged_dot_general` under `accelerate`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from support import assert_exact, integers
from support.accelerated import (
    array,
    assert_same_value,
    assert_same_value_and_gradient,
    dequantized,
    gradient_of,
    int4,
    loss_of,
    primitives,
    products,
)
from support.exact_weights import weights
from support.meshes import cpu_mesh
from support.programs import cuda_ops

import jaxgemm
from jaxgemm import accelerate, explain
from tools.fuzz.oracles import ragged

X, W, SIZES = array(24, 64), array(3, 64, 32), np.array([7, 0, 15], np.int32)
ONE_PRODUCT = ["jaxgemm_product"]


def layer(x, w):
    return lax.ragged_dot(x, w, SIZES)


def checkpoint_layer(x, w):
    """`w` is `[experts, out, in]`."""
    return layer(x, w.mT.astype(x.dtype))


def training_steps(fn, *args):
    """Its value and gradients, with `grad` inside `accelerate`, and outside."""
    every = range(len(args))
    inside = accelerate(jax.value_and_grad(loss_of(fn), every))
    return inside, jax.value_and_grad(loss_of(accelerate(fn)), every)


def kernels(fn, *args, device="H100"):
    explanation = explain(fn, *args, device=device)
    assert not explanation.dequantizations
    assert not [x for x in explanation if "XLA" in x.reason], explanation
    return [entry.kernel for entry in explanation]


def test_a_block_of_experts_has_its_value_and_gradients_and_only_grouped_kernels():
    def block(x, gate, up, down):
        hidden = jax.nn.silu(layer(x, gate)) * jax.jit(layer)(x, up)
        return x + 0.5 * jax.checkpoint(checkpoint_layer)(hidden, down)

    args = X, W, array(3, 64, 32, seed=1), array(3, 64, 32, seed=2)
    assert_same_value_and_gradient(block, *args)
    for fn in training_steps(block, *args):
        names = kernels(fn, *args)
        assert len(names) == 9
        assert all(name.startswith("sm90_") and "_grouped_" in name for name in names)


@pytest.mark.parametrize("device", ["H100", "A100"])
def test_transposed_weights_are_read_in_place_and_their_gradient_is_written_so(device):
    args = X, array(3, 32, 64)
    with jaxgemm.options(device=device):
        assert primitives(checkpoint_layer, *args) == ONE_PRODUCT
        for fn in training_steps(checkpoint_layer, *args):
            assert len(kernels(fn, *args, device=device)) == 3
            assert not cuda_ops(fn, *args)["transpose"]


def test_the_backward_products_of_an_f32_result_run_on_the_bf16_kernels():
    def wide(x, w):
        return layer(x.astype("float32"), w.astype("float32"))

    assert primitives(wide, X, W) == ONE_PRODUCT
    assert_same_value_and_gradient(wide, X, W)
    backward = explain(accelerate(gradient_of(wide, (X, W))), X, W, device="H100")
    assert [entry.product for entry in backward] == [
        "bf16[24,64] x f32[24,32] -> bf16[3,64,32]",
        "f32[24,32] x bf16[3,64,32] -> bf16[24,64]",
    ]
    assert all(entry.kernel.startswith("sm90_wgmma_bf16_") for entry in backward)


def test_a_cast_from_int8_is_folded_for_the_weights_and_not_for_the_rows():
    def cast(x, w):
        return layer(x.astype("bfloat16"), w.astype("bfloat16"))

    x, w = integers(X.shape, "int8"), integers(W.shape, "int8")
    assert_same_value(cast, x, w)
    (name,) = kernels(accelerate(cast), x, w)
    assert "_bf16_narrow_" in name


@pytest.mark.parametrize("ragged_dot", [lax.ragged_dot, jaxgemm.ragged_dot])
def test_quantized_experts_stay_packed_through_casts_and_transposes_both_ways(ragged_dot):
    def experts(x, w):
        return ragged_dot(x, w.astype("float32").mT.astype("bfloat16"), SIZES)

    args = X, int4(3, 32, 64, block=(1, 32))
    assert_same_value_and_gradient(experts, *args)
    both = jax.value_and_grad(lambda x, w: experts(x, w).sum())
    names = kernels(accelerate(both, strict=True), *args)
    assert [name.split("_")[3] for name in names] == ["packed", "narrow"]


def test_an_act_order_for_each_expert_is_dequantized_and_strict_says_so():
    q, values = weights(W.shape, order=True)
    x = integers(X.shape, "bfloat16")
    assert_exact(jax.jit(accelerate(layer))(x, q), ragged.rows_product(x, values, SIZES))
    assert "act-order" in dequantized(accelerate(layer), x, q)[0]
    with pytest.raises(ValueError, match="is dequantized"):
        accelerate(layer, strict=True)(x, q)


def test_strict_refuses_a_type_that_no_kernel_takes():
    with pytest.raises(ValueError, match="is left to XLA: no kernel multiplies int16"):
        accelerate(layer, strict=True)(np.ones((1024, 64), "int16"), W.astype("int16"))


def test_the_other_modes_and_other_types_of_sizes():
    batched = lax.RaggedDotDimensionNumbers((((2,), (1,)), ((0,), (0,))), (0,), ())

    def modes(x, y, w):
        depth = lax.ragged_dot_general(x.T.T, y, SIZES.astype("uint8"), ragged.RAGGED_CONTRACTING)
        sizes = jnp.array([1, 2])
        return depth, lax.ragged_dot_general(x.reshape(3, 8, 64), w, sizes, batched)

    args = X, array(24, 32), W
    assert_same_value(modes, *args)
    assert ["_grouped_" in name for name in kernels(accelerate(modes), *args)] == [True, False]


def test_weights_that_are_broadcast_for_vmap_are_read_once():
    def mapped(x, w):
        sizes = jnp.array([[7, 0, 15], [1, 20, 3]])
        x, w = (jnp.broadcast_to(each, (2, *each.shape)) for each in (x, w))
        return jax.vmap(lax.ragged_dot)(x, w, sizes)

    assert_same_value_and_gradient(mapped, X, W)
    (entry,) = products(accelerate(mapped), X, W)
    assert entry.product == "bf16[2,24,64] x bf16[3,64,32] -> bf16[2,24,32]"


def test_in_a_scan_over_quantized_layers():
    def model(x, stack):
        return lax.scan(lambda x, w: (jnp.tanh(checkpoint_layer(x, w)), None), x, stack)[0]

    args = X, int4(2, 3, 64, 64, block=(1, 32))
    assert_same_value(model, *args)
    assert "_packed_" in kernels(accelerate(model), *args)[0]


def test_under_shard_map_with_rows_of_their_own_and_with_an_offset():
    mesh = cpu_mesh([jax.sharding.AxisType.Auto], x=3)

    @jax.shard_map(mesh=mesh, in_specs=(P("x"), P()), out_specs=P("x"))
    def data_parallel(x, w):
        return lax.ragged_dot(x, w.mT, jnp.array([3, 1, 2]))

    @jax.shard_map(mesh=mesh, in_specs=(P(), P("x")), out_specs=P())
    def expert_parallel(x, w):
        return lax.psum(jaxgemm.ragged_dot(x, w.mT, SIZES, group_offset=lax.axis_index("x")), "x")

    for fn in (data_parallel, expert_parallel):
        assert_same_value_and_gradient(fn, X, W.mT)
        assert not cuda_ops(accelerate(fn), X, W.mT)["transpose"]
