"""`ragged_dot` on the GPU: gradients, transformations, formats, bits and huge arrays."""

import functools

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import strategies as st
from support import assert_all_exact, assert_exact, f64, integers, normal
from support.exact_weights import ran_mixed_kernels, weights
from support.forcing import assert_same_bits, bits
from support.mixed_values import E8M0
from support.modes import E4M3
from support.problems import any_sizes

import jaxgemm
from tools.fuzz.oracles import ragged

pytestmark = pytest.mark.gpu

SIZES = np.array([70, 0, 1, 131, 17, 64], np.int32)
ROWS, K, N = 300, 256, 144


def value_and_gradients(x, w, sizes, cotangent, offset=None):
    y, pull_back = jax.vjp(lambda x, w: jaxgemm.ragged_dot(x, w, sizes, group_offset=offset), x, w)
    return y, *pull_back(cotangent)


def operands(rows, k, n, groups, dtype="bfloat16", batch=()):
    """x, w and a cotangent."""
    shapes = [(rows, k), (groups, k, n), (rows, n)]
    return [integers((*batch, *shape), dtype, seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize(
    ("shape", "dtype"), [((523, 136, 264), "bfloat16"), ((261, 67, 131), "float16")]
)
def test_value_and_gradients_on_any_sizes_and_offset(launched, generation, shape, dtype):
    (x, w, cotangent), run = operands(*shape, 7, dtype), jax.jit(value_and_gradients)

    @hypothesis.settings(max_examples=40, phases=[hypothesis.Phase.generate])
    @hypothesis.given(any_sizes(9, len(x)), st.sampled_from([0, 1, 2, 6, -3, 9]))
    def check(sizes, offset):
        expected = ragged.value_and_gradients(x, w, sizes, cotangent, offset)
        assert_all_exact(run(x, w, sizes, cotangent, offset), expected)

    check()
    assert launched.names_match(f"{generation}_grouped_*")


@pytest.mark.parametrize(
    ("precision", "glob"), [("default", "*_tf32_*_grouped_*"), ("highest", "*_f32_*_grouped_*")]
)
def test_f32_follows_the_precision(launched, precision, glob):
    x, w, cotangent = operands(ROWS, 72, 80, len(SIZES), "float32")
    with jax.default_matmul_precision(precision):
        results = jax.jit(value_and_gradients)(x, w, SIZES, cotangent)
    assert launched.names_match(glob)
    assert_all_exact(results, ragged.value_and_gradients(x, w, SIZES, cotangent))


def test_vmap_over_shared_and_own_weights(launched):
    x, w, cotangent = map(np.asarray, operands(139, 72, 40, 3, batch=(3,)))
    sizes = np.array([[70, 0, 3, 50], [100, 20, 100, 9], [1, 129, -4, 1]], np.int32)
    offsets = np.array([0, 1, 1], np.int32)
    arguments = x, w, sizes, cotangent, offsets
    every_in_axes = [(0, 0, 0, 0, 0), (0, None, 0, 0, None), (None, 0, None, 0, None)]

    def mapped(arguments, in_axes):
        given = (x if axis == 0 else x[0] for x, axis in zip(arguments, in_axes, strict=True))
        return jax.vmap(value_and_gradients, in_axes)(*given)

    results = jax.jit(lambda *arguments: [mapped(arguments, x) for x in every_in_axes])(*arguments)
    assert launched.names_match("sm90_*_grouped_*")
    for in_axes, result in zip(every_in_axes, jax.device_get(results), strict=True):
        for entry in range(3):
            own = (x[entry * (axis == 0)] for x, axis in zip(arguments, in_axes, strict=True))
            assert_all_exact(tuple(x[entry] for x in result), ragged.value_and_gradients(*own))


def test_layers_of_a_scan_and_slices_at_odd_addresses(launched):
    x, w, cotangent = map(np.asarray, operands(ROWS, 72, 40, len(SIZES), batch=(2,)))
    arguments = x, w, np.stack([SIZES, SIZES[::-1]]), cotangent

    @jax.jit
    def both(arguments, shifted):
        pairs = zip(shifted, arguments, strict=True)
        sliced = (flat[1:].reshape(x.shape[1:]) for flat, x in pairs)
        by_layer = jax.lax.map(lambda layer: value_and_gradients(*layer), arguments)
        return value_and_gradients(*sliced), tuple(x[1] for x in by_layer)

    results = both(arguments, [np.pad(x[1].ravel(), (1, 0)) for x in arguments])
    assert launched.names_match("*_grouped_*")
    assert_all_exact(results, (ragged.value_and_gradients(*(x[1] for x in arguments)),) * 2)


@pytest.mark.parametrize(
    ("wide", "code_type", "block", "keywords"),
    [
        ("bfloat16", "uint4", (128, 1), {"zero": "uint8"}),
        ("float16", "int4", (32, 1), {"scale": "float16"}),
        ("bfloat16", "int8", (None, 1), {}),
        ("bfloat16", "float4_e2m1fn", (32, 1), {"scale": E8M0}),
        ("bfloat16", E4M3, (128, 128), {"scale": "float32"}),
    ],
    ids=["uint4", "int4", "int8", "mxfp4", "fp8"],
)
def test_quantized_experts_stay_packed_both_ways(launched, wide, code_type, block, keywords):
    q, w = weights((len(SIZES), K, N), code_type, block, **keywords)
    x, cotangent = integers((ROWS, K), wide), integers((ROWS, N), wide)

    @jax.jit
    def value_and_input_gradient(x, q, sizes, cotangent):
        y, pull_back = jax.vjp(lambda x: jaxgemm.ragged_dot(x, q, sizes), x)
        return y, *pull_back(cotangent)

    results = value_and_input_gradient(x, q, SIZES, cotangent)
    assert ran_mixed_kernels(launched) and launched.names_match("*_grouped_*"), launched.names
    assert_all_exact(results, ragged.value_and_gradients(x, w, SIZES, cotangent)[:2])


def test_block_fp8_experts_with_fp8_rows_in_both_layouts(launched):
    x8, x = weights((ROWS, K), E4M3, (1, 128), scale="float32")
    w8, w = weights((len(SIZES), K, K), E4M3, (128, 128), scale="float32")
    product = functools.partial(jaxgemm.ragged_dot, preferred_element_type="float32")
    results = jax.jit(lambda x, w, sizes: [product(x, w, sizes), product(x, w.mT, sizes)])(
        x8, w8, SIZES
    )
    assert launched.names_match("sm90_wgmma_fp8_*_grouped_*"), launched.names
    assert_all_exact(results, [ragged.rows_product(x, each, SIZES) for each in (w, w.mT)])


def test_accelerate_takes_lax_ragged_dot_and_its_gradients(launched):
    x, w, cotangent = operands(ROWS, K, N, len(SIZES))

    def plain(x, transposed, sizes, cotangent):
        y, pull_back = jax.vjp(lambda x, w: jax.lax.ragged_dot(x, w.mT, sizes), x, transposed)
        return y, *pull_back(cotangent)

    results = jax.jit(jaxgemm.accelerate(plain, strict=True))(x, np.asarray(w).mT, SIZES, cotangent)
    assert launched.names_match("sm90_*_grouped_*")
    assert {name.split("_")[6] for name in launched.names} == {"kk", "kn", "mn"}
    y, dx, dw = ragged.value_and_gradients(x, w, SIZES, cotangent)
    assert_all_exact(results, (y, dx, dw.mT))


def test_int8_sums_are_exact(launched):
    x, w = integers((ROWS, 4099), "int8", bound=127), integers((6, 4099, 16), "int8", bound=127)
    result = jaxgemm.ragged_dot(x, w, SIZES, preferred_element_type="int32")
    assert launched.names_match("*_int8_*_grouped_*")
    assert_exact(result, ragged.rows_product(x, w, SIZES))


@pytest.mark.parametrize("is_quantized", [False, True], ids=["bf16", "int4"])
def test_a_row_does_not_depend_on_its_company(launched, is_quantized):
    """The last row of each product is the same, and in the last group."""
    x, w = np.asarray(normal((1000, 4096), "bfloat16")), normal((3, 4096, 256), "bfloat16")
    if is_quantized:
        w, _ = weights(w.shape, "int4", (128, 1))
    cases = [[0, 0, 1], [2, 0, 5], [100, 27, 1], [1, 0, 999]]
    pairs = [(x[-sum(sizes) :], np.array(sizes, np.int32)) for sizes in cases]

    @jax.jit
    def products(pairs, w):
        return [jaxgemm.ragged_dot(x, w, sizes, None, "float32") for x, sizes in pairs]

    with jaxgemm.options(batch_invariant=True):
        results = jax.device_get(products(pairs, w))
    assert launched.names_match("sm90_*_grouped_*") and results[0].any()
    assert [bits(result[-1]) == bits(results[0]) for result in results] == [True] * len(cases)


def test_200_runs_give_the_same_bits(launched):
    x, w = normal((4, 16384), "bfloat16"), normal((2, 16384, 256), "bfloat16")
    sizes = jax.device_put(np.array([[3, 1], [9001, 7000]], np.int32))

    @jax.jit
    def both_modes(x, w, sizes):
        rows = jaxgemm.ragged_dot(x, w, sizes[0], None, "float32")
        numbers = ragged.RAGGED_CONTRACTING
        depth = jaxgemm.ragged_dot_general(w[0, :, :8], w[1], sizes[1], numbers, None, "float32")
        return jnp.concatenate([rows, *depth])

    first = both_modes(x, w, sizes)
    assert launched.names_match("sm90_*_grouped_*")
    w_on_host, (row_sizes, depth_sizes) = f64(w), np.asarray(sizes)
    depth = ragged.depth_product(w_on_host[0, :, :8], w_on_host[1], depth_sizes)
    expected = np.concatenate([ragged.rows_product(x, w_on_host, row_sizes), *depth])
    np.testing.assert_allclose(first, expected, atol=0.05)  # of sums near 128
    assert_same_bits({run: both_modes(x, w, sizes) for run in range(200)}, first)


def test_rows_and_weights_past_2_to_the_31_elements(launched):
    """Each large array takes 4.3 GB. `run` gives only what depends on its far end."""
    count, wide = 65600, 32768

    def numbered(shape):
        return (jax.lax.broadcasted_iota("int32", shape, 0) % 13).astype("bfloat16")

    def run(fn, shapes, sizes):
        product = jax.jit(lambda sizes: fn(*map(numbered, shapes), sizes))
        return jax.device_get(product(np.array(sizes, np.int32)))

    def from_long_rows(x, w, y, sizes):
        depth = jaxgemm.ragged_dot_general(x, y, sizes, ragged.RAGGED_CONTRACTING, None, "float32")
        return jaxgemm.ragged_dot(x, w, sizes, None, "float32")[-40:], depth[1]

    def into_long_rows(x, w, sizes):
        return jaxgemm.ragged_dot(x, w, sizes)[-40:]

    # Weights are 0 in the first group and 1 in the second, which ends 10 rows before the last.
    sizes, values = [count - 30, 20], np.arange(count - 40, count) % 13
    values[:10] = values[-10:] = 0
    rows, depth = run(from_long_rows, [(count, wide), (2, wide, 16), (count, 16)], sizes)
    assert_exact(rows, np.tile(wide * values[:, None], 16))
    assert_exact(depth, np.sum(values**2))
    rows = run(into_long_rows, [(count, 16), (2, 16, wide)], sizes)
    assert_exact(rows, np.tile(16 * values[:, None], wide))

    def with_a_tall_stack(x, w, y, sizes):
        rows = jaxgemm.ragged_dot(x, w, sizes, None, "float32")
        # The first result must exist before the second can take the room of `w`.
        y, rows = jax.lax.optimization_barrier((y, rows))
        return rows, jaxgemm.ragged_dot_general(x, y, sizes, ragged.RAGGED_CONTRACTING)[-2:, -8:]

    shapes = [(4, 2048), (514, 2048, 2048), (4, 2048)]
    rows, depth = run(with_a_tall_stack, shapes, [0] * 513 + [4])
    assert_exact(rows, np.tile(2048 * (513 % 13) * np.arange(4)[:, None], 2048))
    assert_exact(depth[0], 0)
    assert_exact(depth[1], 1 + 4 + 9)
    assert launched.names_match("sm90_*_grouped_*")
