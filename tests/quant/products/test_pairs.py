"""Two 8-bit operands, of which one or both are quantized."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.sharding import NamedSharding
from support import assert_all_exact, assert_exact, f64, integers
from support.exact_weights import small_codes, weights
from support.meshes import MESH_TYPES, cpu_mesh, typed
from support.programs import communication, cuda_ops

import jaxgemm
from jaxgemm import QuantizedArray, dot_general, explain, gemm

E4M3, E5M2, F32 = "float8_e4m3fn", "float8_e5m2", "float32"
FAST = "ANY_F8_ANY_F8_F32_FAST_ACCUM"
ROWS, COLUMNS, TENSOR, RAW = (1, None), (None, 1), (None, None), None
PAIRS = {  # the codes' type and the block, of a[M, K] and of b[K, N]
    "fp8 tensors": ((E4M3, TENSOR), (E5M2, TENSOR)),
    "int8 rows and columns": (("int8", ROWS), ("uint8", COLUMNS)),
    "int8 raw b": (("uint8", (8, None)), ("int8", RAW)),
    "fp8 blocks": ((E4M3, (1, 128)), (E4M3, (128, 128))),
    "fp8 strips": ((E5M2, (1, 128)), (E4M3, (128, 1))),
    "fp8 rows and blocks": ((E4M3, ROWS), (E4M3, (128, 128))),
    "fp8 raw a": ((E4M3, RAW), (E4M3, (128, 128))),
}
each_pair = pytest.mark.parametrize("name", PAIRS)
to_f32 = functools.partial(gemm, out_dtype=F32)


def operand(shape, code_type, block, **settings):
    """The operand and its values."""
    if block is RAW:
        return jnp.asarray(codes := small_codes(shape, code_type)), f64(codes)
    return weights(shape, code_type, block, **{"scale": F32, **settings})


def pair(name, a_shape=(24, 300), b_shape=(300, 136), **settings):
    a, b = (
        operand(x, *own, **settings) for x, own in zip((a_shape, b_shape), PAIRS[name], strict=True)
    )
    return a[0], b[0], a[1], b[1]


def ran_8_bit_kernels(launched):
    return any(launched.names_match(f"sm90_wgmma_{kind}_*") for kind in ("fp8", "int8"))


def with_scale(array, scale):
    return QuantizedArray(array.qvalue, scale, block=array.block, dtype=array.dtype)


@each_pair
def test_values_with_an_epilogue_in_either_order(path, launched, name):
    a, b, x, w = pair(name)
    c, bias = integers((24, 136), "bfloat16"), integers((136,), F32)
    result = gemm(a, b, c, alpha=0.5, beta=2, bias=bias, activation="relu")
    assert result.dtype == F32
    assert_exact(result, np.maximum(0.5 * x @ w + 2 * f64(c) + f64(bias), 0))
    assert_exact(dot_general(b.T, a, (((1,), (1,)), ((), ()))), (x @ w).T)
    assert ran_8_bit_kernels(launched) == (path == "kernels")


@each_pair
def test_it_is_one_launch_and_nothing_is_dequantized(for_h100, name):
    a, b, _, _ = pair(name)
    assert set(cuda_ops(gemm, a, b)) <= {"jaxgemm_gemm", "reshape"}
    assert not explain(gemm, a, b).dequantizations


@pytest.mark.parametrize("name", ["fp8 tensors", "fp8 blocks", "int8 rows and columns"])
def test_the_result_has_the_type_they_stand_for_but_no_operand_is_rounded_to_it(path, name):
    a, b, x, w = pair(name)
    a, b = with_scale(a, a.scale * (1 + 2**-9)).astype("bfloat16"), b.astype("bfloat16")
    assert jax.eval_shape(gemm, a, b).dtype == "bfloat16"
    assert_exact(to_f32(a, b), x @ w * (1 + 2**-9))


@pytest.mark.parametrize("scale", ["bfloat16", "float8_e8m0fnu"])
def test_block_scales_of_another_type_are_widened(on_kernels, launched, scale):
    a, b, x, w = pair("fp8 blocks", scale=scale)
    assert "XLA widens a_scale and b_scale to float32" in explain(gemm, a, b)[0].reason
    assert_exact(gemm(a, b), x @ w)
    assert ran_8_bit_kernels(launched)


@pytest.mark.parametrize(
    ("a", "b", "settings", "reason"),
    [
        (("int8", ROWS), ("int8", COLUMNS), {"zero": "int8"}, "a zero point"),
        ((E4M3, ROWS), (E4M3, (128, 1)), {"order": True}, "an act-order"),
        (("int8", ROWS), (E4M3, COLUMNS), {}, "int8 by float8_e4m3fn"),
        (("int8", ROWS), ("int8", (128, 1)), {}, "scales that vary along K"),
        ((E4M3, (1, 128)), (E4M3, (256, 1)), {}, "not 128 and 256"),
        ((E4M3, (1, 32)), (E4M3, (32, 1)), {}, "a multiple of 128, not 32"),
    ],
)
def test_a_pair_that_no_kernel_takes_is_mixed(on_kernels, launched, a, b, settings, reason):
    a, x = operand((8, 512), *a, scale="bfloat16")
    b, w = operand((512, 32), *b, scale="bfloat16", **settings)
    fn = functools.partial(to_f32, precision=FAST if a.code_type == E4M3 else None)
    assert re.search(f"XLA dequantizes a, as [^;]*{reason}", explain(fn, a, b)[0].reason)
    assert_exact(fn(a, b), x @ w)
    assert launched.names_match("sm90_wgmma_bf16_narrow_*")


def test_a_sum_of_codes_that_could_wrap_is_mixed(path):
    a = QuantizedArray(np.full((2, 2**17), -128, np.int8), np.ones((2, 1), "bfloat16"), block=ROWS)
    assert_exact(gemm(a, a.T), 2**31)


def test_another_gpu_dequantizes_the_smaller(on_kernels, launched):
    a, b, x, w = pair("fp8 blocks", scale="bfloat16")
    fn = functools.partial(gemm, precision=FAST)
    with jaxgemm.options(device="A100"):
        (entry,) = explain(fn, a, b)
        assert_exact(fn(a, b), x @ w)
    assert entry.kernel.startswith("sm80_mma_bf16_")
    assert "XLA dequantizes a, as the A100 has no kernel" in entry.reason
    assert launched.names_match("*_bf16_narrow_*")


@pytest.mark.parametrize("zeros", [128, 256])
def test_an_all_zero_block(path, zeros):
    values = np.broadcast_to(np.where(np.arange(256) < zeros, 0, 448), (128, 256)).astype(F32)
    a = jaxgemm.quantize(values, E4M3, block=(1, 128))
    b = QuantizedArray(np.ones((256, 128), E4M3), np.ones((2, 1), F32), block=(128, 128))
    assert np.isfinite(a.scale).all()
    np.testing.assert_allclose(gemm(a, b), 448 * (256 - zeros), rtol=0, atol=0.1)


@pytest.mark.parametrize("split_k", [1, 4])
def test_each_slice_of_k_takes_its_own_scales(path, split_k):
    scale = np.outer(np.arange(1, 17), np.arange(1, 65)).astype(F32)
    a = QuantizedArray(np.ones((16, 8192), E4M3), scale, block=(1, 128))
    b = QuantizedArray(np.ones((8192, 128), E4M3), np.ones((64, 1), F32), block=(128, 128))
    with jaxgemm.options(split_k=split_k):
        assert_exact(gemm(a, b), np.broadcast_to(266240 * scale[:, :1], (16, 128)))


@pytest.mark.parametrize(
    ("name", "batch_invariant"),
    [("fp8 tensors", False), ("int8 rows and columns", False), ("fp8 blocks", True)],
)
def test_vmap_broadcasting_and_scan(path, launched, name, batch_invariant):
    a, b, x, w = pair(name, (3, 8, 256), (3, 256, 136))

    @jax.jit
    def products(a, b):
        return [
            jax.vmap(gemm)(a, b),
            jax.vmap(gemm, (0, None))(a, b[0]),
            gemm(a[:1], b),
            jax.vmap(lambda scale: gemm(with_scale(a[0], scale), b[0]))(
                a.scale[:1] * np.ones((2, 1, 1), F32)
            ),
            jax.vmap(lambda bias: gemm(a[0], b[0], bias=bias))(np.float32([0, 1])),
            lax.map(lambda each: gemm(*each), (a, b)),
        ]

    first = x[0] @ w[0]
    expected = [
        x @ w,
        x @ w[0],
        x[0] @ w,
        np.stack([first] * 2),
        np.stack([first, first + 1]),
        x @ w,
    ]
    with jaxgemm.options(batch_invariant=batch_invariant):
        assert_all_exact(products(a, b), expected)
    assert ran_8_bit_kernels(launched) == (path == "kernels")


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("int8 rows and columns", F32), ("fp8 blocks", "bfloat16"), ("fp8 raw a", "float16")],
)
def test_every_float_leaf_gets_its_true_derivative(path, name, dtype):
    a, b, _, _ = pair(name, (4, 256), (256, 6))
    a, b = (x.astype(dtype) if isinstance(x, QuantizedArray) else x for x in (a, b))
    leaves, tree = jax.tree.flatten((a, b))
    moving = {i: x for i, x in enumerate(leaves) if jnp.issubdtype(x.dtype, jnp.floating)}

    def plain(a, b):
        wide = (x.astype(F32).dequantize() if isinstance(x, QuantizedArray) else x for x in (a, b))
        return jax.nn.relu(2 * jnp.matmul(*(x.astype(F32) for x in wide)))

    def derivatives(fn):
        def of_moving(moving):
            return fn(*tree.unflatten(moving.get(i, x) for i, x in enumerate(leaves)))

        gradient = jax.grad(lambda moving: of_moving(moving).sum())(moving)
        return gradient, jax.jvp(of_moving, (moving,), (moving,))

    precision = FAST if "fp8" in name else None
    ours = jax.checkpoint(
        functools.partial(to_f32, alpha=2, activation="relu", precision=precision)
    )
    assert_all_exact(*(jax.jit(functools.partial(derivatives, fn))() for fn in (ours, plain)))


def test_the_backward_products_keep_the_other_operand_narrow(for_h100):
    a, b, _, _ = pair("fp8 blocks", (256, 256), (256, 256), scale="bfloat16")
    forward, *backward = explain(jax.value_and_grad(lambda *x: gemm(*x).sum(), (0, 1)), a, b)
    assert forward.kernel.startswith("sm90_wgmma_fp8_")
    assert [x.kernel.startswith("sm90_wgmma_bf16_narrow_") for x in backward] == [True] * 2


def test_a_gated_product_is_two_kernels(path, launched):
    x, gate, x_values, gate_values = pair("fp8 blocks")
    up, up_values = operand((300, 136), E4M3, (128, 128), seed=1)
    result = jaxgemm.gated_gemm(x, gate, up, activation="relu")
    assert_exact(result, np.maximum(x_values @ gate_values, 0) * (x_values @ up_values))
    assert len(launched.names) == 2 * (path == "kernels")


@pytest.mark.parametrize("types", ["auto", "explicit"])
@pytest.mark.parametrize("name", ["int8 rows and columns", "fp8 blocks"])
@pytest.mark.parametrize(("k", "n", "sums"), [("y", None, 1), (None, "y", 0)])
def test_shards_stay_where_they_are(path, launched, types, name, k, n, sums):
    mesh = cpu_mesh(MESH_TYPES[types], x=2, y=2)
    a, b, x, w = pair(name, (8, 512), (512, 256))
    a, b = a.shard(NamedSharding(mesh, P("x", k))), b.shard(NamedSharding(mesh, P(k, n)))

    def fn(a, b):
        return gemm(a, b, bias=-1.0, activation="relu", out_sharding=typed(mesh, P("x", n)))

    with jax.set_mesh(mesh):
        compiled = jax.jit(fn).lower(a, b).compile()
        assert_exact(compiled(a, b), np.maximum(x @ w - 1, 0))
    assert dict(communication(compiled)) == ({"all-reduce": 1} if sums else {})
    assert ran_8_bit_kernels(launched) == (path == "kernels")


@pytest.mark.parametrize("types", ["auto", "explicit"])
def test_the_gradients_of_sharded_scales(on_kernels, types):
    mesh = cpu_mesh(MESH_TYPES[types], x=2, y=2)
    a, b, _, _ = pair("fp8 blocks", (8, 512), (512, 256))

    def gradients(a, b, out_sharding=None):
        found = jax.grad(lambda *x: gemm(*x, out_sharding=out_sharding).sum(), (0, 1))(a, b)
        return [x.scale for x in found]

    expected = gradients(a, b)
    a, b = a.shard(NamedSharding(mesh, P("x", "y"))), b.shard(NamedSharding(mesh, P("y")))
    with jax.set_mesh(mesh):
        fn = functools.partial(gradients, out_sharding=typed(mesh, P("x")))
        compiled = jax.jit(fn).lower(a, b).compile()
        assert_all_exact(compiled(a, b), expected)
    assert "all-gather" not in communication(compiled)
