"""Gate and up in one array: one gated product, which reads the weight where it lies."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from support.accelerated import (
    array,
    assert_same_value,
    assert_same_value_and_gradient,
    fused,
    gradient_of,
    int4,
    products,
    run,
    stacked,
)
from support.halves import SPELLINGS, gated, split
from support.meshes import AUTO, MESH_TYPES, cpu_mesh, put
from support.programs import communication, cuda_ops, cuda_text, elements_sent, spec

from jaxgemm import QuantizedArray, accelerate, explain, options, quantize
from tools.fuzz.oracles.bound import assert_result_as_accurate_as_plain

D, F = 64, 32
X, W = array(2, 16, D), array(D, 2 * F, seed=1)


def real_sized(spelling, rows=16, layers=()):
    return spec((1, rows, 2048)), spec((*layers, *spelling.shape(2048, 4096)))


def packed(w, axis):
    block = [128 if x == axis % w.ndim else 1 for x in range(w.ndim)]
    return jax.eval_shape(lambda w: quantize(w, "int4", block=block), w)


def is_one_call(fn, *args):
    """With nothing beside it that would touch an array."""
    ops = cuda_ops(accelerate(fn), *args)
    return ops.pop("jaxgemm_gemm", 0) == 1 and set(ops) <= {"reshape"}


@pytest.mark.parametrize("spelling", SPELLINGS.values(), ids=SPELLINGS)
def test_one_kernel_reads_the_weight_in_place(for_h100, spelling):
    x, w = real_sized(spelling)
    for weight in (w, packed(w, spelling.depth)):
        (entry,) = products(accelerate(spelling.fn, strict=True), x, weight)
        assert entry.fused == ("silu", "gate")
        assert entry.kernel.startswith("sm90_")
        assert is_one_call(spelling.fn, x, weight)


@pytest.mark.by_gain
def test_it_is_taken_for_its_gain(for_h100):
    assert is_one_call(split, *real_sized(SPELLINGS["split"], rows=512))


def test_xlas_time_is_that_of_the_products_as_written(for_h100):
    def plain_time(fn, *weights):
        (entry,) = products(accelerate(fn), spec((1, 16, 2048)), *map(spec, weights))
        return entry.plain_microseconds

    two = plain_time(lambda x, w, up: gated(x @ w, x @ up), (2048, 4096), (2048, 4096))
    assert plain_time(SPELLINGS["indexed"].fn, (2, 2048, 4096)) == two
    assert plain_time(split, (2048, 8192)) < two


def test_the_values_of_every_spelling(on_kernels, launched):
    def every(x, weights):
        return {name: SPELLINGS[name].fn(x, w) for name, w in weights.items()}

    weights = {name: W.reshape(spelling.shape(D, F)) for name, spelling in SPELLINGS.items()}
    assert fused(every, X, weights) == ["silu gate"] * len(SPELLINGS)
    assert_same_value(every, X, weights)
    assert launched.names


@pytest.mark.parametrize("name", ["second_half_gates", "indexed_middle"])
def test_gradients(on_kernels, name):
    spelling = SPELLINGS[name]
    assert_same_value_and_gradient(spelling.fn, X, W.reshape(spelling.shape(D, F)))


@pytest.mark.parametrize("name", ["split", "sliced", "gemma", "indexed", "weight_split"])
def test_each_gradient_is_one_wide_product(for_h100, name):
    spelling = SPELLINGS[name]
    args = real_sized(spelling, rows=1024)
    gradient = gradient_of(accelerate(spelling.fn), args)
    assert [x.fused for x in products(gradient, *args)] == [("silu", "gate", "saved"), (), ()]
    weight = "x".join(map(str, args[1].shape))
    makers = re.findall(
        rf"stablehlo\.(\w+).*tensor<{weight}xbf16>$", cuda_text(gradient, *args), re.M
    )
    assert "custom_call" in makers
    assert set(makers) <= {"custom_call", "reshape"}


def test_a_gradient_inside_keeps_the_programs_wide_products():
    gradient = jax.value_and_grad(lambda *x: split(*x).sum(), (0, 1))
    assert fused(gradient, X, W) == ["silu gate saved", "", ""]


def test_quantized_values(on_kernels):
    def with_zero(w):
        return quantize(w, "uint4", block=(32, 1), symmetric=False)

    weights = {
        "along_k": ("split", run(with_zero, W)),
        "along_n": ("second_half_gates", int4(D, 2 * F, block=(1, 16))),
        "by_tensor": ("split", run(lambda w: quantize(w, "int8", block=(None, None)), W)),
        "gemma": ("gemma", int4(2, F, D, block=(1, 1, 32))),
        "indexed": ("indexed", int4(2, D, F, block=(1, 32, 1))),
    }

    def every(x, given):
        return {case: SPELLINGS[weights[case][0]].fn(x, w) for case, w in given.items()}

    given = {case: w for case, (_, w) in weights.items()}
    assert fused(every, X, given) == ["silu gate"] * len(weights)
    assert_same_value(every, X, given)
    assert_same_value_and_gradient(split, X, given["along_k"])


@pytest.mark.parametrize("name", ["split", "gemma", "indexed"])
def test_a_layer_is_read_from_its_stack(on_kernels, name):
    spelling = SPELLINGS[name]

    def layers(x, stack):
        return lax.scan(lambda _, w: (None, spelling.fn(x, w)), None, stack)[1]

    x, stack = real_sized(spelling, layers=(4,))
    assert stacked(accelerate(layers), x, stack) == ["b"]
    assert stacked(accelerate(layers), x, packed(stack, spelling.depth)) == ["b scale"]
    assert_same_value(layers, X, array(3, *spelling.shape(D, F)))


def test_vmap_and_jvp(on_kernels):
    def transformed(fn):
        def both(x, w):
            mapped = jax.vmap(fn, (None, 1))(x, jnp.stack([w, -w], 1))
            return mapped, jax.jvp(fn, (x, w), (x[::-1], w[::-1]))

        return both

    ours = transformed(accelerate(split))
    assert [x.fused[:2] for x in products(ours, X, W)] == [("silu", "gate")] * 2 + [()] * 2
    assert_result_as_accurate_as_plain(run(ours, X, W), transformed(split), X, W)


def in_order(block):
    """With its grouped axis permuted."""
    scale = abs(array(D // block[0], 2 * F // block[1])) / 64
    codes = (array(D, 2 * F) * 64).astype("int8")
    return QuantizedArray(codes, scale, block=block, order=np.random.default_rng(0).permutation(D))


@pytest.mark.parametrize(
    ("weight", "why"),
    [
        (lambda: array(D, 2 * 36), "as they lie"),  # the second half is misaligned
        (lambda: int4(D, 96, block=(1, 32)), "as they lie"),  # a block is in both halves
        (lambda: in_order((1, 32)), "act-order"),
        (lambda: in_order((32, 1)), None),
    ],
)
def test_xla_gates_what_no_kernel_reads_in_place(on_kernels, weight, why):
    (entry,) = explain(accelerate(split), X, weight(), device="H100")
    assert entry.kernel != "xla"
    assert ("XLA gates the halves" in entry.reason) == bool(why)
    assert (why or "") in entry.reason
    assert_same_value(split, X, weight())


def used_whole(x, w):
    z = x @ w
    return gated(*jnp.split(z, 2, -1)), z


NEAR_MISSES = {
    "bias": lambda x, w: gated(*jnp.split(x @ w + w[0], 2, -1)),
    "interleaved": lambda x, w: (lambda z: gated(z[..., ::2], z[..., 1::2]))(x @ w),
    "pairs": lambda x, w: gated(*jnp.unstack((x @ w).reshape(2, 16, F, 2), axis=-1)),
    "same_half": lambda x, w: (lambda z: gated(z[..., :F], z[..., :F]))(x @ w),
    "overlapping": lambda x, w: (lambda z: gated(z[..., :F], z[..., 8 : F + 8]))(x @ w),
    "quarters": lambda x, w: gated(*jnp.split(x @ w, 4, -1)[::3]),
    "turned": lambda x, w: (lambda a, b: gated(a, b.T))(*jnp.split(x.reshape(F, D) @ w, 2, -1)),
    "batch": lambda x, w: gated(*jnp.split(x @ jnp.stack([w, -w]), 2, 0)),
    "used_whole": used_whole,
}


def test_near_misses_stay_right(on_kernels):
    def every(x, w):
        return {name: fn(x, w) for name, fn in NEAR_MISSES.items()}

    assert not any("gate" in x for fn in NEAR_MISSES.values() for x in fused(fn, X, W))
    assert_same_value(every, X, W)


def test_a_third_factor_is_a_product_of_its_own():
    def fn(x, w):
        return split(x, w) * (x @ w[:, ::2])

    assert fused(fn, X, W) == ["silu gate", ""]
    assert_same_value(fn, X, W)


def test_a_weight_that_a_product_makes_is_made_once():
    def fn(x, w):
        return SPELLINGS["weight_split"].fn(x, (w @ w).T)

    assert fused(fn, X, W) == ["", "silu gate"]


def test_batch_invariance_keeps_the_whole_product():
    with options(batch_invariant=True):
        assert fused(split, X, W) == [""]


@pytest.mark.parametrize(
    ("mesh_type", "name", "entries", "expected"),
    [
        ("explicit", "gemma", (None, "y", None), "silu gate"),
        ("explicit", "split", (None, None), "silu gate"),
        ("auto", "gemma", (None, "y", None), "silu gate"),
        ("auto", "split", (None, "y"), "silu gate"),
        ("mixed", "split", (None, None), "silu gate"),
        ("mixed", "split", (None, "y"), "silu gate"),
        ("auto", "reshaped", (None, "y"), ""),
        ("auto", "sliced", ("y", None), ""),
    ],
)
def test_on_a_mesh(on_kernels, mesh_type, name, entries, expected):
    mesh, spelling = cpu_mesh(MESH_TYPES[mesh_type], x=2, y=2), SPELLINGS[name]
    w = W.reshape(spelling.shape(D, F))
    with jax.set_mesh(mesh):
        args = put(mesh, X, "x"), put(mesh, w, *entries)
        assert fused(spelling.fn, *args) == [expected]
        ours, plain = (
            jax.jit(f).lower(*args).compile() for f in (accelerate(spelling.fn), spelling.fn)
        )
        assert communication(ours) == communication(plain)
        assert_result_as_accurate_as_plain(ours(*args), spelling.fn, X, w)


@pytest.mark.parametrize(
    ("batch", "entries", "is_gated"),
    [("x", (), True), ("x", ("x",), True), (None, (None, "x"), False)],
)
def test_on_auto_axes_the_kernel_gates_unless_2f_is_split(on_kernels, batch, entries, is_gated):
    def step(fn):
        def both(x, w):
            y, pullback = jax.vjp(lambda w: fn(x, w), w)
            return y, *pullback(y)

        return both

    # CPUs would widen the collectives of bf16.
    x, w = array(2, 128, D, dtype="float16"), W.astype("float16")
    with jax.set_mesh(mesh := cpu_mesh([AUTO], x=2)):
        args = put(mesh, x, batch), put(mesh, w, *entries)
        plain = elements_sent(jax.jit(step(split)).lower(*args).compile())
        for fn in (step(accelerate(split)), accelerate(step(split))):
            ours = jax.jit(fn).lower(*args).compile()
            assert ours.as_text().count('custom_call_target="jaxgemm') == 2
            assert ("halved_label" in ours.as_text()) == is_gated
            assert elements_sent(ours).total() <= plain.total()
            assert_result_as_accurate_as_plain(ours(*args), step(split), x, w)


def test_a_mesh_that_only_lowering_sees(on_kernels):
    mesh = cpu_mesh(MESH_TYPES["auto"], x=2, y=2)
    placed = [jax.NamedSharding(mesh, x) for x in (P("x"), P(None, "y"))]
    ours, plain = (
        jax.jit(f, in_shardings=placed).lower(spec(X.shape), spec(W.shape)).compile()
        for f in (accelerate(split), split)
    )
    assert communication(ours) == communication(plain)
    assert_result_as_accurate_as_plain(ours(*jax.device_put([X, W], placed)), split, X, W)
