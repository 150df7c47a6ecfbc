"""In a loop, short products take whole stacks and an index, and mean what they did on slices."""

import functools
import importlib
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support.accelerated import (
    array,
    assert_same_value,
    assert_same_value_and_gradient,
    gradient_of,
    int4,
    run,
    stacked,
)
from support.exact_weights import weights
from support.meshes import cpu_mesh
from support.programs import cuda_ops, spec

from jaxgemm import accelerate, gemm, options
from jaxgemm._accelerate.launch import stacks
from jaxgemm._base.tracing import nested_equations
from tools.fuzz.oracles.bound import assert_as_accurate_as_plain, assert_result_as_accurate_as_plain

VIEWS = ("stablehlo.reshape", "stablehlo.broadcast_in_dim", "stablehlo.convert")


def sliced_operands(fn, *args):
    """For each FFI call on CUDA, how many of its operands are dynamic slices."""
    module = jax.jit(fn).trace(*args).lower(lowering_platforms=("cuda",)).compiler_ir()
    functions = {op.attributes["sym_name"].value: op for op in module.body if op.regions}
    counts = []

    def visit(block, sliced):
        for op in block:
            name, given = op.operation.name, [x in sliced for x in op.operands]
            if name == "func.call":
                body = functions[op.attributes["callee"].value].regions[0].blocks[0]
                found = visit(body, {x for x, y in zip(body.arguments, given, strict=True) if y})
                sliced |= {x for x, y in zip(op.results, found, strict=True) if y}
            elif name == "stablehlo.dynamic_slice" or (name in VIEWS and given[0]):
                sliced.add(op.result)
            elif name == "stablehlo.custom_call":
                counts.append(sum(given))
            for region in op.regions:
                visit(region.blocks[0], sliced)
        return given

    visit(functions["main"].regions[0].blocks[0], set())
    return counts


def scan_of(layer, **settings):
    def scanned(x, *stacks):
        return lax.scan(lambda x, own: (layer(x, *own),) * 2, x, stacks, **settings)

    return scanned


def affine(x, w, bias):
    return jnp.tanh(x @ w + bias)


def affine_arguments(width=32):
    return array(4, width), array(5, width, width) / 2, array(5, width)


@pytest.mark.parametrize(
    ("width", "settings"), [(32, {}), (19, {"reverse": True}), (32, {"reverse": True, "unroll": 2})]
)
def test_scanned_weights_and_biases(path, width, settings):
    fn, args = scan_of(affine, **settings), affine_arguments(width)
    assert stacked(accelerate(fn, strict=True), *args) == ["b bias"]
    assert set(sliced_operands(accelerate(fn), *args)) == {0}
    assert_same_value_and_gradient(fn, *args)


def test_scanned_activations_and_c_beside_other_uses(path):
    def layer(w, x, c, scale):
        return w, (gemm(x, w, c, alpha=scale), x.sum(0))

    def fn(w, *stacks):
        return lax.scan(lambda w, own: layer(w, *own), w, stacks)[1]

    args = array(32, 16), array(3, 4, 32), array(3, 4, 16), array(3)
    assert stacked(accelerate(fn), *args) == ["a c"]
    assert_same_value_and_gradient(fn, *args)


def gated(x, gate, up):
    return jnp.tanh(jax.nn.silu(x @ gate) * (x @ up) / 64)


def looped(layer):
    def fn(x, *stacks):
        return lax.fori_loop(0, 3, lambda i, x: layer(x, *(w[i] for w in stacks)), x)

    return fn


def in_a_while_loop(layer):
    def fn(x, *stacks):
        def turn(state):
            i, x = state
            return i - 1, layer(x, *(w[i] for w in stacks))

        return lax.while_loop(lambda state: state[0] >= -3, turn, (-1, x))[1]

    return fn


@pytest.mark.parametrize("loop", [scan_of, looped, in_a_while_loop])
def test_gated_quantized_layers_with_zero_points(path, loop):
    pair = [weights((3, 64, 64), "uint4", zero="uint8", seed=seed)[0] for seed in range(2)]
    fn, args = loop(gated), (array(4, 64) / 4, *pair)
    (roles,) = stacked(accelerate(fn), *args)
    assert {"b", "up"} <= set(roles.split())
    if loop is scan_of:
        assert roles == "b scale zero up up_scale up_zero"
        assert sliced_operands(accelerate(fn), *args) == [0]
    assert_same_value(fn, *args)


def test_a_gate_is_stacked_only_with_its_twin(on_kernels):
    def fn(x, gates, up):
        return scan_of(lambda x, gate: gated(x, gate, up))(x, gates)

    args = array(4, 32), array(3, 32, 32), array(32, 32)
    assert stacked(accelerate(fn), *args) == [""]
    assert_same_value(fn, *args)


def test_siblings_of_which_some_are_stacked(path):
    def fn(x, shared, *stacks):
        return lax.map(lambda own: [x @ own[0], x @ shared, x @ own[1]], stacks)

    args = array(4, 64), array(64, 16), int4(3, 64, 48), array(3, 64, 24)
    assert stacked(accelerate(fn), *args) == ["b scale", "", "b"]
    assert sliced_operands(accelerate(fn), *args) == [0]
    assert sliced_operands(lambda *args: accelerate(fn)(*args)[1:], *args) == [0]
    assert_same_value_and_gradient(fn, *args)


@pytest.mark.parametrize(
    ("indices", "wraps"),
    [
        (np.array([1, -1, 9, -4, -9], np.int32), True),
        (np.array([1, -1, 9, 2], np.int8), False),
        (np.array([2, 2**32 - 1, 0], np.uint32), False),
    ],
)
def test_indices_wrap_and_clamp_as_written(path, indices, wraps):
    def fn(x, w, indices):
        layer = functools.partial(lax.dynamic_index_in_dim, allow_negative_indices=wraps)
        return lax.map(lambda i: x @ layer(w, i, keepdims=False), indices)

    args = array(4, 32), array(4, 32, 16), jnp.asarray(indices)
    assert sliced_operands(accelerate(fn), *args) == [0]
    assert_same_value(fn, *args)


def test_the_larger_operand_chooses_the_index(on_kernels):
    def fn(x, w):
        return lax.map(lambda i: x[2 - i] @ w[i], jnp.arange(3))

    args = array(3, 4, 32), array(3, 32, 16)
    assert stacked(accelerate(fn), *args) == ["b"]
    assert_same_value_and_gradient(fn, *args)


@pytest.mark.parametrize(
    "layer",
    [
        lambda w, i: w[i, :32],
        lambda w, i: w.reshape(64, 3, 16)[:32, i],
        lambda w, i: lax.dynamic_slice_in_dim(w, i, 2).reshape(32, 64),
        lambda w, i: (w * i.astype(w.dtype))[i].reshape(32, 32),
        lambda w, i: w[i].T.reshape(32, 32),
        lambda w, i: w[i].astype("float8_e4m3fn").reshape(32, 32).astype(w.dtype),
    ],
    ids=["in part", "another axis", "two layers", "computed", "reordered", "rounded"],
)
def test_what_is_not_a_layer_stays_a_slice(on_kernels, layer):
    def fn(x, w):
        return lax.map(lambda i: x @ layer(w, i), jnp.arange(3))

    args = array(4, 32), array(3, 64, 16)
    assert stacked(accelerate(fn), *args) == [""]
    assert_same_value(fn, *args)


@pytest.mark.parametrize("updates_first", [True, False])
def test_a_carried_cache_is_read_whole_only_once_it_is_updated(path, updates_first):
    def fn(x, cache):
        def turn(cache, i):
            updated = lax.dynamic_update_slice(cache, x[None], (i, 0, 0))
            return updated, x @ (updated if updates_first else cache)[i].T

        return lax.scan(turn, cache, jnp.arange(3))

    args = array(4, 32), array(3, 16, 32)
    assert stacked(accelerate(fn), *args) == ["b" if updates_first else ""]
    assert_same_value_and_gradient(fn, *args)


def dots_saved(fn):
    return jax.checkpoint(fn, policy=jax.checkpoint_policies.dots_saveable)


@pytest.mark.parametrize("wrap", [lambda fn: fn, dots_saved], ids=["plain", "checkpoint"])
def test_the_gradient_is_that_of_the_ordinary_scan(monkeypatch, wrap):
    def with_frozen_layers(x, w, bias, frozen):
        # The second product has no tangent, so it is still whole when the checkpoint is split.
        def layer(x, w, bias, keys):
            return affine(x, w, bias) * (frozen @ keys)

        return scan_of(layer)(x, w, bias, jnp.ones((5, 8, 32), x.dtype))[0]

    def program():
        args = *affine_arguments(), array(4, 8)
        gradient = gradient_of(wrap(accelerate(lambda *args: with_frozen_layers(*args))), args[:3])
        jaxpr = jax.make_jaxpr(gradient)(*args).jaxpr
        loops = [eqn for eqn in nested_equations(jaxpr) if eqn.primitive.name == "scan"]
        results = [[x.aval for x in eqn.outvars if x.aval.ndim] for eqn in loops]
        return results, cuda_ops(gradient, *args)["jaxgemm_gemm"]

    ours = program()
    monkeypatch.setattr(stacks, "read_in_place", lambda body, *_: (body, []))
    assert ours == program()


@pytest.mark.parametrize("in_axes", [(0, None, None), (None, 1, None)])
def test_vmap(path, in_axes):
    args = [
        x if axis is None else jnp.stack([x, -x], axis)
        for x, axis in zip(affine_arguments(), in_axes, strict=True)
    ]
    ours, plain = (jax.vmap(f, in_axes) for f in (accelerate(scan_of(affine)), scan_of(affine)))
    assert_as_accurate_as_plain(ours, plain, *args)


def test_transposing_along_the_stack(path):
    x, w, cotangent = array(4, 32), array(3, 32, 16), array(3, 4, 16)

    def linear(w):
        return lax.map(lambda w: x @ w, w)

    assert stacked(accelerate(linear), w) == ["b"]
    (ours,) = jax.linear_transpose(accelerate(linear), w)(cotangent)
    assert_result_as_accurate_as_plain(ours, lambda g: jnp.einsum("mk,lmn->lkn", x, g), cotangent)


def test_effects_run_once_a_turn(on_kernels):
    seen = []

    def layer(x, w, bias):
        jax.debug.callback(lambda first: seen.append(float(first)), bias[0], ordered=True)
        return affine(x, w, bias)

    fn, args = accelerate(scan_of(layer)), affine_arguments()
    assert stacked(fn, *args) == ["b bias"]
    run(fn, *args)
    jax.effects_barrier()
    assert seen == args[2][:, 0].tolist()


def test_batch_invariance_reads_stacks_with_the_same_kernel(for_h100):
    with options(batch_invariant=True):
        assert sliced_operands(accelerate(scan_of(affine)), *affine_arguments()) == [0]


def test_long_products_checkpoints_and_meshes_keep_their_slices():
    large = spec((4096, 4096)), spec((3, 4096, 4096)), spec((3, 4096))
    assert stacked(accelerate(scan_of(affine)), *large) == [""]
    assert stacked(accelerate(jax.checkpoint(scan_of(affine))), *affine_arguments()) == [""]
    everywhere = jax.NamedSharding(cpu_mesh([jax.sharding.AxisType.Explicit], x=2), jax.P())
    args = jax.device_put(affine_arguments(), everywhere)
    assert stacked(accelerate(scan_of(affine)), *args) == [""]


@pytest.mark.parametrize("name", ["bf16", "int8", "int4"])
def test_no_pointer_moves_while_the_example_generates(for_h100, monkeypatch, name):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    example = importlib.import_module("generate")

    def draw():
        dense = example.llama.random_weights(example.CONFIG, jax.random.key(0), jnp.bfloat16)
        return example.in_format(dense, name)

    generate = accelerate(functools.partial(example.generate, limit=64))
    counts = sliced_operands(
        generate, jax.eval_shape(draw), spec((32,), "int32"), spec((), "int32")
    )
    assert set(counts) == {0}
