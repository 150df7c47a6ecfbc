"""Products inside JAX's higher-order primitives, and all that those must keep."""

import functools
import re

import jax
import jax.numpy as jnp
import pytest
from jax import P, lax
from jax.sharding import AxisType, NamedSharding
from support.accelerated import (
    array,
    assert_same_value,
    assert_same_value_and_gradient,
    fused,
    gradient_of,
    int4,
    loss_of,
    products,
)
from support.meshes import cpu_mesh
from support.programs import collectives, cuda_text, spec

import jaxgemm
from jaxgemm import accelerate, explain
from jaxgemm._accelerate import planning
from tools.fuzz.oracles.bound import assert_as_accurate_as_plain, assert_result_as_accurate_as_plain

X, W = array(8, 32), array(32, 32) / 2
policies = jax.checkpoint_policies


def layer(x, w):
    return jax.nn.silu(x @ w.T)


custom_jvp = jax.custom_jvp(layer)
custom_jvp.defjvp(lambda args, dots: (layer(*args), 3 * (dots[0] @ args[1])))
custom_vjp = jax.custom_vjp(layer)
custom_vjp.defvjp(
    lambda x, w: (layer(x, w), (x, w)), lambda kept, g: (2 * (g @ kept[1]), kept[0].T @ g)
)


def on_a_mesh(x, w):
    mesh = cpu_mesh([AxisType.Auto], x=2)
    return jax.shard_map(layer, mesh=mesh, in_specs=(P("x"), P()), out_specs=P("x"))(x, w)


NESTED = {
    "jit": jax.jit(layer),
    "scan": lambda x, w: lax.scan(lambda x, _: (layer(x, w), x), x, length=3, reverse=True),
    "cond": lambda x, w: lax.cond(x[0, 0] > 0, layer, lambda x, w: layer(-x, w), x, w),
    "remat": jax.checkpoint(layer),
    "custom_jvp": custom_jvp,
    "custom_vjp": custom_vjp,
    "shard_map": on_a_mesh,
    "all": jax.checkpoint(lambda x, w: lax.map(jax.jit(lambda x: custom_vjp(x, w)), x[None])),
}


@pytest.mark.parametrize("fn", NESTED.values(), ids=NESTED)
@pytest.mark.parametrize("quantized", [False, True])
def test_it_rewrites_through(fn, quantized):
    args = X, int4(32, 32) if quantized else W
    assert set(fused(fn, *args)) == {"silu"}
    for gradient in (gradient_of(accelerate(fn), args), accelerate(gradient_of(fn, args))):
        explanation = products(gradient, *args)
        assert explanation and all(("i4" in x.product) == quantized for x in explanation)
    assert_same_value_and_gradient(fn, *args)


@pytest.mark.parametrize("w", [W, int4(32, 32)], ids=["dense", "quantized"])
def test_while(w):
    def fn(x, w):
        def goes_on(state):
            return (state[0] < 3) & (layer(*state[1:]).max() < 1e4)

        return lax.while_loop(goes_on, lambda s: (s[0] + 1, layer(*s[1:]), s[2]), (0, x, w))[1]

    assert fused(fn, X, w) == ["silu", "silu"]
    assert_same_value(fn, X, w)


def test_custom_rules_hold_at_the_second_order_and_under_vmap():
    def fn(x, w):
        return jax.vmap(lambda row: custom_jvp(jnp.sin(row), w))(x)

    def second(fn):
        return jax.grad(lambda x: (gradient_of(fn, (X, W))(x, W)[0] ** 2).sum())

    assert_as_accurate_as_plain(second(accelerate(fn)), second(fn), X)


def test_a_gate_may_multiply_a_tangent():
    def gated(x, gate, up):
        return jax.nn.silu(x @ gate) * (x @ up)

    @jax.custom_jvp
    def fn(up, x):
        return gated(x, W, up)

    fn.defjvps(lambda tangent, _, up, x: gated(x, W, tangent), None)
    assert_as_accurate_as_plain(*(jax.grad(loss_of(each)) for each in (accelerate(fn), fn)), W.T, X)
    linear = functools.partial(gated, X, W)
    assert_as_accurate_as_plain(
        *(jax.linear_transpose(each, W) for each in (accelerate(linear), linear)), X
    )


def test_a_custom_rule_gets_the_options_of_the_call():
    with jaxgemm.options(split_k=1):
        _, pull = jax.vjp(accelerate(custom_vjp), X, W)
    assert str(jax.make_jaxpr(pull)(X)).count("split_k=1") == 2


def test_our_own_products_keep_their_options():
    def fn(x, w):
        with jaxgemm.options(split_k=1):
            return jaxgemm.gemm(x, w) + 1 * x

    (eqn,) = [
        x for x in jax.make_jaxpr(accelerate(fn))(X, int4(32, 32)).eqns if "product" in x.params
    ]
    assert eqn.params["product"].options.split_k == 1
    assert eqn.params["product"].encoding is not None


def test_parameters_are_kept():
    mesh = cpu_mesh([AxisType.Auto], x=2)
    rows = NamedSharding(mesh, P("x"))
    inner = jax.jit(layer, in_shardings=(rows, None), out_shardings=rows, donate_argnums=0)

    def fn(x, w):
        x = jax.checkpoint(layer, policy=policies.dots_saveable, prevent_cse=False)(inner(x, w), w)
        return lax.scan(lambda x, _: (layer(x, w), None), x, length=6, unroll=2, reverse=True)[0]

    def settings(fn):
        eqns = jax.make_jaxpr(fn)(X, W).eqns
        return [{name: x for name, x in eqn.params.items() if name != "jaxpr"} for eqn in eqns]

    assert settings(accelerate(fn)) == settings(fn)


def test_a_product_is_not_moved_past_the_donation_of_its_operand():
    double = jax.jit(lambda x: x * 2, donate_argnums=0)

    def fn(x, w):
        x = jnp.sin(x)
        return x @ w + double(x)

    assert fused(fn, X, W) == ["c"]
    assert_result_as_accurate_as_plain(accelerate(fn)(X, W), fn, X, W)


def test_effects_keep_their_order():
    seen = []

    def note(name, value):
        jax.debug.callback(lambda _: seen.append(name), value, ordered=True)

    def fn(x, w):
        total = jax.new_ref(w @ w)
        gate = x @ total[...]
        note("gate", gate)
        total[...] += w
        note("dead", jnp.sin(x) @ w)
        return jax.nn.silu(gate) * (x @ total[...])

    got = jax.block_until_ready(jax.jit(accelerate(fn))(X, W))
    jax.effects_barrier()
    assert seen == ["gate", "dead"]
    assert_result_as_accurate_as_plain(got, fn, X, W)


def test_a_ref_among_the_arguments_is_written():
    def fn(total, x):
        lax.fori_loop(0, 2, lambda _, __: jax.ref.addupdate(total, ..., x @ W), None)

    total = jax.new_ref(jnp.zeros_like(X))
    accelerate(fn)(total, X)
    assert_result_as_accurate_as_plain(total[...], lambda x: 2 * (x @ W), X)


def test_names_and_places_are_kept():
    def fn(x, w):
        with jax.named_scope("attention"):
            return jax.nn.softplus(x @ w)

    eqns = jax.make_jaxpr(jax.named_scope("model")(accelerate(fn)))(X, W).eqns
    assert all(str(eqn.source_info.name_stack).startswith("model/attention") for eqn in eqns)
    assert re.search(r"test_nesting.py:\d+.*fn", explain(accelerate(fn), X, W)[0].place)


def test_a_repeated_function_is_rewritten_once(monkeypatch):
    folded, graphs = planning.folded, []
    monkeypatch.setattr(planning, "folded", lambda *args: graphs.append(args) or folded(*args))
    block = jax.jit(lambda x, w: layer(x, w))
    fn = accelerate(lambda x, w: block(block(block(x, w), w), w))
    jax.eval_shape(fn, X, W)
    assert len(graphs) == 1


@pytest.mark.parametrize(
    ("policy", "recomputed"),
    [
        (None, 3),
        (policies.dots_saveable, 0),
        (policies.dots_with_no_batch_dims_saveable, 1),
        (policies.offload_dot_with_no_batch_dims("device", "pinned_host"), 1),
        (policies.save_only_these_names("hidden"), 3),
        (
            policies.save_from_both_policies(
                policies.save_only_these_names(), policies.dots_saveable
            ),
            0,
        ),
    ],
)
def test_policies_save_our_products_as_they_save_dots(policy, recomputed):
    def fn(x, w):
        return jnp.sin(jnp.einsum("mk,mk->m", jax.nn.gelu(x @ w) @ w, x))

    def count(gradient):
        return len(explain(gradient, X, W))

    def step(fn):
        return jax.value_and_grad(loss_of(fn), (0, 1))

    saving = jax.checkpoint(fn, policy=policy)
    gradients = [
        step(accelerate(saving)),
        accelerate(step(saving)),
        step(jax.checkpoint(accelerate(fn), policy=policy)),
    ]
    plain = step(saving)
    assert [count(each) for each in (plain, *gradients)] == [9 + recomputed] * 4
    if recomputed == 1:  # some are saved and some are not
        assert_as_accurate_as_plain(gradients, plain, X, W)


def test_an_offloading_policy_offloads_gemm():
    policy = policies.offload_dot_with_no_batch_dims("device", "pinned_host")
    fn = jax.checkpoint(lambda x, w: jnp.sin(jaxgemm.gemm(x, w)), policy=policy)
    kept = jax.make_jaxpr(lambda x, w: jax.tree.leaves(jax.vjp(fn, x, w)[1]))(X, W).out_avals
    assert [x.shape for x in kept if x.memory_space == jax.memory.Space.Host] == [X.shape]


def mlp(x, gate, up, down):
    return x + (jax.nn.silu(x @ gate.T) * (x @ up.T)) @ down.astype(x.dtype)


def scanned(x, stacks):
    return lax.scan(lambda x, weights: (mlp(x, *weights), None), x, stacks)[0]


def unrolled(x, stacks):
    for index in range(3):
        x = mlp(x, *(stack[index] for stack in stacks))
    return x


def looped(x, stacks):
    return lax.fori_loop(0, 3, lambda index, x: mlp(x, *(stack[index] for stack in stacks)), x)


@pytest.mark.parametrize("fn", [scanned, unrolled, looped])
@pytest.mark.parametrize("storage", ["bfloat16", "int8", "int4"])
def test_stacked_weights_are_read_in_place(for_h100, fn, storage):
    def stack(block):
        if storage == "int4":
            quantized = lambda w: jaxgemm.quantize(w, "int4", block=block)  # noqa: E731
            return jax.eval_shape(quantized, spec((3, 256, 256)))
        return spec((3, 256, 256), storage)

    stacks = [stack((1, 128)), stack((1, 128)), stack((128, 1))]
    text = cuda_text(accelerate(fn, strict=True), spec((8, 256)), stacks)
    on_weights = [x for x in text.splitlines() if re.search(r"[<x](128|256|2)x(256|128|2)x", x)]
    ops = {op for line in on_weights for op in re.findall(r"stablehlo\.(\w+)", line)}
    assert "custom_call" in ops
    assert ops <= {"custom_call", "dynamic_slice", "slice", "reshape", "while", "return"}


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("quantized", [False, True])
def test_a_tensor_parallel_layer_keeps_its_shardings(on_kernels, axis_type, quantized):
    mesh = cpu_mesh([axis_type] * 2, x=2, y=2)
    rows = P("x") if axis_type == AxisType.Explicit else None

    def fn(x, first, bias, second):
        hidden = jax.nn.gelu(x @ first.T + bias)
        return x + jnp.matmul(hidden, second, out_sharding=rows)

    def placed(value, *axes):
        sharding = NamedSharding(mesh, P(*axes))
        return value.shard(sharding) if hasattr(value, "shard") else jax.device_put(value, sharding)

    make = int4 if quantized else array
    args = (
        placed(X, "x"),
        placed(make(64, 32), "y"),
        placed(array(64), "y"),
        placed(make(64, 32), "y"),
    )
    with jax.set_mesh(mesh):
        assert fused(fn, *args) == ["bias gelu", "c"]
        assert collectives(jax.jit(accelerate(fn)).lower(*args).compile()) == {"all-reduce": 1}
        assert_same_value(fn, *args)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize(("rows", "packed"), [(64, True), (48, False)])
def test_shard_map_splits_the_codes_unless_that_cuts_them(axis_type, rows, packed):
    mesh = cpu_mesh([axis_type], x=2)
    x = jax.device_put(array(8, rows), NamedSharding(mesh, P(None, "x")))
    w = int4(rows, 32, block=(None, 1)).shard(NamedSharding(mesh, P("x")))

    @jax.shard_map(mesh=mesh, in_specs=(P(None, "x"), P("x")), out_specs=P())
    def fn(x, w):
        return lax.psum(x @ w, "x")

    with jax.set_mesh(mesh):
        assert ("i4" in products(accelerate(fn), x, w)[0].product) == packed
        assert_same_value(fn, x, w)
