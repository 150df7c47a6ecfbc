"""What the fused products save for the backward pass, and their derivatives of higher order."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.test_util import check_grads
from support import assert_all_exact, f64, in_float64, integers, normal
from support.exact_weights import weights
from support.fused import (
    ACTIVATIONS,
    assert_all_close,
    plain_gated,
    plain_layer,
    saving,
    with_pullback,
)
from support.programs import cuda_ops, cuda_text, spec

from jaxgemm import gated_gemm, gemm

M, K, N = 24, 32, 40
X, W, BIAS, Y = spec((M, K)), spec((K, N)), spec((N,)), spec((M, N))


def layer(x, w, bias, activation="gelu"):
    return gemm(x, w, bias=bias, activation=activation)


def results_of_each_launch(fn, *args):
    """How many arrays of the shape [M, N] each FFI call writes."""
    calls = re.findall(r"custom_call @jaxgemm_gemm.*-> (.*)", cuda_text(fn, *args))
    return [results.count(f"<{M}x{N}xbf16>") for results in calls]


def residuals(fn, *args):
    pullback = jax.eval_shape(lambda *args: jax.vjp(fn, *args)[1], *args)
    return sorted((x.shape, x.dtype.name) for x in jax.tree.leaves(pullback) if x.size > 1)


def types(*arrays):
    return sorted((x.shape, x.dtype.name) for x in arrays)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_forward_kernel_stores_what_the_backward_pass_reads(for_h100, activation):
    fused = functools.partial(layer, activation=activation)
    gated = functools.partial(gated_gemm, activation=activation)
    stored = 1 if activation == "relu" else 2
    assert results_of_each_launch(with_pullback(fused), (X, W, BIAS), Y) == [stored, 0, 0]
    assert results_of_each_launch(with_pullback(gated), (X, W, W), Y) == [3, 0, 0, 0, 0]
    assert residuals(fused, X, W, BIAS) == types(X, W, Y)
    assert residuals(gated, X, W, W) == types(X, W, W, Y, Y)


def test_a_forward_pass_is_the_call_alone(for_h100):
    assert cuda_ops(layer, X, W, BIAS) == cuda_ops(gated_gemm, X, W, W) == {"jaxgemm_gemm": 1}


def test_the_second_product_of_dx_adds_the_first(for_h100):
    text = cuda_text(with_pullback(gated_gemm), (X, W, W), Y)
    assert text.count("has_c = true") == 1
    assert not re.search(rf"stablehlo.add .*<{M}x{K}x", text)


@pytest.mark.parametrize("up_type", ["int4", "int8"])
def test_frozen_weights_are_saved_as_codes_and_no_sum_in_f32(up_type):
    (gate, _), (up, _) = weights((K, N)), weights((K, N), up_type)
    saved = residuals(lambda x: gated_gemm(x, gate, up), X)
    assert [x for x in saved if x[0] in ((M, N), (K, N)) and "int" not in x[1]] == types(Y, Y)


def test_results_that_nothing_reads_are_not_stored(for_h100):
    def fused(x, w, bias):
        return saving(x, w, bias=bias, activation="gelu")

    def gated(x, w, up):
        return saving(x, w, up=up, activation="silu")

    assert results_of_each_launch(fused, X, W, BIAS) == [2]
    assert results_of_each_launch(lambda *args: fused(*args)[0], X, W, BIAS) == [1]
    assert results_of_each_launch(lambda *args: gated(*args)[0], X, W, W) == [1]
    assert results_of_each_launch(lambda *args: (fused(*args), None)[1], X, W, BIAS) == []
    only_saved = cuda_text(lambda *args: fused(*args)[1], X, W, BIAS)
    assert 'activation = ""' in only_saved and "has_bias = true" in only_saved


def plain_saving(x, w, other, activation):
    z = x @ w
    if other.ndim == 1:
        return ACTIVATIONS[activation](z + other), z + other
    return ACTIVATIONS[activation](z) * (x @ other), z, x @ other


def our_saving(x, w, other, activation):
    return saving(x, w, activation=activation, **{"bias" if other.ndim == 1 else "up": other})


each_kind = pytest.mark.parametrize("other", [(8,), (8, 8)], ids=["bias", "gated"])


@each_kind
def test_every_saved_result_is_differentiable_and_mapped(path, other):
    shapes = (2, 8, 8), (8, 8), other
    arguments = [integers(shape, "float16", seed, bound=1) for seed, shape in enumerate(shapes)]
    cotangents = tuple(integers((2, 8, 8), "float16", seed) for seed in range(1 + len(other)))

    def derivatives(fn):
        mapped = jax.vmap(functools.partial(fn, activation="relu"), (0, None, None))
        return lambda arguments, cotangents: (
            with_pullback(mapped)(arguments, cotangents),
            jax.jvp(mapped, arguments, [x[::-1] for x in arguments])[1],
        )

    assert_all_exact(
        jax.jit(derivatives(our_saving))(arguments, cotangents),
        in_float64(derivatives(plain_saving), arguments, cotangents),
    )


@each_kind
def test_second_derivatives_in_every_order(on_xla, other):
    def second_derivatives(fn):
        def loss(arguments):
            return sum((x * x).sum() for x in fn(*arguments, "silu"))

        def forward(fn):
            return lambda arguments: jax.jvp(fn, (arguments,), (arguments,))[1]

        def reverse(fn):
            return lambda arguments: sum(map(jnp.vdot, jax.grad(fn)(arguments), arguments))

        orders = forward, reverse
        return lambda arguments: [f(g(loss))(arguments) for f in orders for g in orders]

    arguments = [normal(x, "float32", i) / 2 for i, x in enumerate([(4, 8), (8, 8), other])]
    results = jax.jit(second_derivatives(our_saving))(arguments)
    assert_all_close(results, in_float64(second_derivatives(plain_saving), arguments), 100)


def test_float64_keeps_its_precision(on_xla):
    with jax.enable_x64(True):
        x, w, up = (normal((4, 4), "float64", seed) for seed in range(3))
        fn = jax.jit(lambda x, w, up: gated_gemm(layer(x, w, up[0], "gelu_exact"), w, up))
        check_grads(fn, (x, w, up), order=1, atol=1e-6, rtol=1e-6, eps=1e-6)


@pytest.mark.parametrize("remat", [False, True])
def test_a_scan_over_layers(on_kernels, launched, remat):
    def model(fused, gated):
        def block(x, weights):
            gate, up, down, bias = weights
            return fused(gated(x, gate, up), down, bias), None

        body = jax.checkpoint(block) if remat else block
        return with_pullback(lambda x, *weights: lax.scan(body, x, weights)[0])

    shapes = (8, 16), (2, 16, 24), (2, 16, 24), (2, 24, 16), (2, 16), (8, 16)
    *arguments, cotangent = (normal(x, "float16", seed) / 4 for seed, x in enumerate(shapes))
    results = jax.jit(model(layer, gated_gemm))(arguments, cotangent)
    assert len(launched.names) == 2 * (8 + 2 * remat)
    plain = model(plain_layer("gelu"), plain_gated("silu"))
    assert_all_close(results, in_float64(plain, arguments, cotangent), 8)


def test_eager_gradients_of_one_weight(path):
    x, gate, up = (integers((8, 8), "float16", seed, bound=1) for seed in range(3))

    def gradients(fn):
        return lambda *args: [jax.grad(lambda *args: fn(*args).sum(), i)(*args) for i in (1, 2)]

    assert_all_exact(
        gradients(functools.partial(gated_gemm, activation="relu"))(x, gate, up),
        in_float64(gradients(plain_gated("relu")), x, gate, up),
    )


@pytest.mark.parametrize("fn", [layer, gated_gemm])
def test_linear_transpose_refuses_them(fn):
    w = np.ones((8, 8), np.float32)
    with pytest.raises(NotImplementedError, match=r"not linear.*jax\.vjp"):
        jax.linear_transpose(lambda x: fn(x, w, w), w)(w)


def test_linear_transpose_takes_a_bias(path):
    x, w, bias = integers((8, 8), "float16"), integers((8, 8), "float16", 1), integers((8,), "f4")
    transposed = jax.linear_transpose(lambda x, bias: layer(x, w, bias, None), x, bias)
    assert_all_exact(transposed(x), (f64(x) @ f64(w).T, f64(x).sum(0)))


def test_a_mapped_tangent_can_still_be_transposed(on_xla):
    shapes = (8, 8), (2, 8, 8), (8, 8), (2, 8, 8)
    arguments = [integers(shape, "float16", seed, bound=1) for seed, shape in enumerate(shapes)]

    def pullback(fn):
        def apply(x, gates, up, cotangent):
            def tangent(x_dot, gate):
                return jax.jvp(lambda x: fn(x, gate, up), (x,), (x_dot,))[1]

            mapped = jax.vmap(tangent, (None, 0))
            return jax.linear_transpose(lambda x_dot: mapped(x_dot, gates), x)(cotangent)

        return apply

    ours = jax.jit(pullback(functools.partial(gated_gemm, activation="relu")))
    assert_all_exact(ours(*arguments), in_float64(pullback(plain_gated("relu")), *arguments))
