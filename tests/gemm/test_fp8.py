"""Two fp8 operands without scales."""

import itertools
import re

import jax
import numpy as np
import pytest
from jax import lax
from support import assert_all_exact, assert_exact, f64, integers
from support.programs import cuda_text, spec

import jaxgemm
from jaxgemm import dot_general, gemm

E4M3, E5M2 = "float8_e4m3fn", "float8_e5m2"
MATMUL = (((1,), (0,)), ((), ()))
FP8_KERNELS = "sm90_wgmma_fp8_*"
FAST = "ANY_F8_ANY_F8_F32_FAST_ACCUM"


@pytest.mark.parametrize("dtypes", list(itertools.product([E4M3, E5M2], repeat=2)))
def test_either_type_on_either_side_gives_bf16_with_an_epilogue(path, launched, dtypes):
    a, b = integers((2, 67, 9), dtypes[0]), integers((67, 5), dtypes[1])
    c, bias = integers((9, 5), "float16"), integers((5,), "float32")
    result = gemm(a, b, c, alpha=0.5, beta=2, bias=bias, activation="relu", transpose_a=True)
    assert result.dtype == "bfloat16"
    assert_exact(result, np.maximum(0.5 * f64(a).mT @ f64(b) + 2 * f64(c) + f64(bias), 0))
    assert launched.names_match(FP8_KERNELS) == (path == "kernels")


def test_a_long_sum_does_not_stall(path):
    a, b = np.ones((16, 16384), E4M3), np.ones((16384, 16), E4M3)
    a[:, 0], a[:, 1:512], b[0] = 256, 0, 256
    assert_exact(gemm(a, b, out_dtype="float32"), 81408)


@pytest.mark.parametrize("preferred", [None, "bfloat16", "float32"])
@pytest.mark.parametrize("b_type", [E4M3, E5M2])
def test_dot_general_and_its_gradients_are_jaxs(path, launched, b_type, preferred):
    a, b = integers((9, 24), E4M3), integers((24, 5), b_type, bound=1)

    def with_gradients(dot):
        result, pullback = jax.vjp(lambda a, b: dot(a, b, MATMUL, None, preferred), a, b)
        # Small, since JAX rounds the gradient of an e4m3 operand to an e5m2 result's type first.
        return result, *pullback(integers(result.shape, result.dtype, bound=1))

    ours, expected = with_gradients(dot_general), with_gradients(lax.dot_general)
    assert [x.dtype for x in ours] == [x.dtype for x in expected]
    assert_all_exact(ours, expected)
    # XLA has so thin an f32 result, and its cotangent has two terms.
    assert len(launched.names) == (4 if preferred == "float32" else 3) * (path == "kernels")


@pytest.mark.parametrize("precision", [None, "highest", "ANY_F8_ANY_F8_F32", FAST])
def test_only_the_fast_preset_keeps_the_short_accumulator(for_h100, precision):
    step = jax.value_and_grad(lambda a, b: gemm(a, b, precision=precision).sum(), (0, 1))
    operands = [spec((256, 256), E4M3)] * 2
    attributes = re.findall(r'precision = "(\w+)"', cuda_text(step, *operands))
    assert attributes == ["fast" if precision == FAST else "full", "full", "full"]
    forward, *backward = jaxgemm.explain(step, *operands)
    assert ("_fastacc_" in forward.kernel) == (precision == FAST)
    assert all(entry.kernel.startswith("sm90_wgmma_bf16_narrow_") for entry in backward)


def test_the_presets_run_without_a_gpu_too(path):
    a, b = integers((9, 24), E4M3), integers((24, 5), E5M2)
    with jax.default_matmul_precision(FAST):
        result, pullback = jax.vjp(gemm, a, b)
        assert_exact(result, f64(a) @ f64(b))
        assert_exact(pullback(np.ones_like(result))[0], np.ones((9, 5)) @ f64(b).T)


def test_a_gated_product_is_two_kernels(path, launched):
    x, gate, up = (integers(shape, E4M3, i) for i, shape in enumerate([(5, 512), *[(512, 8)] * 2]))
    result = jaxgemm.gated_gemm(x, gate, up, activation="relu")
    assert_exact(result, np.maximum(f64(x) @ f64(gate), 0) * (f64(x) @ f64(up)))
    assert len(launched.names) == 2 * (path == "kernels")
