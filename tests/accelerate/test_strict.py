"""`strict` raises for a product that would gain but has no kernel, and passes the rest."""

import importlib.util
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest
from flax import linen as nn
from jax import lax
from jax.extend.core import Primitive
from support.programs import spec

import jaxgemm
from jaxgemm import accelerate, explain

NHWC = ("NHWC", "HWIO", "NHWC")


def strictly(fn, *args):
    return jax.eval_shape(accelerate(fn, strict=True), *args)


def hidden(fn):
    """Where `accelerate` does not reach."""
    primitive = Primitive("foreign")
    primitive.def_impl(lambda *args: fn(*args))
    primitive.def_abstract_eval(lambda *types: jax.make_jaxpr(fn)(*types).out_avals[0])
    return primitive.bind


@pytest.mark.parametrize("dtype", ["int32", "complex64"])
@pytest.mark.parametrize(
    ("subscripts", "a", "b"),
    [
        ("bt,k->btk", (64, 8192), (4096,)),
        ("mk,kn->mn", (8192, 1), (1, 8192)),
        ("k,k->", (2**24,), (2**24,)),
        ("mk,mk->m", (8192, 8192), (8192, 8192)),
        ("bmk,bkn->bmn", (2**20, 3, 3), (2**20, 3, 3)),
        ("mk,kn->mn", (0, 8192), (8192, 8192)),
        ("mk,kn->mn", (8192, 0), (0, 8192)),
        ("mk,kn->mn", (64, 64), (64, 64)),
    ],
    ids=["outer", "K of 1", "inner", "rowwise", "3x3", "no rows", "no terms", "tiny"],
)
def test_what_no_kernel_could_gain_on_passes(subscripts, a, b, dtype):
    def fn(a, b):
        return jnp.einsum(subscripts, a, b)

    for each in (fn, hidden(fn)):
        (entry,) = explain(accelerate(each), spec(a, dtype), spec(b, dtype), device="H100")
        assert (entry.kernel, entry.on_purpose) == ("xla", True)
        strictly(each, spec(a, dtype), spec(b, dtype))


def test_a_small_f32_inner_product_passes():
    assert strictly(lambda v: v @ v, spec((8,), "float32")).shape == ()


def convolve(x, w):
    return lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=NHWC)


def experts(x, w):
    return lax.ragged_dot(x, w, jnp.array([3, 5]))


@pytest.mark.parametrize(
    ("fn", "a", "b", "dtype", "reason"),
    [
        (jnp.matmul, (512, 512), (512, 512), "complex64", "complex64 by complex64"),
        (jnp.matmul, (4096, 4096), (4096,), "int32", "int32 by int32"),
        (experts, (512, 512), (2, 512, 512), "int16", "int16 by int16"),
        (convolve, (8, 32, 32, 64), (3, 3, 64, 64), "float32", "convolves float32"),
        (hidden(jnp.matmul), (512, 512), (512, 512), "bfloat16", "inside foreign"),
        (hidden(experts), (512, 512), (2, 512, 512), "bfloat16", "inside foreign"),
        (hidden(convolve), (8, 32, 32, 64), (3, 3, 64, 64), "bfloat16", "inside foreign"),
    ],
)
def test_a_large_product_with_no_kernel_raises_and_a_tiny_one_passes(fn, a, b, dtype, reason):
    with pytest.raises(ValueError, match=f"test_strict.py.* is left to XLA: .*{reason}"):
        strictly(fn, spec(a, dtype), spec(b, dtype))
    strictly(fn, *(spec([min(size, 10) for size in shape], dtype) for shape in (a, b)))


def test_a_symbolic_size_may_be_large():
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 64"), jnp.int32)
    with pytest.raises(ValueError, match="int32 by int32"):
        strictly(jnp.matmul, x, spec((64, 64), "int32"))


def test_a_product_that_is_too_large_for_the_reference_kernel_raises():
    def fn(a, b, c):
        return jaxgemm.gemm(a, b, c)

    shapes = (2, 1, 2, 1, 2, 64, 64), (1, 2, 1, 2, 1, 64, 64), (2, 2, 1, 1, 2, 64, 64)
    with pytest.raises(ValueError, match="too large for the reference kernel"):
        strictly(fn, *map(spec, shapes))


def test_another_gpus_dense_products_stay_with_xla_on_purpose():
    with jaxgemm.options(device="A100"):
        strictly(jnp.matmul, spec((512, 512)), spec((512, 512)))
        with pytest.raises(ValueError, match="int32 by int32"):
            strictly(jnp.matmul, spec((512, 512), "int32"), spec((512, 512), "int32"))


def assert_passes_with_its_gradient(fn, weights, *args):
    def loss(weights, *args):
        return fn(weights, *args).astype(jnp.float32).sum()

    step = accelerate(jax.value_and_grad(loss), strict=True)
    kernels = [entry.kernel for entry in explain(step, weights, *args, device="H100")]
    assert any(kernel.startswith("sm90_") for kernel in kernels)


def test_the_llama_example_in_training_and_decoding():
    found = importlib.util.spec_from_file_location(
        "llama", Path(__file__).parents[2] / "examples/llama.py"
    )
    found.loader.exec_module(llama := importlib.util.module_from_spec(found))
    config = llama.Config(layers=2, width=1024, heads=8, kv_heads=2, mlp_width=2048, vocabulary=999)
    weights = jax.eval_shape(lambda: llama.random_weights(config, jax.random.key(0), jnp.bfloat16))
    cache = jax.eval_shape(lambda: llama.empty_cache(config, 1, 512, jnp.bfloat16))

    def forward(*args):
        return llama.forward(config, *args)[0]

    assert_passes_with_its_gradient(forward, weights, spec((2, 512), "int32"))
    assert strictly(forward, weights, spec((1, 1), "int32"), cache).shape == (1, 1, 999)


class Attention(nn.Module):
    dtype: str

    @nn.compact
    def __call__(self, x, positions):
        q, k, v = (nn.DenseGeneral((8, 64), dtype=self.dtype)(x) for _ in "qkv")
        angles = jnp.einsum("bt,k->btk", positions, 1e4 ** -jnp.linspace(0, 1, 64))[:, :, None]
        q, k = (y * jnp.cos(angles) + jnp.roll(y, 32, -1) * jnp.sin(angles) for y in (q, k))
        attended = nn.dot_product_attention(q, k, v, dtype=self.dtype)
        return x + nn.DenseGeneral(512, axis=(-2, -1), dtype=self.dtype)(attended)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_flax_attention_with_rope(dtype):
    model, args = Attention(dtype), (spec((4, 512, 512), dtype), spec((4, 512), "int32"))
    weights = jax.eval_shape(model.init, jax.random.key(0), *args)
    assert_passes_with_its_gradient(model.apply, weights, *args)


def test_an_equinox_mlp():
    mlp = eqx.filter_eval_shape(eqx.nn.MLP, 3, "scalar", 512, 2, key=jax.random.key(0))
    weights, rest = eqx.partition(mlp, lambda x: isinstance(x, jax.ShapeDtypeStruct))
    batched = lambda weights, x: jax.vmap(eqx.combine(weights, rest))(x)  # noqa: E731
    assert_passes_with_its_gradient(batched, weights, spec((4096, 3), "float32"))


def test_a_mixture_of_experts_with_an_f32_router():
    def layer(weights, x):
        router, stack = weights
        scores = jax.nn.softmax(jnp.dot(x.astype("float32"), router, precision="highest"))
        gates, chosen = lax.top_k(scores, 2)
        order, sizes = jnp.argsort(chosen.ravel()), jnp.bincount(chosen.ravel(), length=8)
        y = lax.ragged_dot(x[order // 2], stack, sizes)[jnp.argsort(order)].reshape(-1, 2, 512)
        return jnp.einsum("tkd,tk->td", y, gates).sum() + scores.mean(0) @ sizes

    weights = spec((512, 8), "float32"), spec((8, 512, 512))
    assert_passes_with_its_gradient(layer, weights, spec((4096, 512)))
