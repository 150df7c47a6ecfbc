"""What runs a product on each card, and that the portable kernels take every layout in place."""

import itertools
import re

import jax
import pytest
from support import assert_exact, f64, integers
from support.programs import cuda_ops, spec

import jaxgemm
from jaxgemm import gemm, options

pytestmark = pytest.mark.usefixtures("native")

TARGET = "jaxgemm_gemm"
OTHERS = ["T4", "A100", "L4", "B200"]


def int4(weights, block=(128, 1)):
    return jax.eval_shape(lambda w: jaxgemm.quantize(w, "int4", block=block), weights)


def kernel_of(fn, *args):
    """Its name in `explain`, which the lowered program must bear out."""
    (entry,) = jaxgemm.explain(fn, *args)
    ops = cuda_ops(fn, *args)
    assert (ops[TARGET], ops["dot_general"]) == ((0, 1) if entry.kernel == "xla" else (1, 0))
    return entry.kernel


def best_family(device):
    return "sm75_mma_" if device == "T4" else "sm80_mma_"


@pytest.mark.parametrize("device", OTHERS)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int8"])
def test_dense_products_stay_with_xla_unless_the_options_need_a_kernel(device, dtype):
    x = spec((512, 512), dtype)
    without_tensor_cores = device == "T4" and dtype in ("bfloat16", "float32")
    family = "sm75_simt_.*f.*x" if without_tensor_cores else best_family(device)
    with options(device=device):
        assert kernel_of(gemm, x, x) == "xla"
        assert f"the {device} is not a Hopper GPU" in jaxgemm.explain(gemm, x, x)[0].reason
        for setting in ({"kernel": "*"}, {"batch_invariant": True}, {"split_k": 2}):
            with options(**setting):
                assert re.match(family, kernel_of(gemm, x, x))


@pytest.mark.parametrize("device", OTHERS)
def test_mixed_input_runs_on_the_portable_kernels(device):
    x, w = spec((16, 1024), "float16"), spec((1024, 1024), "float16")
    with options(device=device):
        for operands in [(x, int4(w)), (x, spec(w.shape, "int8")), (spec(x.shape, "int8"), w)]:
            assert kernel_of(gemm, *operands).startswith(best_family(device))
        with options(batch_invariant=True):
            assert "_narrow_" in kernel_of(gemm, x, int4(w))


@pytest.mark.parametrize(
    ("device", "weights"),
    [
        ("T4", lambda w: spec(w.shape, "int8")),
        ("T4", int4),
        ("T4", lambda w: int4(w, (None, 1))),
        ("A100", lambda w: int4(w, (8, 1))),
    ],
)
def test_mixed_input_without_a_kernel_is_dequantized(device, weights):
    x, w = spec((16, 1024)), weights(spec((1024, 1024)))
    with options(device=device):
        assert kernel_of(gemm, x, w) == "xla"
        explanation = jaxgemm.explain(gemm, x, w)
        assert len(explanation.dequantizations) == isinstance(w, jaxgemm.QuantizedArray)
        with options(batch_invariant=True):
            family = "sm75_simt_bf16_" if device == "T4" else "sm80_mma_bf16_"
            assert kernel_of(gemm, x, w).startswith(family)
            assert "XLA dequantizes b" in jaxgemm.explain(gemm, x, w)[0].reason


@pytest.mark.parametrize(("device", "launches"), [("T4", 0), ("L4", 1)])
def test_a_program_lowered_for_one_card_is_right_on_another(on_kernels, launched, device, launches):
    x, w = integers((4, 2048), "bfloat16"), integers((2048, 24), "int8")
    with options(device=device):
        assert_exact(gemm(x, w), f64(x) @ f64(w))
    assert len(launched.names) == launches


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_only_a_small_product_falls_to_the_reference_kernel(for_h100, native, dtype):
    def unevenly_broadcast(size):
        a, b = spec((2, 1, 2, 1, 2, 1, size, size), dtype), spec((2, 1, 2, 1, 2, size, size), dtype)
        return a, b, spec((2, 2, 1, 1, 2, 2, 1, size), dtype)

    assert kernel_of(gemm, *unevenly_broadcast(8)) == native.REFERENCE_KERNEL
    assert kernel_of(gemm, *unevenly_broadcast(256)) == "xla"
    (entry,) = jaxgemm.explain(gemm, *unevenly_broadcast(256))
    assert "too large for the reference kernel" in entry.reason


@pytest.mark.parametrize(
    ("glob", "dtype"),
    [
        ("sm80_mma_tf32_*", "float32"),
        ("sm75_mma_*", "int8"),
        ("sm75_wmma_*", "float16"),
        ("sm75_simt_bf16_*", "bfloat16"),
        ("sm75_dp4a_*", "int8"),
    ],
)
def test_all_eight_layouts_are_one_launch_and_nothing_else(for_h100, glob, dtype):
    for a_by_columns, b_by_columns, d_by_columns in itertools.product([False, True], repeat=3):
        a = spec((96, 64) if a_by_columns else (64, 96), dtype)
        b = spec((128, 96) if b_by_columns else (96, 128), dtype)
        flags = {"transpose_a": a_by_columns, "transpose_b": b_by_columns}
        if d_by_columns:
            a, b, flags = b, a, {"transpose_a": not b_by_columns, "transpose_b": not a_by_columns}

        def fn(a, b, flags=flags):
            return gemm(a, b, **flags)

        assert jax.eval_shape(fn, a, b).shape == ((128, 64) if d_by_columns else (64, 128))
        with options(kernel=glob):
            assert cuda_ops(fn, a, b) == {TARGET: 1}


def test_an_explanation_prints_none_of_the_rejected_kernels():
    explanation = jaxgemm.explain(gemm, spec((64, 64)), spec((64, 64)), device="H100")
    assert len(explanation[0].rejected) > 500
    assert max(len(repr(explanation)), len(repr(explanation[0]))) < 1000
