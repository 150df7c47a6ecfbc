"""f32 and unlike operands, and what each `precision` asks of the kernels."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import assert_all_exact, assert_exact, f64, in_float64, integers
from support.exact_weights import small_codes, weights
from support.programs import cuda_text, spec
from support.special_values import full, gemm_to_f32

import jaxgemm
from jaxgemm import dot_general, gated_gemm, gemm

F32, F16, BF16 = "float32", "float16", "bfloat16"
FULL_F32 = "sm(75_simt|90_wgmma)_f32_"
MATMUL = (((1,), (0,)), ((), ()))


def precisions(fn, *dtypes):
    """Of each call to the handler."""
    text = cuda_text(fn, *(spec((256, 256), dtype) for dtype in dtypes))
    return re.findall(r'precision = "(\w+)"', text)


def explained(fn, *dtypes):
    return jaxgemm.explain(fn, *(spec((256, 256), dtype) for dtype in dtypes))


@pytest.mark.parametrize(
    ("dtype", "precision", "attribute", "kernel"),
    [
        (F32, None, "tf32", "sm90_wgmma_tf32_"),
        (F32, "default", "tf32", "sm90_wgmma_tf32_"),
        (F32, "high", "tf32", "sm90_wgmma_tf32_"),
        (F32, "TF32_TF32_F32", "tf32", "sm90_wgmma_tf32_"),
        (F32, "highest", "full", FULL_F32),
        (F32, ("default", "highest"), "full", FULL_F32),
        (F32, "F32_F32_F32", "full", FULL_F32),
        (F32, lax.DotAlgorithm(jnp.float32, jnp.float32, jnp.float32), "full", FULL_F32),
        (F32, "TF32_TF32_F32_X3", "full", FULL_F32),
        (F32, "BF16_BF16_F32_X3", "full", FULL_F32),
        (F32, "BF16_BF16_F32_X6", "full", FULL_F32),
        (F32, "BF16_BF16_F32_X9", "full", FULL_F32),
        (F32, "BF16_BF16_F32", "full", "sm90_wgmma_bf16_"),
        (F32, "F16_F16_F32", "full", "sm90_wgmma_f16_"),
        (F16, None, "full", "sm90_"),
        (F16, "F16_F16_F32", "full", "sm90_"),
        (F16, "F16_F16_F16", "f16", "sm80_mma_f16_.*_f16acc_"),
        (BF16, "high", "full", "sm90_"),
    ],
)
def test_the_precision_picks_the_kernel(for_h100, dtype, precision, attribute, kernel):
    def fn(a, b):
        return gemm(a, b, precision=precision)

    assert precisions(fn, dtype, dtype) == [attribute]
    assert re.match(kernel, explained(fn, dtype, dtype)[0].kernel)


@pytest.mark.parametrize(
    ("dtypes", "precision"),
    [
        ((F32, F32), "BF16_BF16_BF16"),
        ((F32, F32), "F16_F16_F16"),
        ((BF16, BF16), "F16_F16_F16"),
        ((BF16, BF16), "BF16_BF16_BF16"),
        ((F16, "int8"), "F16_F16_F16"),
    ],
)
def test_other_algorithms_stay_with_xla(for_h100, dtypes, precision):
    def fn(a, b):
        return gemm(a, b, precision=precision)

    (entry,) = explained(fn, *dtypes)
    assert entry.kernel == "xla"
    assert f"no kernel follows precision={precision} " in entry.reason
    assert precisions(fn, *dtypes) == []


@pytest.mark.parametrize(
    ("dtype", "default", "attribute"),
    [(F32, "tensorfloat32", "tf32"), (F32, "highest", "full"), (F16, "F16_F16_F16", "f16")],
)
def test_the_default_matmul_precision_reaches_both_passes(for_h100, dtype, default, attribute):
    step = jax.value_and_grad(lambda a, b: gemm(a, b).sum(), (0, 1))
    with jax.default_matmul_precision(default):
        assert precisions(step, dtype, dtype) == [attribute] * 3


@pytest.mark.parametrize(("dtype", "preset"), [(BF16, "BF16_BF16_F32"), (F16, "F16_F16_F32")])
def test_a_16_bit_preset_rounds_the_operands_of_both_passes(path, launched, dtype, preset):
    a, b = np.full((8, 64), 1 + 2**-12, F32), np.full((64, 8), 2 + 2**-11, F32)
    with jax.default_matmul_precision(preset):
        result, pullback = jax.vjp(gemm, a, b)
        assert_all_exact((result, *pullback(b[:8] / 2)), (128, 16, 8))
    assert result.dtype == F32
    kernels = "*mma_bf16_*" if dtype == BF16 else "*mma_f16_*"
    assert launched.names_match(kernels) == (path == "kernels")


@pytest.mark.parametrize("precision", ["highest", "TF32_TF32_F32_X3", "BF16_BF16_F32_X9"])
def test_full_precision_keeps_infinity_and_the_largest_number(path, precision):
    a, expected = np.ones((64, 64), F32), np.full((64, 64), 64.0)
    a[1] = 0
    a[:2, 0] = np.inf, np.finfo(F32).max
    expected[:2] = a[:2, :1]
    assert_exact(gemm(a, np.ones_like(a), precision=precision), expected)


def test_an_outer_product_on_the_kernels_is_not_rounded_unless_tf32_is_forced(for_h100):
    operands = spec((4096, 1), F32), spec((1, 64), F32)
    with jaxgemm.options(batch_invariant=True):
        assert jaxgemm.explain(gemm, *operands)[0].kernel.startswith("sm75_simt_f32_")
        assert 'precision = "full"' in cuda_text(gemm, *operands)
    with jaxgemm.options(kernel="sm80_*"):
        assert jaxgemm.explain(gemm, *operands)[0].kernel.startswith("sm80_mma_tf32_")


@pytest.mark.parametrize(("dtype", "why"), [(F32, "keeps f32 exact"), ("int8", "are both 1")])
def test_inner_products_stay_with_xla_unless_the_options_need_a_kernel(
    on_kernels, launched, dtype, why
):
    a, fn = integers((5, 64), dtype), jax.vmap(gemm)
    assert why in jaxgemm.explain(fn, a, a)[0].reason
    for invariant in (False, True):
        with jaxgemm.options(batch_invariant=invariant):
            assert_exact(fn(a, a), (f64(a) ** 2).sum(1))
        assert len(launched.names) == invariant


def test_full_precision_keeps_every_bit(path):
    a, b = np.float32(1 + 2**-20) * np.eye(64, dtype=np.float32), np.ones((64, 64), np.float32)
    assert_exact(gemm(a, b, precision="highest"), 1 + 2**-20)
    with jax.default_matmul_precision("highest"):
        assert_exact(gemm(a, b), 1 + 2**-20)


@pytest.mark.parametrize(
    ("dtypes", "precision"),
    [
        ((F32, F32), None),
        ((F32, F32), "TF32_TF32_F32"),
        ((F32, BF16), "highest"),
        ((F16, F32), None),
        ((F16, F16), "F16_F16_F16"),
    ],
)
def test_values_and_gradients(path, launched, dtypes, precision):
    a, b = integers((2, 34, 68), dtypes[0], bound=1), integers((68, 64), dtypes[1], bound=1)
    c = integers((34, 64), F32)

    def ours(a, b, c):
        keywords = {"alpha": 0.5, "beta": 2, "activation": "relu", "precision": precision}
        return gemm(a, b, c, **keywords, out_dtype=F32)

    def with_gradients(fn):
        return lambda *x: (fn(*x), jax.grad(lambda *x: fn(*x).sum(), (0, 1, 2))(*x))

    formula = with_gradients(lambda a, b, c: jax.nn.relu(0.5 * (a @ b) + 2 * c))
    assert_all_exact(jax.jit(with_gradients(ours))(a, b, c), in_float64(formula, a, b, c))
    assert launched.names_match("sm*_*f[13][62]_*") == (path == "kernels")


def test_a_gated_product_widens_both_weights(path, launched):
    x, gate, up = integers((68, 72), F32), integers((72, 64), BF16), integers((72, 64), BF16, 1)
    result = gated_gemm(x, gate, up, activation="relu")
    assert_exact(result, np.maximum(f64(x) @ f64(gate), 0) * (f64(x) @ f64(up)))
    assert len(launched.names) == (path == "kernels")


def test_a_gated_product_at_full_precision_is_two_unless_a_kernel_is_forced(for_h100):
    operands = [spec((4096, 4096), F32)] * 3
    with jax.default_matmul_precision("highest"):
        two = jaxgemm.explain(gated_gemm, *operands)
        with jaxgemm.options(kernel="sm75_simt_*"):
            (one,) = jaxgemm.explain(gated_gemm, *operands)
    assert ["_split_" in x.kernel and "XLA gates two" in x.reason for x in two] == [True] * 2
    assert "gate" in one.fused


@pytest.mark.parametrize("precision", [None, "highest", "BF16_BF16_F32"])
@pytest.mark.parametrize("other", ["int8", "float8_e4m3fn", "quantized"])
def test_f32_against_a_narrow_operand(path, launched, other, precision):
    x = integers((72, 96), F32)
    w, values = weights((96, 64)) if other == "quantized" else [small_codes((96, 64), other)] * 2

    def fn(x):
        return dot_general(x, w, MATMUL, precision)

    result, pullback = jax.vjp(fn, x)
    assert result.dtype == F32
    assert_exact(result, f64(x) @ f64(values))
    assert_exact(*pullback(x[:, :64]), f64(x)[:, :64] @ f64(values).T)
    kernels = {"highest": "sm*_f32_*"} | ({None: "*_tf32_*"} if other == "quantized" else {})
    assert launched.names_match(kernels.get(precision, "sm90_wgmma_bf16_*")) == (path == "kernels")


def test_gemm_widens_bf16_and_f16_and_dot_general_rounds_as_lax_does(path, launched):
    a, b = np.ones((64, 64), jnp.bfloat16), np.tile(np.float16([[1 + 2**-10], [-1]]), (32, 64))
    assert_exact(gemm(a, b), 2**-5)
    assert launched.names_match("sm90_wgmma_tf32_*") == (path == "kernels")
    launched.clear()
    for fn in (dot_general, jaxgemm.accelerate(lax.dot_general)):
        result = fn(a, b, MATMUL)
        assert result.dtype == BF16
        assert_exact(result, 0)
    assert launched.names_match("*mma_bf16_*") == (path == "kernels")


def test_the_backward_products_of_f16_with_an_f32_result_are_tf32(for_h100):
    step = jax.value_and_grad(lambda a, b: gemm(a, b, out_dtype=F32).sum(), (0, 1))
    assert precisions(step, F16, F16)[-2:] == ["tf32", "tf32"]
    notes = sorted(entry.reason.rpartition("; ")[2] for entry in explained(step, F16, F16)[1:])
    assert notes == ["XLA widens a to float32", "XLA widens b to float32"]


def test_those_products_keep_the_range_of_the_cotangent(path):
    a, b = np.full((8, 8), 2**-12, np.float16), np.full((8, 8), 2**-12, np.float16)
    gradient = jax.grad(lambda a: (2.0**20 * gemm(a, b, out_dtype=F32)).sum())(a)
    assert_exact(gradient, 8 * 2**8)


def test_what_explain_leaves_to_xla_launches_nothing_once_it_is_dequantized(on_kernels, launched):
    x, q = integers((8, 64), F32), jaxgemm.quantize(integers((64, 8), F32), "int8", block=(32, 1))
    with jaxgemm.options(device="A100"):
        assert jaxgemm.explain(gemm, x, q)[0].kernel == "xla"
        jax.block_until_ready(gemm(x, q))
    assert launched.names == []


@pytest.mark.usefixtures("path")
def test_full_precision_is_not_ignored():
    a, b = np.float32(1 + 2.0**-20) * np.eye(64, dtype="f4"), full((64, 64), 1, "float32")
    assert_exact(gemm_to_f32(a, b, precision="highest"), 1 + 2.0**-20)
    with jax.default_matmul_precision("float32"):
        assert_exact(gemm_to_f32(a, b), 1 + 2.0**-20)
