"""Quantized products on a mesh of CPU devices: the right values, and no wide weight sent."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import P, lax
from jax.sharding import AxisType, Mesh, NamedSharding
from support import assert_all_exact, assert_exact, f64, in_float64, integers
from support.exact_weights import (
    act_order_case,
    per_element,
    ran_mixed_kernels,
    small_codes,
    uniform_groups,
    weights,
)
from support.meshes import cpu_mesh, specs
from support.programs import COLLECTIVES
from support.special_values import full

import jaxgemm
from jaxgemm import QuantizedArray, gemm

AUTO, EXPLICIT = AxisType.Auto, AxisType.Explicit


@pytest.fixture(params=[AUTO, EXPLICIT], ids=["auto", "explicit"])
def mesh(request):
    with jax.set_mesh(mesh := cpu_mesh([request.param, request.param])):
        yield mesh


def put(mesh, array, spec):
    sharding = NamedSharding(mesh, spec)
    if isinstance(array, QuantizedArray):
        return jax.tree.map(np.asarray, array).shard(sharding)
    return jax.device_put(np.asarray(array), sharding)


def typed(mesh, spec):
    return spec if mesh.explicit_axes else None


def traffic(compiled):
    """The shape of what each collective returns, by whether it sums or only moves."""
    moved, summed = [], []
    for types, op in re.findall(rf"= (.*?) ({COLLECTIVES})(?:-start)?\(", compiled.as_text()):
        (summed if "reduce" in op else moved).extend(re.findall(r"\w+\[[\d,]*\]", types))
    return sorted(moved), len(summed)


# Of int4[256, 64] in groups of 32, with f32 scales.
GATHERED = ["f32[8,64]", "u8[128,64]"]
LAYOUTS = {
    "column parallel": (P("x"), P(None, "y"), P("x", "y"), ([], 0)),
    "row parallel": (P("x", "y"), P("y"), P("x"), ([], 1)),
    "row parallel, scattered": (P(None, "y"), P("y"), P(None, "y"), ([], 1)),
    "fully sharded": (P(("x", "y")), P(("x", "y")), P(("x", "y")), (GATHERED, 0)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_collectives_move_packed_bytes(path, launched, mesh, layout):
    x_spec, q_spec, result_spec, expected = LAYOUTS[layout]
    (q, w), x = weights((256, 64), scale="float32"), integers((64, 256), "float16")
    arguments = put(mesh, x, x_spec), put(mesh, q, q_spec)
    layer = jax.jit(
        lambda x, q: gemm(x, q, np.float32(1), out_sharding=typed(mesh, result_spec)),
        out_shardings=result_spec,
    )
    compiled = layer.lower(*arguments).compile()
    assert traffic(compiled) == expected
    assert_exact(compiled(*arguments), f64(x) @ w + 1)
    assert ran_mixed_kernels(launched) == (path == "kernels")


@pytest.mark.parametrize(
    ("x_spec", "up_spec", "down_spec", "hidden_spec", "expected"),
    [
        (P("x"), P(None, "y"), P("y"), P("x", "y"), (set(), 2)),
        (*[P(("x", "y"))] * 4, ({"u8[128,256]", "f32[8,256]"}, 0)),
    ],
    ids=["tensor parallel", "fully sharded"],
)
def test_the_gradient_of_a_frozen_mlp(
    on_kernels, launched, mesh, x_spec, up_spec, down_spec, hidden_spec, expected
):
    q, w = weights((256, 256), scale="float32")
    x = np.eye(64, 256, dtype="f2")

    def value_and_gradient(product, x, up, down):
        value, pullback = jax.vjp(lambda x: product(product(x, up, hidden_spec), down, x_spec), x)
        return value, pullback(x)[0]

    def ours(x, q, spec):
        if mesh.explicit_axes:
            return gemm(x, q, out_sharding=spec)
        return lax.with_sharding_constraint(gemm(x, q), spec)

    arguments = put(mesh, x, x_spec), put(mesh, q, up_spec), put(mesh, q, down_spec)
    step = jax.jit(lambda *args: value_and_gradient(ours, *args), out_shardings=x_spec)
    compiled = step.lower(*arguments).compile()
    moved, sums = traffic(compiled)
    assert (set(moved), sums) == expected
    assert_all_exact(compiled(*arguments), (f64(x) @ w @ w, f64(x) @ w.T @ w.T))
    assert ran_mixed_kernels(launched)


@pytest.mark.parametrize("block", [(32, 1), (None, 1), (1, 32), (32, 32)], ids=str)
def test_auto_axes_propagate_through_blocks_and_packing(on_kernels, block):
    (q, _), x = weights((256, 256), block=block), integers((8, 256), "float16")
    with jax.set_mesh(mesh := cpu_mesh([AUTO, AUTO])):
        both = jax.jit(lambda x, columns, rows: (gemm(x, columns), gemm(x, rows.T)))
        arguments = put(mesh, x, P("x")), put(mesh, q, P(None, "y")), put(mesh, q, P("y"))
        compiled = both.lower(*arguments).compile()
    assert traffic(compiled) == ([], 0)
    assert [sharding.spec for sharding in compiled.output_shardings] == [P("x", "y")] * 2


@pytest.mark.parametrize(
    ("depth", "block"), [(96, (32, 1)), (32, (8, 1)), (200, (32, 1)), (64, (32, 1))], ids=str
)
def test_shards_that_would_cut_a_block_or_a_run_are_gathered(path, mesh, depth, block):
    (q, w), x = weights((depth, 8), block=block), integers((4, depth), "float16")
    q = jax.tree.map(lambda leaf: put(mesh, leaf, P() if len(leaf) % 4 else P("y")), q)
    result = jax.jit(lambda x, q: gemm(x, q, out_sharding=typed(mesh, P())))
    assert_exact(result(put(mesh, x, P(None, "y")), q), f64(x) @ w)


def test_explain_says_why_codes_are_gathered(for_h100):
    with jax.set_mesh(mesh := cpu_mesh([EXPLICIT, EXPLICIT])):
        x, short = (put(mesh, np.ones((8, k), "f2"), P(None, "y")) for k in (256, 32))
        layer = lambda x, q: gemm(x, q, out_sharding=P())  # noqa: E731
        (split,) = jaxgemm.explain(layer, x, put(mesh, weights((256, 64))[0], P("y")))
        (cut,) = jaxgemm.explain(layer, short, put(mesh, weights((32, 64))[0], P("y")))
    assert split.product == "f16[8,64] x i4[64,64] -> f32[8,64]"
    assert cut.product == "f16[8,32] x i4[32,64] -> f16[8,64]"
    assert "gathered" in cut.reason and "gathered" not in split.reason


@pytest.mark.parametrize("code_type", ["int8", "int4"])
@pytest.mark.parametrize("raw", [False, True])
def test_uneven_shards_under_auto_axes(on_kernels, code_type, raw):
    q, w = weights((13, 9), code_type, (None, 1), scale="float8_e8m0fnu")
    q, w = (np.asarray(q.qvalue), f64(q.qvalue)) if raw else (jax.tree.map(np.asarray, q), w)
    x = np.asarray(integers((7, 13), "float16"))

    def layer(x, q):
        q = jax.tree.map(lambda leaf: lax.with_sharding_constraint(leaf, P("y", "x")), q)
        return gemm(lax.with_sharding_constraint(x, P(None, "y")), q)

    with jax.set_mesh(cpu_mesh([AUTO, AUTO])):
        assert_exact(jax.jit(layer)(x, q), f64(x) @ w)


@settings(max_examples=4)
@given(
    x_spec=specs(2),
    q_spec=specs(2),
    result_spec=specs(2),
    block=st.sampled_from([(32, 1), (None, 1), (1, 32)]),
)
def test_any_sharding_gives_the_right_value_and_gradients(
    on_kernels, mesh, x_spec, q_spec, result_spec, block
):
    if mesh.explicit_axes and x_spec[1] and q_spec[0]:
        q_spec = P(x_spec[1])  # the types refuse two different splits of K
    q = put(mesh, weights((128, 64), block=block, scale="float32")[0], q_spec)
    x, cotangent = integers((8, 128), "float16"), integers((8, 64), "float16")
    codes, *_ = leaves = jax.tree.leaves(q)

    def ours(x, scale):
        array = jax.tree.unflatten(jax.tree.structure(q), [codes, scale])
        return gemm(x, array, out_sharding=typed(mesh, result_spec))

    def value_and_pullback(fn, x, scale, cotangent):
        value, pullback = jax.vjp(fn, x, scale)
        return value, *pullback(cotangent)

    arguments = put(mesh, x, x_spec), leaves[1], put(mesh, cotangent, result_spec)
    value, x_bar, scale_bar = jax.jit(lambda *args: value_and_pullback(ours, *args))(*arguments)
    results = value, x_bar, jax.tree.unflatten(jax.tree.structure(q), [codes, scale_bar]).scale
    qvalue, scale = f64(q.qvalue), q.scale
    with jax.set_mesh(None):
        formula = lambda x, scale: x @ (qvalue * per_element(scale, q.shape, q.block))  # noqa: E731
        expected = in_float64(lambda *xs: value_and_pullback(formula, *xs), x, scale, cotangent)
    assert_all_exact(results, expected)


def test_stacked_act_orders_with_their_gradient(on_kernels, launched, mesh):
    (q, w), x = weights((2, 128, 16), order=True), integers((4, 128), "float16", bound=1)

    @jax.jit
    def value_and_gradient(x, q):
        def layer(x):
            hidden = gemm(x, q, out_sharding=typed(mesh, P("x")))
            return gemm(
                hidden, q.mT, out_dtype="float32", out_sharding=typed(mesh, P("x", None, "y"))
            )

        return layer(x), jax.grad(lambda x: gemm(x, q, out_sharding=typed(mesh, P("x"))).sum())(x)

    results = value_and_gradient(put(mesh, x, P(None, "y")), put(mesh, q, P("x", "y")))
    assert_all_exact(results, (f64(x) @ w @ w.mT, np.tile(w.sum((0, 2)), (4, 1))))
    assert ran_mixed_kernels(launched)


def test_vmap_over_sharded_experts(path, mesh):
    (q, w), x = weights((2, 128, 8)), integers((2, 4, 128), "float16")
    experts = jax.jit(jax.vmap(lambda x, q: gemm(x, q, out_sharding=typed(mesh, P()))))
    arguments = put(mesh, x, P("x", None, "y")), put(mesh, q, P("x", "y"))
    compiled = experts.lower(*arguments).compile()
    assert traffic(compiled) == ([], 1)
    assert_exact(compiled(*arguments), f64(x) @ w)


@pytest.mark.parametrize("check_vma", [True, False])
def test_shard_map_gradients_count_each_device_once(path, check_vma):
    mesh = cpu_mesh([EXPLICIT, EXPLICIT])
    q = QuantizedArray(np.ones((128, 8), jnp.int4), np.ones((4, 8), "f4"), block=(32, 1))

    @jax.shard_map(in_specs=(P("x", "y"), P("y")), out_specs=P("x"), check_vma=check_vma)
    def layer(x, q):
        return lax.psum(gemm(x, q, out_dtype="float32"), "y")

    with jax.set_mesh(mesh):
        arguments = put(mesh, np.ones((6, 128), jnp.bfloat16), P("x", "y")), put(mesh, q, P("y"))
        both = jax.value_and_grad(lambda *args: layer(*args).sum(), (0, 1), allow_int=True)
        value, (x_bar, q_bar) = jax.jit(both)(*arguments)
    assert_all_exact((value, x_bar, q_bar.scale), (6 * 128 * 8, 8, 6 * 32))


@pytest.mark.parametrize("other", [AUTO, EXPLICIT])
def test_inside_a_partly_manual_shard_map(on_kernels, launched, other):
    (q, w), x = weights((128, 16), order=True), integers((8, 128), "float16")

    with jax.set_mesh(mesh := cpu_mesh([other, other])):

        @jax.shard_map(in_specs=(P("x"), P()), out_specs=P("x"), axis_names={"x"})
        def layer(x, q):
            return gemm(x, q, out_sharding=typed(mesh, P()))

        assert_exact(jax.jit(layer)(put(mesh, x, P("x", "y")), put(mesh, q, P("y"))), f64(x) @ w)
    assert ran_mixed_kernels(launched)


def test_an_unreduced_result(path):
    (q, w), x = weights((128, 8)), integers((8, 128), "float16")
    with jax.set_mesh(mesh := cpu_mesh([EXPLICIT, EXPLICIT])):
        partial = jax.jit(lambda x, q: gemm(x, q, out_sharding=P("x", unreduced={"y"})))
        arguments = put(mesh, x, P("x", "y")), put(mesh, q, P("y"))
        assert traffic(partial.lower(*arguments).compile()) == ([], 0)
        assert_exact(
            jax.jit(lambda *args: jax.reshard(partial(*args), P("x")))(*arguments), f64(x) @ w
        )
        cut = put(mesh, x[:, :32], P("x", "y")), put(mesh, weights((32, 8))[0], P("y"))
        with pytest.raises(ValueError, match="4 shards of a quantized axis of 32 would cut"):
            partial(*cut)


def test_a_raw_operand_is_gathered_narrow(on_kernels, mesh):
    w, x = small_codes((64, 16), "int8"), integers((256, 64), "float16")
    arguments = put(mesh, x, P("y")), put(mesh, w, P("y"))
    compiled = jax.jit(gemm).lower(*arguments).compile()
    assert traffic(compiled) == (["s8[64,16]"], 0)
    assert_exact(compiled(*arguments), f64(x) @ f64(w))


def with_k_over_two_devices(a, q, axis_type):
    mesh = Mesh(jax.devices("cpu")[:2], ("k",), axis_types=(axis_type,))
    with jax.set_mesh(mesh):
        a, q = jax.device_put(a, P(None, "k")), q.shard(NamedSharding(mesh, P("k")))
        return gemm(a, q, out_sharding=P() if mesh.explicit_axes else None)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_act_order_is_kept_over_a_split_k(path, axis_type):
    assert_exact(with_k_over_two_devices(*act_order_case(), axis_type), 128)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_a_shard_that_cuts_a_group(path, axis_type):
    q = uniform_groups(384, 9, 8, [[1], [2], [4]])
    assert_exact(with_k_over_two_devices(full((1, 384), 1, "float16"), q, axis_type), 896)
