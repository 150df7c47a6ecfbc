"""What a GPU would be given for a ragged product, what `explain` says of it, and the options."""

import functools
import re

import jax
import pytest
from support.programs import cuda_ops, cuda_text, spec
from support.ragged_calls import ragged_vjp

import jaxgemm

pytestmark = pytest.mark.usefixtures("for_h100")
COPIES = {"transpose", "broadcast_in_dim", "convert", "gather", "dot_general", "while"}


def types(groups=8, rows=1024, k=256, n=512, dtype="bfloat16", batch=()):
    """The arguments of `ragged_vjp`."""
    shapes = [(rows, k), (groups, k, n), (groups,), (rows, n)]
    dtypes = [dtype, dtype, "int32", dtype]
    return [spec((*batch, *shape), each) for shape, each in zip(shapes, dtypes, strict=True)]


def test_value_and_gradient_are_three_calls_and_no_copy():
    text, ops = cuda_text(ragged_vjp, *types()), cuda_ops(ragged_vjp, *types())
    assert sorted(re.findall(r'ragged = "(\w+)"', text)) == ["depth", "rows", "rows"]
    assert ops["jaxgemm_grouped"] == 3
    assert not COPIES & set(ops)


def test_weights_stored_as_n_by_k_and_their_gradient_are_not_transposed():
    numbers = jax.lax.RaggedDotDimensionNumbers((((1,), (2,)), ((), ())), (0,), (0,))

    def gradients(lhs, rhs, sizes, cotangent):
        _, back = jax.vjp(lambda *xs: jaxgemm.ragged_dot_general(*xs, sizes, numbers), lhs, rhs)
        return back(cotangent)

    assert not COPIES & set(cuda_ops(gradients, *types(k=256, n=256)))


def test_a_batch_is_one_call():
    ops = cuda_ops(jax.vmap(ragged_vjp), *types(batch=(3,)))
    assert ops["jaxgemm_grouped"] == 3
    assert not COPIES & set(ops)


def test_a_batch_that_shares_the_weights_has_no_copy_of_them_or_of_their_gradient():
    def total(rhs, lhs, sizes):
        return jax.vmap(jaxgemm.ragged_dot, (0, None, 0))(lhs, rhs, sizes).sum()

    (lhs, _, sizes, _), rhs = types(batch=(3,)), types()[1]
    text = cuda_text(jax.value_and_grad(total, (0, 1)), rhs, lhs, sizes)
    assert set(re.findall(r"tensor<([\dx]*)x256x512x", text)) == {"8"}
    explanation = jaxgemm.explain(jax.grad(total), rhs, lhs, sizes, device="H100")
    assert "XLA sorts the rows of the whole batch by group" in explanation[-1].reason


def test_the_workspace_does_not_grow_with_the_weights():
    def workspaces(size):
        explanation = jaxgemm.explain(ragged_vjp, *types(k=size, n=size), device="H100")
        return sorted(entry.workspace_bytes for entry in explanation)

    assert all(0 < x < 2**14 for x in (*workspaces(512), *workspaces(8192)))
    *rows, depth = workspaces(8193)
    assert max(rows) < 2**14
    assert depth < 1.05 * 2 * types(k=8193)[0].size * 2  # padded copies of its two operands


@pytest.mark.parametrize(
    ("device", "dtype", "family"),
    [
        ("H100", "bfloat16", "sm90_wgmma_bf16"),
        ("H100", "float32", "(sm90_wgmma|sm80_mma)_tf32"),
        ("A100", "bfloat16", "sm80_mma_bf16"),
        ("T4", "float16", "sm75_mma_f16"),
    ],
)
def test_every_gpu_runs_them_on_its_kernels(device, dtype, family):
    explanation = jaxgemm.explain(ragged_vjp, *types(dtype=dtype), device=device)
    assert len(explanation) == 3
    for entry in explanation:
        assert re.fullmatch(f"{family}_.*_grouped_.*", entry.kernel)
        assert entry.reason and entry.rejected and entry.kernel not in entry.rejected


def test_f32_follows_the_precision():
    with jax.default_matmul_precision("highest"):
        explanation = jaxgemm.explain(ragged_vjp, *types(dtype="float32"), device="H100")
    assert ["_simt_" in entry.kernel for entry in explanation] == [True] * 3


def test_a_type_with_no_kernel_is_explained_or_refused():
    arguments = types(dtype="complex64")[:3]
    (entry,) = jaxgemm.explain(jaxgemm.ragged_dot, *arguments, device="H100")
    assert entry.kernel == "xla"
    assert "no kernel multiplies complex64 by complex64" in entry.reason
    with jaxgemm.options(batch_invariant=True), pytest.raises(ValueError, match="needs one of"):
        cuda_text(jaxgemm.ragged_dot, *arguments)


def test_options_reach_the_backward_pass():
    def gradients(lhs, rhs, sizes, cotangent):
        with jaxgemm.options(kernel="sm80_*", batch_invariant=True):
            result, backward = jax.vjp(lambda *xs: jaxgemm.ragged_dot(*xs, sizes), lhs, rhs)
        return result, backward(cotangent)

    text = cuda_text(gradients, *types())
    assert text.count('kernel = "sm80_*"') == text.count("batch_invariant = true") == 3


@pytest.mark.parametrize(("dtype", "name"), [("float32", "tf32"), ("int8", "int8")])
def test_hopper_has_its_own_kernels_for_rows_of(dtype, name):
    product = functools.partial(jaxgemm.ragged_dot, preferred_element_type="float32")
    (entry,) = jaxgemm.explain(product, *types(dtype=dtype)[:3], device="H100")
    assert re.fullmatch(f"sm90_wgmma_{name}_.*_grouped_.*", entry.kernel)


def test_a_forced_kernel_that_cannot_run_gives_its_reason():
    with (
        jaxgemm.options(kernel="sm90_*_bf16_*"),
        pytest.raises(ValueError, match="sm90_wgmma_bf16"),
    ):
        cuda_text(jaxgemm.ragged_dot, *types(dtype="float32")[:3])


def test_split_k_is_refused():
    with jaxgemm.options(split_k=2), pytest.raises(ValueError, match="do not split K"):
        cuda_text(jaxgemm.ragged_dot, *types()[:3])


def test_too_many_rows_are_refused(native):
    rows = native.MOST_RAGGED_ROWS // 2 + 1
    with pytest.raises(ValueError, match=f"at most {native.MOST_RAGGED_ROWS}"):
        cuda_text(jax.vmap(jaxgemm.ragged_dot), *types(rows=rows, batch=(2,))[:3])
