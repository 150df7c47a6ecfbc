"""The faults of epilogues and sharding, in plain JAX that `accelerate` folds into its kernels."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P
from support import assert_all_exact, assert_exact
from support.accelerated import fused
from support.meshes import AUTO, EXPLICIT, cpu_mesh, put, typed
from support.programs import communication, spec

import jaxgemm
from jaxgemm import accelerate, explain

pytestmark = pytest.mark.usefixtures("path")

matmul = functools.partial(jnp.matmul, preferred_element_type="float32")


def full(shape, value=1, dtype="bfloat16"):
    return np.full(shape, value).astype(jnp.dtype(dtype))


ONES = full((64, 64))


@pytest.fixture(params=[AUTO, EXPLICIT], ids=["auto", "explicit"])
def mesh(request):
    with jax.set_mesh(mesh := cpu_mesh([request.param], x=4)):
        yield mesh


def folding(expected, fn, *args):
    """The result of the accelerated function, whose one product has folded what is expected."""
    assert fused(fn, *args) == [expected]
    return jax.jit(accelerate(fn))(*args)


@pytest.mark.parametrize("beta", [0, np.array(0, "float32")], ids=["constant", "traced"])
def test_a_written_zero_times_nan_stays_nan(beta):
    """Only `gemm` promises not to read `c`. An accelerated function keeps its own meaning."""
    fn = accelerate(lambda a, c, beta: matmul(a, a) + beta * c)
    assert_exact(fn(ONES, full((64, 64), np.nan, "float32"), beta), np.nan)


def test_partial_sums_are_not_held_in_16_bits(mesh):
    a = np.where(np.arange(16384) < 8192, 64, -64).astype(np.float16)[None]
    a[0, 0] = 65
    operands = put(mesh, a, None, "x"), put(mesh, full((16384, 64), 1, "float16"), "x")
    fn = functools.partial(jnp.matmul, out_sharding=typed(mesh, P()))
    with jaxgemm.options(split_k=2):
        assert_exact(folding("", fn, *operands), 1)


@pytest.mark.parametrize(("approximate", "name"), [(True, "gelu"), (False, "gelu_exact")])
def test_gelu_far_from_zero_is_not_nan(approximate, name):
    x = np.resize([12, -12, 96, -96, 2.0**70, -(2.0**70)], 64)
    b = full((64, 64), x * (np.arange(64) == 0)[:, None])

    def fn(bias):
        return jax.nn.gelu(matmul(ONES[:1], b) + bias, approximate)[0]

    zero = np.zeros(64, np.float32)  # its gradient as a bias is each element's slope
    value, slopes = folding(f"bias {name}", fn, zero), jax.grad(lambda x: accelerate(fn)(x).sum())
    np.testing.assert_allclose(value, np.maximum(x, 0), rtol=0, atol=1e-6)
    np.testing.assert_allclose(slopes(zero), x > 0, rtol=0, atol=1e-6)


def test_scale_and_bias_keep_their_order():
    arguments = ONES, full((64, 64), 3), full((64,), 8)
    scaled_first = folding("alpha c bias", lambda a, c, b: 0.5 * (a @ a) + 2 * c + b, *arguments)
    scaled_last = folding("bias", lambda a, _, b: (a @ a + b) * 0.25, *arguments)
    assert_all_exact((scaled_first, scaled_last), (46, 18))


@pytest.mark.parametrize("result_spec", [P(), P(None, "x")])
def test_a_split_k_gets_its_epilogue_once(mesh, result_spec):
    a = full((8, 256), np.where(np.arange(256) < 192, 1, -1))
    operands = put(mesh, a, None, "x"), put(mesh, full((256, 8)), "x"), put(mesh, full((8,), -100))

    def layer(a, b, bias):
        return jax.nn.relu(matmul(a, b, out_sharding=typed(mesh, result_spec)) + bias)

    assert fused(layer, *operands) == ["bias relu"]
    assert_exact(jax.jit(accelerate(layer), out_shardings=result_spec)(*operands), 28)


def test_vmap_over_each_subset_of_operands():
    def layer(a, b, alpha, bias):
        return alpha * matmul(a, b) + bias

    fills = np.array([1, 2, 3])
    shapes = [((8, 64), "bfloat16"), ((64, 8), "bfloat16"), ((), "float32"), ((8,), "float32")]
    for mapped in list(itertools.product([0, None], repeat=4))[:-1]:
        operands = [
            full(shape, 1, dtype)
            if axis is None
            else np.stack([full(shape, x, dtype) for x in fills])
            for (shape, dtype), axis in zip(shapes, mapped, strict=True)
        ]
        either_side = jax.vmap(accelerate(layer), mapped), accelerate(jax.vmap(layer, mapped))
        results = jax.jit(lambda *xs, fns=either_side: [fn(*xs) for fn in fns])(*operands)
        a, b, alpha, bias = (1 if axis is None else fills for axis in mapped)
        expected = np.broadcast_to((64 * a * b * alpha + bias)[:, None, None], (3, 8, 8))
        assert_all_exact(results, [expected] * 2)


def test_the_batch_size_does_not_change_how_a_row_is_summed():
    def splits():
        problems = ((spec((m, 4096)), spec((4096, 256))) for m in (1, 7, 128, 1000))
        return {explain(accelerate(matmul), *x, device="H100")[0].split_k for x in problems}

    with jaxgemm.options(kernel="*"):
        assert len(splits()) > 1
    with jaxgemm.options(batch_invariant=True):
        assert len(splits()) == 1


def gradients(loss, argnums):
    return jax.grad(accelerate(loss), argnums), accelerate(jax.grad(loss, argnums))


@pytest.mark.parametrize("check_vma", [True, False])
def test_shard_map_gradients_count_each_device_once(mesh, check_vma):
    @jax.shard_map(in_specs=(P("x"), P(), P()), out_specs=P("x"), check_vma=check_vma)
    def layer(a, b, bias):
        return matmul(a, b) + bias

    operands = put(mesh, full((32, 64)), "x"), put(mesh, full((64, 8))), put(mesh, full((8,)))
    assert fused(layer, *operands) == ["bias"]
    for gradient in gradients(lambda *args: layer(*args).sum(), (0, 1, 2)):
        assert_all_exact(jax.jit(gradient)(*operands), (8, 32, 32))


def test_the_gradient_of_shared_weights_gathers_nothing(mesh):
    operands = put(mesh, full((512, 64)), "x"), put(mesh, ONES)
    for gradient in gradients(lambda a, b: matmul(a, b).sum(), 1):
        compiled = jax.jit(gradient).lower(*operands).compile()
        assert_exact(compiled(*operands), 512)
        assert communication(compiled) == {"all-reduce": 1}
