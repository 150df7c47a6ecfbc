"""What a GPU is asked to run for a narrow operand, and what `explain` says of it."""

import re

import jax
import jax.numpy as jnp
import pytest
from support import assert_exact, f64, integers
from support.exact_weights import CODE_TYPES, weights
from support.programs import cuda_ops, cuda_text, spec

import jaxgemm
from jaxgemm import dot_general, explain, gemm

pytestmark = pytest.mark.usefixtures("for_h100")

TARGET = "jaxgemm_gemm"
X = spec((16, 512))


def abstract(shape=(512, 256), code_type="int4", block=(128, 1), **settings):
    return jax.eval_shape(lambda q: q, weights(shape, code_type, block, **settings)[0])


def pullback(fn):
    return lambda cotangent, x, q: jax.vjp(lambda x: fn(x, q), x)[1](cotangent)


def assert_only_launches(count, fn, *args):
    ops = cuda_ops(fn, *args)
    ops.pop("reshape", None)  # of axes of size 1, which moves nothing
    assert ops == {TARGET: count}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"zero": "uint8", "code_type": "uint4"},
        {"block": (None, 1), "code_type": "int8"},
        {"block": (128, 128), "code_type": "float8_e4m3fn", "scale": "float32"},
        {"block": (1, 32), "code_type": "float4_e2m1fn", "scale": "float8_e8m0fnu"},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "fn",
    [gemm, lambda x, q: gemm(x, q.mT), lambda x, q: gemm(q, x, alpha=2, transpose_b=True)],
    ids=["x @ q", "x @ q.T", "q @ x.T"],
)
@pytest.mark.parametrize("stack", [(), (2,)], ids=str)
def test_forward_and_backward_copy_nothing(settings, fn, stack):
    q = abstract((*stack, 512, 512), **settings)
    x = spec((*stack, 16, 512))
    fn = jax.vmap(fn) if stack else fn
    assert_only_launches(1, fn, x, q)
    assert_only_launches(1, pullback(fn), jax.eval_shape(fn, x, q), x, q)


@pytest.mark.parametrize("code_type", CODE_TYPES)
def test_a_raw_operand_goes_into_the_call(code_type):
    assert_only_launches(1, gemm, X, spec((512, 256), code_type))
    assert_only_launches(1, gemm, spec((256, 16), code_type), X)


def test_act_order_gathers_the_wide_operand_and_leaves_the_codes():
    text = cuda_text(gemm, X, abstract(order=True))
    assert re.findall(r'stablehlo.gather".*: \(tensor<(\w+)>', text) == ["16x512xbf16"]
    assert re.search(rf"@{TARGET}.*tensor<256x256xui8>", text)
    (entry,) = explain(gemm, X, abstract(order=True))
    assert "XLA permutes a for the act-order of b" in entry.reason


def test_the_wide_operand_is_transposed_to_reach_the_kernel():
    mapped, arguments = jax.vmap(gemm, (2, 0)), (spec((16, 512, 8)), abstract((8, 512, 256)))
    moved = re.findall(r"stablehlo.transpose .*: \(tensor<(\w+)>", cuda_text(mapped, *arguments))
    assert moved == ["16x512x8xbf16"]
    assert "_packed_" in explain(mapped, *arguments)[0].kernel


def test_explain_shows_the_code_type_and_the_logical_shape():
    loss = lambda x, q: gemm(x, q).sum()  # noqa: E731
    forward, backward = explain(jax.grad(loss), spec((16, 500)), abstract((500, 256)))
    assert forward.product == "bf16[16,500] x i4[500,256] -> bf16[16,256]"
    assert backward.product == "bf16[16,256] x i4[500,256] -> bf16[16,500]"
    assert forward.kernel.startswith("sm90_wgmma_bf16_packed_")
    assert backward.kernel.startswith("sm90_wgmma_bf16_narrow_")


def test_blocks_that_no_kernel_takes_are_dequantized_for_a_dense_one(on_kernels, launched):
    (q, w), x = weights((96, 64), block=(24, 1)), integers((8, 96), "bfloat16")
    (entry,) = explain(gemm, x, q)
    assert re.search("XLA dequantizes b for this dense kernel, as .*multiple of 32", entry.reason)
    assert_exact(gemm(x, q), f64(x) @ w)
    assert launched.names_match("sm90_*") and not re.search("packed|narrow", launched.names[0])


def test_a_forced_kernel_is_not_traded_for_a_dequantization(native):
    q = abstract(block=(24, 1))
    with jaxgemm.options(kernel=native.REFERENCE_KERNEL):
        assert_only_launches(1, gemm, X, q)
    with jaxgemm.options(kernel="sm90_wgmma_*"), pytest.raises(ValueError, match="multiple of 32"):
        cuda_text(gemm, X, q)


def test_an_empty_product_is_not_dequantized():
    assert "dequantizes" not in explain(gemm, spec((0, 512)), abstract(block=(24, 1)))[0].reason


def test_batch_invariance_dequantizes_codes_whose_contracted_axes_lie_apart():
    def layer(x, q):
        return dot_general(x, q, (((1, 2), (0, 2)), ((), ())))

    with jaxgemm.options(batch_invariant=True):
        (entry,) = explain(layer, spec((16, 4, 2048)), abstract((4, 32, 2048), "int8", (32,)))
    assert entry.kernel.startswith("sm90_")
    assert entry.split_k == 1
    assert "XLA dequantizes b for this dense kernel, as batch invariance" in entry.reason


@pytest.mark.parametrize(
    ("other", "kernel", "reason"),
    [
        (spec((64, 512), "float32"), "tf32", "XLA dequantizes b .* its codes by float32"),
        (spec((16, 512), "int8"), "bf16_narrow", "XLA dequantizes b, as .* int8 by int4"),
        (None, "bf16_packed", "XLA dequantizes a, as no kernel multiplies int8 by int4"),
    ],
    ids=["f32", "int8", "quantized"],
)
def test_explain_shows_each_dequantization(other, kernel, reason):
    (entry,) = explain(gemm, other or abstract((16, 512), "int8", (None,)), abstract())
    assert entry.kernel.startswith(f"sm90_wgmma_{kernel}_")
    assert re.search(reason, entry.reason)


def test_other_gpus_keep_the_codes_packed_too():
    q = abstract()
    with jaxgemm.options(device="A100"):
        assert_only_launches(1, gemm, X, q)
        assert explain(gemm, X, q)[0].kernel.startswith("sm80_mma_bf16_")


def test_a_type_without_a_kernel_is_refused_where_kernels_are_demanded():
    with jaxgemm.options(batch_invariant=True), pytest.raises(ValueError, match="writes float4"):
        cuda_text(lambda x, q: gemm(x, q, out_dtype="float4_e2m1fn"), X, abstract())


def test_an_export_with_a_symbolic_batch_runs_at_any_size(on_kernels, launched):
    q, w = weights((64, 16))
    platform = "cuda" if q.scale.device.platform == "gpu" else "cpu"
    allowed = [jax.export.DisabledSafetyCheck.custom_call(TARGET)]
    export = jax.export.export(
        jax.jit(lambda x: gemm(x, q)), platforms=[platform], disabled_checks=allowed
    )
    exported = export(spec(jax.export.symbolic_shape("rows, 64")))
    for size in (1, 24):
        x = integers((size, 64), jnp.bfloat16)
        assert_exact(exported.call(x), f64(x) @ w)
    assert len(launched.names) == 2
