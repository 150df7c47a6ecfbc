"""Accelerated functions on the kernels: siblings on their own streams, and stacks under scan."""

import concurrent.futures

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_all_exact, assert_exact, f64, integers
from support.accelerated import stacked
from support.exact_weights import weights
from support.kernel_table import is_mixed
from support.programs import cuda_ops

from jaxgemm import accelerate, explain, options, quantize
from jaxgemm._base.options import ignoring_time
from tools.fuzz.oracles.bound import assert_as_accurate_as_plain

pytestmark = pytest.mark.gpu

WIDTH = 1024
LAYERS = 3
ROWS = [1, 7, 24, 65, 200]


def signed_permutation(seed):
    rng = np.random.default_rng(seed)
    signs = rng.choice(np.float32([-1, 1]), WIDTH)
    return np.diag(signs)[rng.permutation(WIDTH)]


def medians(x, matrices):
    """Each round reads all of the round before, so a sibling that runs early or late shows."""
    for _ in range(12):
        x = np.median([x @ w for w in matrices], axis=0)
    return x


def rounds(x, matrices):
    for _ in range(12):
        q, k, v = (x @ w for w in matrices)
        x = jnp.maximum(jnp.minimum(q, k), jnp.minimum(jnp.maximum(q, k), v))
    return x


@pytest.mark.parametrize("graphs", [True, False], ids=["in graphs", "on streams"])
def test_siblings_follow_their_input_and_precede_their_users(launched, graphs):
    matrices = [signed_permutation(seed) for seed in range(3)]
    on_device = [jnp.asarray(w, "bfloat16") for w in matrices]
    settings = {} if graphs else {"xla_gpu_enable_command_buffer": ""}
    run = jax.jit(accelerate(rounds), compiler_options=settings)
    inputs = [integers((8, WIDTH), "bfloat16", seed, bound=100) for seed in range(4)]
    assert cuda_ops(accelerate(rounds), inputs[0], on_device)["jaxgemm_gemm"] == 12

    @ignoring_time()  # which other threads do not inherit
    def check(x):
        truth = medians(np.asarray(x, np.float32), matrices)
        # Results that are kept move the next one's buffer, and XLA then updates its graph.
        for result in [run(x, on_device) for _ in range(6)]:
            assert_exact(result, truth)

    check(inputs[0])
    with concurrent.futures.ThreadPoolExecutor(len(inputs)) as threads:
        list(threads.map(check, inputs))
    assert launched.names_match("sm90_wgmma_bf16_*")


@pytest.mark.parametrize("m", [1, 24, 130])
def test_unlike_siblings_run_the_kernels_that_explain_names(launched, m):
    layers = [
        weights((WIDTH, 512), code_type="int4", block=(128, 1), scale="bfloat16"),
        weights((WIDTH, 144), code_type="int8", block=(None, 1), scale="bfloat16"),
        *((w, f64(w)) for w in [integers((WIDTH, 131), "bfloat16")]),
    ]
    x, stored = integers((m, WIDTH), "bfloat16"), [w for w, _ in layers]
    project = accelerate(lambda x, stored: [x @ w for w in stored], strict=True)
    entries = explain(project, x, stored)
    assert all("beside its siblings" in entry.reason for entry in entries)
    assert_all_exact(jax.jit(project)(x, stored), [f64(x) @ w for _, w in layers])
    assert set(launched.names) == {entry.kernel for entry in entries}


@pytest.mark.parametrize("quantized", [False, True], ids=["bf16", "int4"])
def test_stacked_weights_under_scan_are_not_copied(launched, quantized):
    def stack(seed):
        shape = (3, WIDTH, 2 * WIDTH)
        if quantized:
            return weights(shape, code_type="int4", block=(128, 1), scale="bfloat16", seed=seed)
        values = integers(shape, "bfloat16", seed)
        return values, f64(values)

    def layers(x, first, second):
        return jax.lax.scan(lambda x, w: (x, [x @ w[0], x @ w[1]]), x, (first, second))[1]

    x, stacks = integers((8, WIDTH), "bfloat16"), [stack(seed) for seed in range(2)]
    arguments = x, *(stored for stored, _ in stacks)
    program = jax.jit(accelerate(layers)).lower(*arguments).compile()
    assert_all_exact(program(*arguments), [f64(x) @ w for _, w in stacks])
    assert launched.names_match(
        "sm90_wgmma_bf16_packed_*" if quantized else "sm90_wgmma_bf16_[0-9]*"
    )
    smallest_layer = WIDTH * WIDTH  # in bytes, at 4 bits
    assert program.memory_analysis().temp_size_in_bytes < smallest_layer


def check_layers(layer, shared, stacks, roles, reverse=False):
    """Scans `layer(shared, *layers)`. `stacks` pairs each stored stack with its values."""

    @accelerate
    def scanned(shared, stored):
        return jax.lax.scan(
            lambda _, own: (None, layer(shared, *own)), None, stored, reverse=reverse
        )[1]

    stored, values = zip(*stacks, strict=True)
    assert set(stacked(scanned, shared, stored)) == {roles}
    truth = [layer(jax.tree.map(f64, shared), *own) for own in zip(*values, strict=True)]
    expected = jax.tree.map(lambda *layers: np.stack(layers), *truth)
    assert_all_exact(jax.jit(scanned)(shared, stored), expected)
    return {entry.kernel for entry in explain(scanned, shared, stored)}


def dense_stack(*shape, seed=0, bound=3):
    values = integers((LAYERS, *shape), "bfloat16", seed, bound=bound)
    return values, f64(values)


def activations(k):
    return [integers((m, k), "bfloat16") for m in ROWS]


def each_times(xs, w):
    return [x @ w for x in xs]


@pytest.mark.parametrize(
    ("k", "n", "settings"),
    [
        (512, 384, {}),
        (515, 381, {"kernel": "sm90_*"}),
        (512, 384, {"kernel": "sm90_wgmma_*_align8"}),
        (515, 381, {"kernel": "*_padded_*"}),
        (515, 381, {"kernel": "*_realigned_*"}),
        (515, 381, {"kernel": "*_direct_*"}),
        (4096, 128, {"kernel": "sm90_wgmma_*", "split_k": 4}),
        *(
            pytest.param(k, n, {"kernel": glob, "split_k": split_k}, id=f"portable-{k}-{glob}")
            for k, n, split_k, glob in [
                (512, 384, 1, "sm80_mma_*"),
                (515, 381, 3, "sm80_mma_*"),
                (131, 77, 3, "sm75_simt_bf16_*"),
            ]
        ),
    ],
    ids=str,
)
def test_dense_layers_are_read_from_their_stacks(launched, k, n, settings):
    def layer(xs, w, transposed):
        return each_times(xs, w) + each_times(xs, transposed.T)

    with options(**settings):
        stacks = [dense_stack(k, n), dense_stack(n, k)]
        planned = check_layers(layer, activations(k), stacks, "b", reverse=k % 2 == 1)
    assert set(launched.names) == planned
    assert launched.names_match(settings.get("kernel", "sm90_*mma_*"))


@pytest.mark.parametrize("k", [256, 251])
def test_stacked_activations(launched, k):
    stacks = [dense_stack(m, k) for m in ROWS]
    w = integers((k, 136), "bfloat16")
    planned = check_layers(lambda w, *xs: each_times(xs, w), w, stacks, "a")
    assert set(launched.names) == planned


@pytest.mark.parametrize("n", [256, 131])
def test_stacked_bias_and_c(launched, generation, n):
    stacks = [dense_stack(256, n, bound=1), dense_stack(n), dense_stack(24, n)]
    x = integers((24, 256), "bfloat16", bound=1)
    planned = check_layers(lambda x, w, bias, c: [x @ w + bias + c], x, stacks, "b c bias")
    assert set(launched.names) == planned and launched.names_match(generation)


@pytest.mark.parametrize("rows", [1, 40])
def test_attention_reads_a_stacked_cache(launched, rows):
    def layer(shared, keys, values):
        einsum = np.einsum if isinstance(keys, np.ndarray) else jnp.einsum
        queries, scores = shared
        return [einsum("bhqd,bthd->bhqt", queries, keys), einsum("bhqt,bthd->bhqd", scores, values)]

    shared = [integers((2, 3, rows, width), "bfloat16") for width in (64, 104)]
    stacks = [dense_stack(2, 104, 3, 64, seed=seed) for seed in range(2)]
    assert check_layers(layer, shared, stacks, "b") == set(launched.names)
    assert launched.names_match("sm90_*mma_*")


@pytest.mark.parametrize(
    ("code_type", "block", "scale", "zero", "n"),
    [
        ("int4", (128, 1), "bfloat16", None, 384),
        ("uint4", (32, 1), "bfloat16", "uint8", 384),
        ("int4", (None, 1), "bfloat16", None, 384),
        ("int8", (None, 1), "bfloat16", None, 384),
        ("int8", (64, 1), "bfloat16", "int8", 381),
        ("float8_e4m3fn", (128, 128), "float32", None, 384),
        ("float8_e4m3fn", (None, 1), "float32", None, 384),
    ],
    ids=str,
)
def test_quantized_layers_are_read_from_their_stacks(
    launched, generation, code_type, block, scale, zero, n
):
    stored, values = weights((LAYERS, 512, n), code_type, block, scale=scale, zero=zero)
    stacks = [(stored.astype("bfloat16"), values)]
    check_layers(each_times, activations(512), stacks, "b scale zero" if zero else "b scale")
    assert launched.names_match(generation) and all(map(is_mixed, launched.names))


@pytest.mark.parametrize("quantized", [False, True], ids=["bf16", "uint4"])
def test_gated_layers_are_read_from_their_stacks(launched, generation, quantized):
    def layer(xs, gate, up):
        relu = (lambda x: x.clip(0)) if isinstance(gate, np.ndarray) else jax.nn.relu
        return [relu(x @ gate) * (x @ up) for x in xs]

    def stack(seed):
        if quantized:
            return weights((LAYERS, 256, 192), "uint4", (32, 1), zero="uint8", seed=seed)
        return dense_stack(256, 192, seed=seed)

    # Each row picks one row of the weights, so that the gate is exact in bf16.
    xs = [jnp.asarray(np.eye(256)[np.arange(m) * 37 % 256], "bfloat16") for m in ROWS]
    roles = "b scale zero up up_scale up_zero" if quantized else "b up"
    check_layers(layer, xs, [stack(0), stack(1)], roles)
    assert launched.names_match(generation)


def test_an_index_out_of_range_is_clamped(launched):
    def pick(x, w, indices):
        return jax.lax.map(lambda i: x @ w[i], indices)

    x, (w, values) = integers((8, 256), "bfloat16"), dense_stack(256, 128)
    indices = jnp.array([1, -1, 7, -3, -9])
    assert stacked(accelerate(pick), x, w, indices) == ["b"]
    assert_exact(jax.jit(accelerate(pick))(x, w, indices), f64(x) @ values[[1, 2, 2, 0, 0]])
    assert launched.names_match("sm90_*mma_*")


def test_a_loop_over_layers_replays_its_graph(launched):
    def layers(x, stack):
        return jax.lax.scan(lambda x, w: (jnp.abs(x @ w[0]) @ w[1], None), x, stack)[0]

    matrices = np.stack([signed_permutation(seed) for seed in range(41)])
    pairs = matrices[:-1], matrices[1:]
    x = integers((8, WIDTH), "bfloat16", bound=100)
    truth = np.asarray(x, np.float32)
    for first, second in zip(*pairs, strict=True):
        truth = np.abs(truth @ first) @ second
    run = jax.jit(accelerate(layers), compiler_options={"xla_gpu_graph_min_graph_size": 1})
    stack = jax.device_put([w.astype("bfloat16") for w in pairs])
    assert_exact(run(x, stack), truth)
    assert launched.names_match("sm90_*mma_*")
    launched.clear()
    assert_exact(run(x, stack), truth)
    assert len(launched.names) < 20  # of 80 products


@pytest.mark.parametrize(
    ("dtype", "rows", "k", "n"), [("bfloat16", 128, 1023, 1023), ("float32", 512, 2047, 2047)]
)
def test_a_loop_reads_a_copy_that_is_made_before_it(launched, dtype, rows, k, n):
    def turns(x, w):
        return jax.lax.scan(lambda x, _: (-x, x @ w), x, length=16)[1][-2:]

    x, w = integers((rows, k), dtype, bound=1), integers((k, n), dtype, 1, bound=1)
    (entry,) = explain(accelerate(turns), x, w)
    assert "hoisted out of the loop" in entry.reason
    assert_all_exact(jax.jit(accelerate(turns))(x, w), [f64(x) @ f64(w), -f64(x) @ f64(w)])
    assert set(launched.names) == {entry.kernel}
    assert "pitch of b" not in entry.reason


@pytest.mark.parametrize("size", [16, 32, 128])
@pytest.mark.parametrize("codes", ["int4", "uint4", "float4_e2m1fn", "int8"])
def test_xlas_own_products_of_dequantized_weights(launched, codes, size):
    """The backward one reads them transposed, which XLA can get wrong for a 4-bit array."""
    w = quantize(integers((size, size), "bfloat16"), codes, block=(32, 1))
    x = jnp.asarray(integers((size, size, size), "bfloat16"))

    def step(x, w):
        y, backward = jax.vjp(lambda x: (x @ w, w @ x), x)
        return y, backward((x, x))

    assert_as_accurate_as_plain(accelerate(step, where=lambda product: False), step, x, w)
    assert not launched.names
