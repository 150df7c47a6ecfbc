"""Lowering sets aside the workspace that the plan needs, within its budget."""

import re

import jax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import P
from support import assert_exact, f64, integers
from support.programs import cuda_text, spec

import jaxgemm
from jaxgemm import gemm

pytestmark = pytest.mark.usefixtures("for_h100")

SIZES = st.builds(lambda power, offset: 2**power + offset, st.integers(0, 16), st.integers(0, 8))


def workspace_in(text):
    return sum(map(int, re.findall(r"tensor<(\d+)xui8>\)", text)))


def test_an_aligned_product_that_fills_the_gpu_has_none():
    for split_k in (None, 4):
        with jaxgemm.options(split_k=split_k):
            assert "xui8" not in cuda_text(gemm, spec((4096, 4096)), spec((4096, 4096)))


def test_only_the_misaligned_operand_is_copied():
    a, b = spec((1024, 4092)), spec((4092, 8192))
    with jaxgemm.options(kernel="*_padded_*", split_k=1):
        (entry,) = jaxgemm.explain(gemm, a, b)
        assert workspace_in(cuda_text(gemm, a, b)) == entry.workspace_bytes == 1024 * 4096 * 2


@settings(max_examples=60)
@given(m=SIZES, n=SIZES, k=SIZES, split_k=st.sampled_from([None, None, 16, 1000]))
def test_any_shape_stays_within_the_budget_and_on_the_tensor_cores(m, n, k, split_k):
    a, b = spec((m, k)), spec((k, n))
    with jaxgemm.options(split_k=split_k):
        (entry,) = jaxgemm.explain(gemm, a, b)
        assert workspace_in(cuda_text(gemm, a, b)) == entry.workspace_bytes
    assert entry.workspace_bytes <= max(64 << 20, 2 * (m * k + k * n + m * n))
    assert entry.kernel.startswith("sm90_")


def test_symbolic_sizes_have_none():
    allowed = [jax.export.DisabledSafetyCheck.custom_call("jaxgemm_gemm")]
    export = jax.export.export(jax.jit(gemm), platforms=["cuda"], disabled_checks=allowed)
    b = spec((4095, 4095))
    assert workspace_in(export(b, b).mlir_module())
    assert "xui8" not in export(spec(jax.export.symbolic_shape("rows, 4095")), b).mlir_module()


def test_the_handler_receives_it(on_kernels, launched):
    a, b = integers((72, 131), "bfloat16"), integers((131, 67), "bfloat16")
    with jaxgemm.options(kernel="*_padded_*"):
        assert_exact(gemm(a, b), f64(a) @ f64(b))
    assert launched.names_match("*_padded_align1")


@pytest.mark.parametrize("axis_type", ["Auto", "Explicit"])
def test_each_shard_receives_its_own(on_kernels, launched, axis_type):
    types = (getattr(jax.sharding.AxisType, axis_type),)
    mesh = jax.make_mesh((4,), ("x",), types, devices=jax.devices("cpu")[:4])
    a, b = integers((64, 131), "bfloat16"), integers((131, 67), "bfloat16")
    placed = [jax.device_put(x, jax.NamedSharding(mesh, s)) for x, s in [(a, P("x")), (b, P())]]
    with jax.set_mesh(mesh), jaxgemm.options(kernel="*_padded_*", batch_invariant=True):
        scaled = jax.jit(jax.vmap(lambda alpha, a, b: gemm(a, b, alpha=alpha), (0, None, None)))
        assert_exact(scaled(f64([1, 2]), *placed)[1], 2 * f64(a) @ f64(b))
    assert len(launched.names) == 4
    assert launched.names_match("*_padded_align1")
