"""Folded products on a mesh: each sum and each addend counts once, and nothing is gathered."""

import functools

import jax
import numpy as np
import pytest
from jax import P
from support import assert_all_exact, assert_exact
from support.accelerated import fused, run_folded
from support.meshes import AUTO, EXPLICIT, cpu_mesh, put, typed
from support.programs import communication
from support.special_values import ONES, full, matmul_to_f32

import jaxgemm
from jaxgemm import accelerate

pytestmark = pytest.mark.usefixtures("path")


@pytest.fixture(params=[AUTO, EXPLICIT], ids=["auto", "explicit"])
def mesh(request):
    with jax.set_mesh(mesh := cpu_mesh([request.param], x=4)):
        yield mesh


def test_the_partial_sums_of_gemm_are_not_held_in_16_bits(mesh):
    a = np.where(np.arange(16384) < 8192, 64, -64).astype(np.float16)[None]
    a[0, 0] = 65
    operands = put(mesh, a, None, "x"), put(mesh, full((16384, 64), 1, "float16"), "x")
    fn = functools.partial(jaxgemm.gemm, out_sharding=typed(mesh, P()))
    with jaxgemm.options(split_k=2):
        assert_exact(run_folded("", fn, *operands), 1)


@pytest.mark.parametrize("result_spec", [P(), P(None, "x")])
def test_a_split_k_gets_its_epilogue_once(mesh, result_spec):
    a = full((8, 256), np.where(np.arange(256) < 192, 1, -1))
    operands = put(mesh, a, None, "x"), put(mesh, full((256, 8)), "x"), put(mesh, full((8,), -100))

    def layer(a, b, bias):
        return jax.nn.relu(matmul_to_f32(a, b, out_sharding=typed(mesh, result_spec)) + bias)

    assert fused(layer, *operands) == ["bias relu"]
    assert_exact(jax.jit(accelerate(layer), out_shardings=result_spec)(*operands), 28)


def gradients(loss, argnums):
    return jax.grad(accelerate(loss), argnums), accelerate(jax.grad(loss, argnums))


@pytest.mark.parametrize("check_vma", [True, False])
def test_shard_map_gradients_count_each_device_once(mesh, check_vma):
    @jax.shard_map(in_specs=(P("x"), P(), P()), out_specs=P("x"), check_vma=check_vma)
    def layer(a, b, bias):
        return matmul_to_f32(a, b) + bias

    operands = put(mesh, full((32, 64)), "x"), put(mesh, full((64, 8))), put(mesh, full((8,)))
    assert fused(layer, *operands) == ["bias"]
    for gradient in gradients(lambda *args: layer(*args).sum(), (0, 1, 2)):
        assert_all_exact(jax.jit(gradient)(*operands), (8, 32, 32))


def test_the_gradient_of_shared_weights_gathers_nothing(mesh):
    operands = put(mesh, full((512, 64)), "x"), put(mesh, ONES)
    for gradient in gradients(lambda a, b: matmul_to_f32(a, b).sum(), 1):
        compiled = jax.jit(gradient).lower(*operands).compile()
        assert_exact(compiled(*operands), 512)
        assert communication(compiled) == {"all-reduce": 1}
