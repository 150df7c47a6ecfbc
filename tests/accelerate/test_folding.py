"""What is folded into a product, what is not, and that the function keeps its meaning."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import assert_all_exact, assert_exact
from support.accelerated import (
    array,
    assert_same_value,
    assert_same_value_and_gradient,
    fused,
    gradient_of,
    primitives,
    products,
    run,
    run_folded,
)
from support.programs import cuda_text, spec
from support.special_values import ONES, full, matmul_to_f32

import jaxgemm
from jaxgemm import accelerate, explain

X, W = array(2, 6, 32), array(32, 32)
BIAS, RESIDUAL = array(32), array(2, 6, 32, seed=1)
F32 = jnp.float32


def cases(**functions):
    return [pytest.param(*case, id=name) for name, case in functions.items()]


@pytest.mark.parametrize(
    ("fn", "expected"),
    cases(
        bias=(lambda x, w, b, r: b + x @ w, ["bias"]),
        reshaped_bias=(lambda x, w, b, r: x @ w + b.reshape(1, 1, -1), ["bias"]),
        subtracted_bias=(lambda x, w, b, r: x @ w - b, ["bias"]),
        scale=(lambda x, w, b, r: -(x @ w) / jnp.sqrt(32.0) * 3, ["alpha"]),
        everything=(lambda x, w, b, r: jax.nn.silu(0.5 * (x @ w) + b + r), ["alpha c bias silu"]),
        difference=(lambda x, w, b, r: r - x @ w, ["alpha c"]),
        subtracted_residual=(lambda x, w, b, r: x @ w - r, ["c"]),
        two_products=(lambda x, w, b, r: x @ w + r @ w.T, ["", "c"]),
        scale_after_bias=(lambda x, w, b, r: (x @ w + b) * 0.25, ["bias"]),
        reciprocal=(lambda x, w, b, r: 2 / (jnp.abs(x) @ jnp.abs(w)), [""]),
        vector_scale=(lambda x, w, b, r: (x @ w) * b, ["scale"]),
        second_user=(lambda x, w, b, r: (lambda y: (y + b, y))(x @ w), [""]),
        added_to_itself=(lambda x, w, b, r: (lambda y: y + y)(x @ w), [""]),
        mask=(lambda x, w, b, r: x @ x.mT + r[0, :, :6], [""]),
        flattened=(
            lambda x, w, b, r: jax.nn.gelu((x.reshape(12, 32) @ w).reshape(2, 6, 32) + b + r),
            ["c bias gelu"],
        ),
        heads=(lambda x, w, b, r: (x @ w).reshape(2, 6, 4, 8) + b.reshape(4, 8), ["bias"]),
        part_of_a_label=(lambda x, w, b, r: (x @ w).reshape(2, 6, 4, 8) + b[:8], [""]),
        vmapped_matvec=(
            lambda x, w, b, r: jax.vmap(lambda row: jax.nn.relu(w @ row + b))(x[0]),
            ["bias relu"],
        ),
        later_operand=(lambda x, w, b, r: x @ w + jnp.sin(r), ["c"]),
        much_later_operand=(lambda x, w, b, r: x @ w + jnp.sin(r @ w), ["", ""]),
        own_product=(lambda x, w, b, r: jax.nn.silu(jaxgemm.gemm(x, w) + b), ["bias silu"]),
        own_epilogue=(lambda x, w, b, r: jaxgemm.gemm(x, w.T, r, beta=2) + b, ["c"]),
    ),
)
def test_epilogues(fn, expected):
    assert fused(fn, X, W, BIAS, RESIDUAL) == expected
    assert_same_value_and_gradient(fn, X, W, BIAS, RESIDUAL)


def test_a_scale_after_the_bias_scales_the_bias_too(path):
    ones = jnp.ones((64, 64), "bfloat16")
    assert_exact(accelerate(lambda a, bias: (a @ a + bias) * 0.25)(ones, 8 * ones[0]), 18)


def test_a_traced_scale_costs_no_product_even_if_it_is_learned():
    def fn(x, w, scale):
        return jax.nn.silu(x @ w * scale * 2 + BIAS)

    args = X, W, array(dtype="bfloat16")
    assert fused(fn, *args) == ["alpha bias silu"]
    assert len(products(gradient_of(accelerate(fn), args), *args)) == 3
    frozen = products(jax.grad(lambda x: accelerate(fn)(x, *args[1:]).sum()), X)
    assert [entry.fused for entry in frozen] == [("alpha", "bias", "silu", "saved"), ("alpha",)]
    assert_same_value_and_gradient(fn, *args)


@pytest.mark.parametrize(
    ("fn", "args"),
    cases(
        operands=(lambda x, w: x.transpose(1, 0, 2) @ w.T, (X, W)),
        result=(lambda x, w: jnp.einsum("btk,kn->tbn", x, w), (X, W)),
        between=(lambda x, w: (x @ w).mT.mT @ w, (X, W)),
        squeezed=(lambda x, w: x @ w[None].mT[0].reshape(1, 32, 32), (X, W)),
        broadcast=(lambda x, w: x @ jnp.broadcast_to(w.T, (2, 32, 32)), (X, W)),
        repeated=(
            lambda q, k: jnp.einsum("bthd,bshd->bths", q, jnp.repeat(k, 3, axis=2)),
            (array(2, 5, 6, 8), array(2, 7, 2, 8)),
        ),
        repeated_then_transposed=(
            lambda q, k: q @ jnp.repeat(k, 3, axis=1).mT,
            (array(2, 6, 5, 8), array(2, 2, 7, 8)),
        ),
    ),
)
def test_transposes_and_broadcasts_move_no_data(fn, args):
    jaxpr = jax.make_jaxpr(accelerate(fn))(*args)
    others = [eqn for eqn in jaxpr.eqns if not eqn.primitive.name.startswith("jaxgemm")]
    assert {eqn.primitive.name for eqn in others} <= {"reshape"}
    assert_same_value_and_gradient(fn, *args)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, w: jnp.broadcast_to(x[:1], x.shape) @ jnp.broadcast_to(w, (2, 32, 32)),
        lambda x, w: x @ jnp.broadcast_to(w[:1], w.shape),
        lambda x, w: x @ jnp.broadcast_to(w[:, :1], w.shape),
        lambda x, w: x @ jnp.repeat(w[:16], 2, axis=0),
        lambda x, w: x[:0] @ w + BIAS,
        lambda x, w: jax.nn.relu(x[..., :0] @ w[:0] + BIAS),
        lambda x, w: x[0, 0] @ w[0] * 2 + x[0, 0, 0],
    ],
)
def test_broadcasts_that_are_needed_and_small_shapes(fn):
    assert_same_value_and_gradient(fn, X, W)


@pytest.mark.parametrize(
    ("fn", "dtype", "expected"),
    [
        (lambda x, w: x.astype(F32) @ w.astype(F32), "bfloat16", "bf16 bf16 f32"),
        (lambda x, w: x @ w.astype(x.dtype).T, "int8", "bf16 i8 bf16"),
        (lambda x, w: x @ w.astype(x.dtype).reshape(4, 32, 8)[0], "int8", "bf16 bf16 bf16"),
        (lambda x, w: x.astype(F32) @ w.astype(F32), "float8_e4m3fn", "bf16 f8_e4m3fn f32"),
        (lambda x, w: x @ w.astype(x.dtype), "int16", "bf16 bf16 bf16"),
        (lambda x, w: x @ w.astype(x.dtype), "float32", "bf16 bf16 bf16"),
        (lambda x, w: x.astype(F32) @ w.astype(F32), "float16", "bf16 f16 f32"),
        (lambda x, w: x @ w.astype("float8_e5m2").astype(x.dtype), "float32", "bf16 f8_e5m2 bf16"),
        (lambda x, w: (x @ w).astype(F32), "bfloat16", "bf16 bf16 f32"),
        (lambda x, w: (x @ w).astype(F32).sum(), "bfloat16", "bf16 bf16 bf16"),
        (lambda x, w: (x @ w).astype("float8_e4m3fn").astype(F32), "bfloat16", "bf16 bf16 bf16"),
        (lambda x, w: (x @ w).astype("int8").astype(F32), "bfloat16", "bf16 bf16 bf16"),
        (
            lambda x, w: jnp.dot(x, w, preferred_element_type=F32).astype(x.dtype).astype(F32),
            "bfloat16",
            "bf16 bf16 bf16",
        ),
    ],
)
def test_casts(fn, dtype, expected):
    w = (W * 8).astype(dtype)
    (entry,) = products(accelerate(fn), X, w)
    types = [part.split("[")[0] for part in entry.product.split() if "[" in part]
    assert " ".join(types) == expected
    assert_same_value(fn, X, w)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, w: (x @ w).astype(F32),
        lambda x, w: jnp.dot(x, w, preferred_element_type=F32),
        lambda x, w: x.astype(F32) @ w.astype(F32),
        lambda x, w: lax.map(lambda x: jnp.dot(x, w, preferred_element_type=F32), x),
    ],
)
def test_an_f32_cotangent_stays_on_the_kernels(fn):
    for gradient in (gradient_of(accelerate(fn), (X, W)), accelerate(gradient_of(fn, (X, W)))):
        kernels = [entry.kernel for entry in explain(gradient, X, W, device="H100")]
        assert len(kernels) >= 2 and "xla" not in kernels
    assert_same_value_and_gradient(fn, X, W)


def test_a_cast_of_an_f16_product_leaves_its_backward_products_in_f16():
    x, w = X.astype("float16"), W.astype("float16")
    gradient = gradient_of(accelerate(lambda x, w: (x @ w).astype(F32)), (x, w))
    assert "xla" not in [entry.kernel for entry in explain(gradient, x, w, device="H100")]


def test_a_forward_f32_operand_is_never_rounded():
    def fn(x, w):
        return jnp.dot(x, w).astype("bfloat16")

    def recomputed(x, w):
        return jax.grad(lambda x: jnp.sin(jax.checkpoint(lambda x: jnp.sin(fn(x, w)))(x)).sum())(x)

    for each, forward in ((fn, 1), (recomputed, 2)):
        shapes = [entry.product for entry in products(accelerate(each), X.astype(F32), W)]
        assert [shape[:3] for shape in shapes[:forward]] == ["f32"] * forward


@pytest.mark.parametrize(
    ("dtypes", "precision"),
    [
        (["float32", "float32"], None),
        (["float32", "bfloat16"], "highest"),
        (["int8", "int8"], None),
        (["complex64", "complex64"], None),
        (["bool", "bool"], None),
        (["float16", "float16"], "F16_F16_F16"),
    ],
)
def test_a_product_that_no_kernel_takes_keeps_its_bits(dtypes, precision):
    def fn(x, w):
        y = jnp.matmul(x, w.T, precision=precision)
        return y + y[0, 0]

    args = [(each * 20).astype(dtype) for each, dtype in zip((X, W), dtypes, strict=True)]
    assert fused(fn, *args) == [""]
    got, expected = run(accelerate(fn), *args), run(fn, *args)
    assert got.dtype == expected.dtype
    np.testing.assert_array_equal(got, expected)


def test_precision_is_kept():
    jaxpr = jax.make_jaxpr(accelerate(lambda x, w: jnp.matmul(x, w, precision="highest")))(X, W)
    assert jaxpr.eqns[0].params["product"].precision == (lax.Precision.HIGHEST,) * 2


def test_nothing_is_folded_where_xla_keeps_the_products():
    with jaxgemm.options(device="A100"):
        assert primitives(lambda x, w: x @ w.T * 2, X, W) == ["transpose", "jaxgemm_product", "mul"]


def test_a_demand_for_kernels_is_refused_on_the_gpu_alone():
    fn, x = accelerate(lambda x: x @ x.mT), (8 * X).astype("int32")
    with jaxgemm.options(batch_invariant=True):
        assert_exact(fn(x), x @ x.mT)
        with pytest.raises(ValueError, match=r"batch_invariant=True.*int32 by int32"):
            cuda_text(fn, x)


def test_symbolic_shapes():
    (batch,) = jax.export.symbolic_shape("batch")
    x = jax.ShapeDtypeStruct((batch, 6, 32), "bfloat16")

    def fn(x):
        return jax.nn.silu(x @ W.T + BIAS).reshape(-1, 32) @ W

    assert fused(fn, x) == ["bias silu", ""]


@pytest.mark.usefixtures("path")
@pytest.mark.parametrize("beta", [0, np.array(0, "float32")], ids=["constant", "traced"])
def test_a_written_zero_times_nan_stays_nan(beta):
    """Only `gemm` promises not to read `c`. An accelerated function keeps its own meaning."""
    fn = accelerate(lambda a, c, beta: matmul_to_f32(a, a) + beta * c)
    assert_exact(fn(ONES, full((64, 64), np.nan, "float32"), beta), np.nan)


@pytest.mark.usefixtures("path")
def test_scale_and_bias_keep_their_order():
    arguments = ONES, full((64, 64), 3), full((64,), 8)
    scaled_first = run_folded("alpha c bias", lambda a, c, b: 0.5 * (a @ a) + 2 * c + b, *arguments)
    scaled_last = run_folded("bias", lambda a, _, b: (a @ a + b) * 0.25, *arguments)
    assert_all_exact((scaled_first, scaled_last), (46, 18))


@pytest.mark.usefixtures("path")
def test_vmap_over_each_subset_of_operands():
    def layer(a, b, alpha, bias):
        return alpha * matmul_to_f32(a, b) + bias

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


@pytest.mark.usefixtures("path")
def test_the_batch_size_does_not_change_how_a_row_is_summed():
    def splits():
        problems = ((spec((m, 4096)), spec((4096, 256))) for m in (1, 7, 128, 1000))
        return {explain(accelerate(matmul_to_f32), *x, device="H100")[0].split_k for x in problems}

    with jaxgemm.options(kernel="*"):
        assert len(splits()) > 1
    with jaxgemm.options(batch_invariant=True):
        assert len(splits()) == 1
