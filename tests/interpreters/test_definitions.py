"""Interpreters that cannot use a kernel treat a product as they treat JAX's own."""

import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental import roofline, sparse
from support.accelerated import array, int4, run
from support.programs import spec

import jaxgemm
from jaxgemm import accelerate, gemm

X, W = array(16, 32, dtype="float32"), array(32, 32, seed=1, dtype="float32")


def layer(x, w):
    return jax.nn.silu(w[0, 0] * (x @ w) + w[0]) * (x @ w.T)


@pytest.mark.parametrize(
    ("form", "use_tracer"), [(sparse.BCOO, False), (sparse.BCOO, True), (sparse.BCSR, False)]
)
def test_sparsify_multiplies_a_sparse_operand(form, use_tracer):
    x = jnp.maximum(X, 0)
    with jaxgemm.options(kernel="*"):
        result = run(sparse.sparsify(accelerate(layer), use_tracer), form.fromdense(x), W)
    np.testing.assert_allclose(result, layer(x, W), rtol=1e-4, atol=1e-5)


def test_sparsify_takes_quantized_weights_and_a_convolution():
    def fn(x, w, taps):
        return x @ w, lax.conv(x[:1, None], taps, (1,), "SAME")

    x, q, taps = jnp.maximum(X, 0), int4(32, 32), W[None, :1, :3]
    product, smoothed = run(
        sparse.sparsify(lambda x: accelerate(fn)(x, q, taps)), sparse.BCOO.fromdense(x)
    )
    expected = accelerate(fn)(x, q, taps)
    np.testing.assert_allclose(product, expected[0], atol=1e-5)
    np.testing.assert_allclose(smoothed.todense(), expected[1], atol=1e-5)


def products(x, w):
    images = lax.conv(x.reshape(1, 32, 4, 4), w[..., None, None], (1, 1), "SAME")
    return x @ w, x @ w.T, images


def test_roofline_counts_the_same_flops():
    ours, plain = (roofline.roofline(fn)(X, W)[1] for fn in (accelerate(products), products))
    assert ours.flops == plain.flops > 0
    assert ours.unfused_flops == plain.unfused_flops


def test_roofline_looks_into_a_root_that_is_rewritten():
    def root(x, w):
        return lax.custom_root(lambda y: y - x @ w, x, lambda f, y: y - f(y), lambda _, y: y)

    ours, plain = (roofline.roofline(fn)(X, W)[1] for fn in (accelerate(root), root))
    assert ours.flops == plain.flops > 0


def test_pallas_estimates_the_same_cost():
    ours, plain = (pl.estimate_cost(fn, X, W) for fn in (accelerate(products), products))
    assert ours.flops == plain.flops > 0


def in_pallas(fn, **settings):
    def kernel(x, w, result):
        result[...] = fn(x[...], w[...])

    return lambda x, w: pl.pallas_call(kernel, spec(x.shape, x.dtype), **settings)(x, w)


def block(x, w):
    return jax.nn.silu(2 * (x @ w)) + jax.nn.relu(x @ w.T + x)


def test_inside_an_interpreted_pallas_kernel():
    result = run(in_pallas(accelerate(block), interpret=True), X, W)
    np.testing.assert_allclose(result, block(X, W), rtol=1e-4, atol=1e-5)


def lowered(fn, platform):
    square = spec((128, 128), "float32")
    return jax.jit(fn).trace(square, square).lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.filterwarnings("ignore:The Pallas Triton backend is deprecated")
def test_inside_a_triton_kernel_it_is_the_kernels_own_dot(capsys):
    if importlib.util.find_spec("jax._src.pallas.triton") is None:
        pytest.skip("this jax has no Triton backend")
    from jax.experimental.pallas import triton

    settings = {"compiler_params": triton.CompilerParams(), "debug": True}
    card = jax.sharding.AbstractDevice("NVIDIA H100", None, "gpu")
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), (), abstract_device=card)):
        assert "jaxgemm_gemm" not in lowered(in_pallas(accelerate(block), **settings), "cuda")
    assert capsys.readouterr().out.count("tt.dot") == 2


def test_inside_a_tpu_kernel_it_is_the_kernels_own_dot(capsys):
    lowered(in_pallas(accelerate(block), debug=True), "tpu")
    assert capsys.readouterr().out.count("tpu.matmul") == 2


def test_key_reuse_is_still_found_and_refs_are_discharged():
    def noisy(key, x):
        total = jax.new_ref(jnp.zeros_like(x))
        total[...] += gemm(x, W) + jax.random.normal(key, x.shape)
        return total[...]

    key = jax.random.key(0)
    np.testing.assert_allclose(
        run(noisy, key, X), X @ W + jax.random.normal(key, X.shape), atol=1e-5
    )
    with jax.debug_key_reuse(True), pytest.raises(jax.errors.KeyReuseError):
        jax.jit(
            accelerate(
                lambda key: jax.random.normal(key, X.shape) @ jax.random.normal(key, W.shape)
            )
        )(key)
