"""Products that XLA keeps more exact than the tensor cores would stay so."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_exact
from support.programs import cuda_text, spec

import jaxgemm
from jaxgemm import accelerate, explain, gemm, options

F32, BF16, E4M3 = "float32", "bfloat16", "float8_e4m3fn"
THIN = {
    "matrix-vector": ((100, 1000), (1000,)),
    "large matrix-vector": ((16384, 16384), (16384,)),
    "vector-matrix": ((1, 4096), (4096, 4096)),
    "outer": ((4096, 1), (1, 4096)),
    "3x3": ((3, 3), (3, 3)),
    "batched 3x3": ((100_000, 3, 3), (100_000, 3, 3)),
    "short M": ((63, 4096), (4096, 4096)),
    "short N": ((4096, 4096), (4096, 63)),
    "short K": ((4096, 63), (63, 4096)),
    "small and odd": ((294, 140), (140, 589)),
    "a batch of those": ((4, 571, 126), (4, 126, 379)),
}


def xla_precisions(fn, *args):
    """Of each of XLA's dots, in a program that has none of our kernels."""
    text = cuda_text(fn, *args)
    assert "jaxgemm_gemm" not in text
    return re.findall(r"stablehlo.dot_general.*precision = \[(\w+)", text)


def kernel(m, k, n, dtype, **keywords):
    (entry,) = explain(
        lambda a, b: gemm(a, b, **keywords), spec((m, k), dtype), spec((k, n), dtype)
    )
    return entry.kernel


@pytest.mark.parametrize("product", [gemm, accelerate(jnp.matmul)], ids=["gemm", "accelerate"])
@pytest.mark.parametrize("shapes", THIN.values(), ids=THIN)
def test_thin_f32_products_and_their_gradients_are_exact(for_h100, product, shapes):
    step = jax.value_and_grad(lambda a, b: jnp.sin(product(a, b)).sum(), (0, 1))
    operands = [spec(shape, F32) for shape in shapes]
    assert xla_precisions(step, *operands) == ["HIGHEST"] * 3
    assert all(x.on_purpose and "keeps f32 exact" in x.reason for x in explain(step, *operands))


@pytest.mark.parametrize("dtype", [F32, BF16])
@pytest.mark.by_gain
def test_a_drop_in_that_xla_runs_is_the_plain_dot(for_h100, dtype):
    operands = spec((5, 7, 24), dtype), spec((7, 3, 5), dtype)
    numbers = ((1, 0), (0, 2)), ((), ())  # not in the order of either operand

    def text(dot):
        return cuda_text(lambda a, b: dot(a, b, numbers), *operands)

    assert text(jaxgemm.dot_general) == text(jax.lax.dot_general)


def test_the_dots_that_are_derived_from_a_drop_in_are_exact(for_h100):
    def dot(a, b):
        return jaxgemm.dot_general(a, b, (((1,), (0,)), ((), ())))

    a, b = spec((8, 256), F32), spec((256, 256), F32)
    step = jax.value_and_grad(lambda a, b: jnp.sin(dot(a, b)).sum(), (0, 1))
    assert xla_precisions(step, a, b) == ["DEFAULT", "HIGHEST", "HIGHEST"]
    assert xla_precisions(jax.vmap(dot, (0, None)), spec((2, 8, 256), F32), b) == ["HIGHEST"]


def test_xla_is_handed_no_4_bit_integers_to_multiply(native):
    with options(device="A100"):
        text = cuda_text(gemm, spec((16, 16), F32), spec((16, 16), "int4"))
    assert "jaxgemm_gemm" not in text
    assert re.search(r"optimization_barrier.*xi8>", text)


@pytest.mark.parametrize("sizes", [(296, 140, 588), (8191, 101, 8191), (257, 257, 257)], ids=str)
def test_aligned_or_large_products_are_tf32(for_h100, sizes):
    assert kernel(*sizes, F32).startswith("sm90_wgmma_tf32_")


def test_the_sides_that_count_are_those_after_vmap(for_h100):
    w = spec((64, 64), F32)
    assert explain(gemm, w, spec((64,), F32))[0].kernel == "xla"
    assert explain(jax.vmap(gemm, (None, 0)), w, w)[0].kernel.startswith("sm90_wgmma_tf32_")


def test_the_sides_that_count_are_those_of_a_shard(for_h100):
    mesh = jax.make_mesh((8,), ("rows",), devices=jax.devices("cpu"))
    rows = jax.ShapeDtypeStruct((256, 256), F32, sharding=jax.NamedSharding(mesh, jax.P("rows")))
    with jax.set_mesh(mesh):
        assert xla_precisions(gemm, rows, spec((256, 256), F32)) == ["HIGHEST"]


def test_a_batch_of_vectors_stays_exact_when_its_broadcast_is_folded(for_h100):
    def fn(x, w):
        return jnp.einsum("bk,bkn->bn", x, jnp.broadcast_to(w, (len(x), *w.shape)))

    w = spec((256, 256), F32)
    assert re.match("sm(75_simt|90_wgmma)_f32_", explain(accelerate(fn), w, w)[0].kernel)


def test_thin_products_stay_exact_side_by_side_and_in_a_loop(for_h100):
    def model(x, ws, vs):
        return jax.lax.scan(lambda x, w: ((x @ w[0]) * (x @ w[1]), None), x, (ws, vs))[0]

    stack = spec((3, 256, 256), F32)
    assert xla_precisions(accelerate(model), spec((4, 256), F32), stack, stack) == ["HIGHEST"] * 2


def test_a_symbolic_side_is_left_to_xla_which_learns_it(for_h100):
    (m,) = jax.export.symbolic_shape("m")
    assert xla_precisions(gemm, spec((m, 256), F32), spec((256, 256), F32)) == ["DEFAULT"]
    batch = spec((m, 256, 256), F32)
    assert "jaxgemm_gemm" in cuda_text(gemm, batch, batch)


def test_a_thin_product_that_is_kept_on_the_kernels_is_exact_too(on_kernels, launched):
    a, b = np.float32(1 + 2**-20) * np.eye(8, 256, dtype=F32), np.ones((256, 256), F32)
    with options(kernel="*"):
        assert_exact(gemm(a, b), 1 + 2**-20)
    assert launched.names_match("sm75_simt_f32_*")


def test_a_thin_ragged_product_is_exact(for_h100):
    operands = spec((512, 256), F32), spec((4, 256, 8), F32), spec((4,), "int32")
    assert explain(jaxgemm.ragged_dot, *operands)[0].kernel.startswith("sm75_simt_f32_")


def test_lower_precision_can_be_asked_for(for_h100):
    assert kernel(8, 256, 256, F32, precision="TF32_TF32_F32").startswith("sm90_wgmma_tf32_")
    for asked in ({"kernel": "*_tf32_*"}, {"batch_invariant": True}):
        with options(**asked):
            assert kernel(8, 256, 256, F32).startswith("sm90_wgmma_tf32_")


@pytest.mark.parametrize(
    ("m", "k", "n", "is_left"),
    [
        (1, 8192, 8192, True),
        (512, 8192, 512, True),
        (4096, 8192, 4096, False),
        (2048, 512, 1024, False),
        (8, 128, 512, False),
        (16, 768, 50257, False),
    ],
)
def test_an_f32_result_of_bf16_goes_where_k_is_summed_in_shorter_runs(for_h100, m, k, n, is_left):
    assert (kernel(m, k, n, BF16, out_dtype=F32) == "xla") == is_left
    assert kernel(m, k, n, BF16) != "xla"


def test_an_f32_sum_that_is_rounded_afterwards_stays_on_the_kernels(for_h100):
    x, w = spec((8, 8192)), spec((8192, 8192))
    fn = accelerate(lambda x, w: jnp.dot(x, w, preferred_element_type=F32).astype(BF16))
    assert explain(fn, x, w)[0].kernel != "xla"
    assert kernel(8, 8192, 8192, BF16, out_dtype=E4M3) != "xla"


def test_a_small_f32_result_of_fp8_is_left_to_xla(for_h100):
    assert kernel(4, 512, 1024, E4M3, out_dtype=F32) == "xla"
    assert kernel(4, 512, 1024, E4M3).startswith("sm90_wgmma_fp8_")
    assert kernel(4096, 512, 1024, E4M3, out_dtype=F32).startswith("sm90_wgmma_fp8_")


def test_strict_passes_a_solver_whose_f32_vectors_xla_would_keep_anyway(for_h100):
    def solve(a, b):
        return jax.scipy.sparse.linalg.cg(a.__matmul__, b)[0]

    solver = accelerate(solve, strict=True)
    assert jax.eval_shape(solver, spec((8192, 8192), F32), spec((8192, 16), F32)).shape == (
        8192,
        16,
    )
    for columns, on_kernels in ((16, False), (64, True)):
        entries = explain(solver, spec((8192, 8192), F32), spec((8192, columns), F32))
        large = [x.kernel != "xla" for x in entries if "[8192,8192]" in x.product]
        assert set(large) == {on_kernels}
