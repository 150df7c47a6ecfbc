"""Accelerated functions on the kernels: siblings on their own streams, and stacks under scan."""

import concurrent.futures

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_all_exact, assert_exact, f64, integers
from support.exact_weights import weights
from support.programs import cuda_ops

from jaxgemm import accelerate, explain

pytestmark = pytest.mark.gpu

WIDTH = 1024


def signed_permutation(seed):
    rng = np.random.default_rng(seed)
    return np.eye(WIDTH)[rng.permutation(WIDTH)] * rng.choice([-1, 1], WIDTH)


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

    def check(x):
        truth = medians(f64(x), matrices)
        # Results that are kept move the next one's buffer, and XLA then updates its graph.
        for result in [run(x, on_device) for _ in range(20)]:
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
