"""What a GPU is asked to run. Lowering for CUDA takes no GPU."""

import re

import jax
import jax.numpy as jnp
import pytest
from hypothesis import assume, given, settings
from jax import lax
from support import assert_exact, f64, integers
from support.problems import dot_generals
from support.programs import cuda_ops, cuda_text, spec

import jaxgemm
from jaxgemm import gemm

pytestmark = pytest.mark.usefixtures("for_h100")

TARGET = "jaxgemm_gemm"
SQUARE = spec((256, 256))


def pullback(fn):
    return lambda cotangent, *args: jax.vjp(fn, *args)[1](cotangent)


def assert_only_launches(count, fn, *args):
    ops = cuda_ops(fn, *args)
    ops.pop("reshape", None)  # of axes of size 1, which moves nothing
    assert ops == {TARGET: count}


@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize("batches", [((), ()), ((4,), ()), ((), (4,)), ((3, 4), (3, 4))], ids=str)
def test_forward_and_backward_copy_nothing(transpose_a, transpose_b, batches):
    def fn(a, b):
        return gemm(a, b, alpha=0.5, transpose_a=transpose_a, transpose_b=transpose_b)

    operands = [spec((*batch, 256, 256)) for batch in batches]
    assert_only_launches(1, fn, *operands)
    assert_only_launches(2, pullback(fn), jax.eval_shape(fn, *operands), *operands)


def test_stretched_axes_are_not_broadcast():
    operands = spec((3, 1, 256, 256)), spec((4, 256, 256)), spec((4, 1, 256), "float32")
    assert_only_launches(1, gemm, *operands)


def test_traced_scalars_go_into_the_call():
    def fn(a, b, c, alpha, beta):
        return gemm(a, b, c, alpha=alpha, beta=beta, out_dtype="float16")

    assert_only_launches(1, fn, SQUARE, SQUARE, SQUARE, spec((), "float32"), spec((), "float32"))


def test_a_constant_zero_beta_leaves_c_out_of_the_call():
    assert "has_c = true" in cuda_text(gemm, SQUARE, SQUARE, SQUARE)
    assert "has_c" not in cuda_text(lambda *x: gemm(*x, beta=0), SQUARE, SQUARE, SQUARE)


@pytest.mark.parametrize(
    "in_axes", [(0, None), (None, 0), (0, 0), (1, None), (None, 1), (1, 1), (2, None)], ids=str
)
def test_vmap_copies_nothing(in_axes):
    operands = [SQUARE if axis is None else spec((256, 256, 256)) for axis in in_axes]
    mapped = jax.vmap(gemm, in_axes)
    assert_only_launches(1, mapped, *operands)


@pytest.mark.parametrize("in_axes", [(0, None), (None, 0), (1, None), (None, 1)], ids=str)
def test_a_mapped_vector_and_its_gradients_copy_nothing(in_axes):
    mapped = jax.vmap(gemm, in_axes)
    assert_only_launches(1, mapped, SQUARE, SQUARE)
    assert_only_launches(2, pullback(mapped), SQUARE, SQUARE, SQUARE)


def test_attention_heads_are_read_in_place():
    def scores(q, k):
        return jaxgemm.dot_general(q, k, (((3,), (3,)), ((0, 2), (0, 2))))

    heads = spec((2, 512, 8, 64))
    assert_only_launches(1, scores, heads, heads)
    assert_only_launches(2, pullback(scores), spec((2, 8, 512, 512)), heads, heads)


@pytest.mark.parametrize(
    ("fn", "shapes", "transposed"),
    [
        (jax.vmap(gemm, (2, 0)), [(256, 128, 8), (8, 128, 64)], ["256x128x8"]),
        (jax.vmap(gemm, (0, 2)), [(8, 256, 128), (128, 64, 8)], ["128x64x8"]),
        (jax.vmap(gemm, (2, 2)), [(256, 128, 8), (128, 64, 8)], ["256x128x8", "128x64x8"]),
    ],
)
def test_only_an_operand_whose_minor_axis_is_a_batch_is_transposed(fn, shapes, transposed):
    text = cuda_text(fn, *map(spec, shapes))
    assert re.findall(r"stablehlo.transpose .*: \(tensor<([\dx]+)xbf16", text) == transposed


def test_nothing_is_transposed_for_the_reference_kernel(native):
    mapped = jax.vmap(gemm, (2, 2))
    with jaxgemm.options(kernel=native.REFERENCE_KERNEL):
        assert_only_launches(1, mapped, spec((256, 128, 8)), spec((128, 64, 8)))


@settings(max_examples=60)
@given(problem=dot_generals())
def test_every_aligned_contraction_reaches_the_tensor_cores(problem):
    *shapes, numbers = problem
    a, b = (spec((8,) * len(shape)) for shape in shapes)
    (contracted, _), (batch, _) = numbers
    assume(contracted and min(a.ndim, b.ndim) > len(contracted) + len(batch))  # has M, N and K

    def fn(a, b):
        return jaxgemm.dot_general(a, b, numbers)

    with jaxgemm.options(kernel="sm90_wgmma_*"):
        assert cuda_ops(fn, a, b)[TARGET] == 1
        assert cuda_ops(pullback(fn), jax.eval_shape(fn, a, b), a, b)[TARGET] == 2


@pytest.mark.parametrize(
    ("dtypes", "precision", "ours"),
    [
        (("float16", "float16"), None, True),
        (("float16", "float16"), "highest", True),
        (("float16", "float16"), "F16_F16_F32", True),
        (("bfloat16", "bfloat16"), lax.DotAlgorithm(jnp.bfloat16, jnp.bfloat16, jnp.float32), True),
        (("float16", "float16"), "F16_F16_F16", True),
        (("float16", "float16"), "BF16_BF16_F32", False),
        (("float16", "bfloat16"), None, True),
        (("float32", "float32"), None, True),
        (("int8", "int8"), None, True),
        (("int8", "uint8"), None, True),
        (("int8", "int4"), None, False),
    ],
)
def test_which_types_and_precisions_are_left_to_xla(dtypes, precision, ours):
    ops = cuda_ops(
        lambda a, b: gemm(a, b, precision=precision), *(spec((64, 64), x) for x in dtypes)
    )
    assert (ops[TARGET], ops["dot_general"]) == ((1, 0) if ours else (0, 1))


def test_the_default_matmul_precision_reaches_a_backward_pass_on_xla():
    halves = spec((64, 64), "float16")
    with jax.default_matmul_precision("BF16_BF16_BF16"):
        text = cuda_text(pullback(gemm), halves, halves, halves)
    assert text.count("accumulation_type = bf16") == 2


def test_the_cpu_gets_only_the_ops_of_xla():
    text = jax.jit(gemm).trace(SQUARE, SQUARE).lower(lowering_platforms=("cpu",)).as_text()
    assert "stablehlo.dot_general" in text
    assert "custom_call" not in text


def export(fn, *args, platforms):
    allowed = [jax.export.DisabledSafetyCheck.custom_call(TARGET)]
    return jax.export.export(jax.jit(fn), platforms=platforms, disabled_checks=allowed)(*args)


def test_one_export_holds_the_lowering_of_each_platform():
    module = export(gemm, SQUARE, SQUARE, platforms=("cpu", "cuda")).mlir_module()
    assert module.count(f"custom_call @{TARGET}") == module.count("stablehlo.dot_general") == 1


def test_an_export_with_a_symbolic_size_runs_at_any_size(on_kernels, launched):
    b = integers((16, 8), "bfloat16")
    platform = "cuda" if b.device.platform == "gpu" else "cpu"
    rows = spec(jax.export.symbolic_shape("rows, 16"))
    exported = export(lambda a, b: gemm(a, b, b[0], beta=2), rows, b, platforms=[platform])
    for size in (1, 24):
        a = integers((size, 16), "bfloat16")
        assert_exact(exported.call(a, b), f64(a) @ f64(b) + 2 * f64(b)[0])
    assert len(launched.names) == 2
