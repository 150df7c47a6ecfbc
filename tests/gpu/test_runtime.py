"""Products that follow each other closely, replay from a graph, run at once, or fail."""

import concurrent.futures
import functools
import itertools

import jax
import numpy as np
import pytest
from support import assert_exact, f64, integers
from support.einsum import Einsum
from support.forcing import run_on_each
from support.kernel_table import TENSOR_CORES, distinct_ways, representatives

import jaxgemm

pytestmark = pytest.mark.gpu

SIZE = 584  # ten steps of K
NO_GRAPHS = {"xla_gpu_enable_command_buffer": ""}


def signed_permutation(size):
    """Multiplying by it is exact, and moves every element."""
    rng = np.random.default_rng(size)
    matrix = np.zeros((size, size), np.float32)
    matrix[np.arange(size), rng.permutation(size)] = rng.choice([-1, 1], size)
    return matrix.astype("bfloat16")


def options_of_every_way(size):
    """The planner's own choice, then each schedule, remedy and reduction."""
    problem, names = Einsum.matrices(size, size, size), representatives("bfloat16", "kn")
    ways = distinct_ways(problem, names, [1, 3, 10], workspaces=[None])
    return [{}] + [{"kernel": x["kernel"], "split_k": x["split_k"]} for x in ways.values()]


def forced_names(ways):
    return {way["kernel"] for way in ways if way}


def numpy_gemm(a, b, c=0, alpha=1):
    a, b, c = (np.asarray(x, np.float32) for x in (a, b, c))
    return (np.float32(alpha) * (a @ b) + c).astype("bfloat16")


def chain(gemm, ways, x, p, with_xla_between=False):
    """Each product reads the one before it: as a, then as b, then as c."""
    first = x
    for way in ways:
        with jaxgemm.options(**way):
            x = gemm(first, p, gemm(p, gemm(x, p)))
            if with_xla_between:
                x = gemm(-x[::-1], p, alpha=2.0 * (x[0, 0] > 0) - 1)
    return x


@pytest.mark.parametrize("with_xla_between", [False, True])
@pytest.mark.parametrize("size", [SIZE, SIZE + 1])
def test_a_chain_of_dependent_products(launched, size, with_xla_between):
    """A kernel may start before the last has ended, and XLA reuses the buffers between them."""
    ways, p = options_of_every_way(size), signed_permutation(size)
    inputs = [integers((size, size), "bfloat16", seed) for seed in range(2)]
    expected = [chain(numpy_gemm, ways, np.asarray(x), p, with_xla_between) for x in inputs]
    run = jax.jit(functools.partial(chain, jaxgemm.gemm, ways, with_xla_between=with_xla_between))
    p = jax.device_put(p)
    results = [run(x, p) for x in inputs * 5]
    assert launched.names_match(TENSOR_CORES) and set(launched.names) >= forced_names(ways)
    for result, truth in zip(results, itertools.cycle(expected)):
        assert_exact(result, truth)


@pytest.mark.parametrize("size", [SIZE, SIZE + 1])
def test_xlas_fusions_read_a_finished_product_outside_graphs(launched, size):
    """There a fusion starts once the kernel before it signals, with loads that do not wait."""
    ways, p = options_of_every_way(size), signed_permutation(size)
    inputs = [np.asarray(integers((size, size), "bfloat16", seed)) for seed in range(2)]
    expected = [chain(numpy_gemm, ways, x, p, True) for x in inputs]
    products = functools.partial(chain, jaxgemm.gemm, ways, with_xla_between=True)
    run = jax.jit(products, compiler_options=NO_GRAPHS)
    results = [run(x, p) for x in inputs * 5]
    assert set(launched.names) >= forced_names(ways)
    for result, truth in zip(results, itertools.cycle(expected)):
        assert_exact(result, truth)


def test_a_mixed_kernel_reads_rows_and_scales_that_were_just_written(launched):
    """Its threads load both themselves, from buffers that each turn writes again."""
    glob, size, turns = "sm90_wgmma_bf16_narrow_*_realigned_*", SIZE + 1, 20
    codes = signed_permutation(size).astype(np.int8)
    x = np.asarray(integers((19, size), "bfloat16"))

    def signs(x):
        """A scale for each 32 rows of the codes."""
        return (2 * (x > 0) - 1).astype("bfloat16")

    def turn(_, x):
        weights = jaxgemm.QuantizedArray(codes, signs(x), block=(32, 1))
        with jaxgemm.options(kernel=glob):
            return jaxgemm.gemm(jaxgemm.gemm(x, weights), weights)

    run = jax.jit(functools.partial(jax.lax.fori_loop, 0, turns, turn), compiler_options=NO_GRAPHS)
    result = run(x)
    assert launched.names_match(glob)
    for _ in range(turns):
        weights = codes * f64(signs(x)).repeat(32, axis=0)[:size]
        x = f64(x) @ weights @ weights
    assert_exact(result, x)


@pytest.mark.parametrize("size", [SIZE, SIZE + 1])
def test_a_chain_that_alternates_with_portable_kernels(launched, size):
    globs = ["sm80_mma_bf16_*", "sm75_simt_bf16_*"]
    portable = [{"kernel": glob, "split_k": split_k} for glob in globs for split_k in (1, 3)]
    ways = [way for own in portable for way in ({}, own)] + [{}]
    x, p = np.asarray(integers((size, size), "bfloat16")), signed_permutation(size)
    run = jax.jit(functools.partial(chain, jaxgemm.gemm, ways))
    results = [run(x, p) for _ in range(5)]
    assert {name[:4] for name in launched.names} == {"sm75", "sm80", "sm90"}
    expected = chain(numpy_gemm, ways, x, p)
    for result in results:
        assert_exact(result, expected)


@pytest.mark.parametrize("tokens", [1, 16, 512])
def test_a_loop_over_streamed_weights_reuses_its_buffers(launched, tokens):
    x, p = integers((tokens, 2048), "bfloat16"), signed_permutation(2048)

    def layer(_, x, p):
        for _ in range(3):
            x = jaxgemm.gemm(x, p)
        return x

    result = jax.jit(lambda x, p: jax.lax.fori_loop(0, 20, functools.partial(layer, p=p), x))(x, p)
    assert launched.names_match(TENSOR_CORES)
    sources, signs, expected = np.abs(f64(p)).argmax(0), f64(p).sum(0), f64(x)
    for _ in range(60):
        expected = expected[:, sources] * signs
    assert_exact(result, expected)


def test_a_graph_replays_with_new_values_and_moved_buffers(launched):
    ways, p = options_of_every_way(SIZE + 1), signed_permutation(SIZE + 1)
    inputs = [np.asarray(integers(p.shape, "bfloat16", seed)) for seed in range(3)]
    cases = [(x, chain(numpy_gemm, ways, x, p)) for x in inputs]
    run = jax.jit(functools.partial(chain, jaxgemm.gemm, ways))
    p = jax.device_put(p)

    def handler_calls(values, truth, kept=None):
        launched.clear()
        x = jax.device_put(values)
        result = run(x, p)
        assert_exact(result, truth)
        if kept is not None:
            kept += [x, result]
        return launched.names

    assert set(handler_calls(*cases[0])) >= forced_names(ways)
    # Freed buffers come back at the same addresses, so XLA replays what it has recorded.
    calls = [len(handler_calls(*case)) for case in cases * 4]
    assert 0 in calls, f"no run was a replay; the handler was called {calls} times"

    kept = []
    for case in cases * 2:
        handler_calls(*case, kept)
    assert len({array.unsafe_buffer_pointer() for array in kept}) == len(kept)


def test_concurrent_calls_share_no_state(launched):
    ways = options_of_every_way(SIZE + 1)
    b = integers((SIZE + 1, SIZE + 1), "bfloat16")
    inputs = [integers(b.shape, "bfloat16", seed) for seed in range(1, 9)]
    programs = []
    for way in ways:
        with jaxgemm.options(**way):
            programs.append(jax.jit(jaxgemm.gemm).lower(b, b).compile())

    def work(a):
        return jax.device_get([program(a, b) for program in programs * 3])

    with concurrent.futures.ThreadPoolExecutor(len(inputs)) as pool:
        results = list(pool.map(work, inputs))
    assert launched.names_match(TENSOR_CORES) and set(launched.names) >= forced_names(ways)
    for a, of_thread in zip(inputs, results, strict=True):
        assert_exact(of_thread[0], f64(a) @ f64(b))
        assert len({result.tobytes() for result in of_thread}) == 1


def test_a_second_gpu_in_one_process(native):
    if len(jax.local_devices()) < 2:
        pytest.skip("needs two GPUs")
    first, second = jax.local_devices()[:2]
    names = [*representatives("bfloat16", "kn"), native.REFERENCE_KERNEL]
    for device in (first, second, first):
        ones = jax.device_put(np.ones((1024, 1024), "bfloat16"), device)
        for result in run_on_each(names, jaxgemm.gemm, ones, ones).values():
            assert result.devices() == {device}
            assert_exact(result, 1024)


def assert_a_product_still_runs(launched):
    launched.clear()
    ones = np.ones((64, 64), "bfloat16")
    assert_exact(jaxgemm.gemm(ones, ones), 64)
    assert launched.names_match(TENSOR_CORES)


def test_a_handler_failure_is_an_exception(launched):
    # With symbolic sizes lowering plans nothing, so it is the handler that refuses.
    (size,) = jax.export.symbolic_shape("size")
    square = jax.ShapeDtypeStruct((size, size), "bfloat16")
    unchecked = [jax.export.DisabledSafetyCheck.custom_call("jaxgemm_gemm")]
    with jaxgemm.options(kernel="*_align8"):
        exported = jax.export.export(jax.jit(jaxgemm.gemm), disabled_checks=unchecked)(
            square, square
        )
    odd = np.ones((67, 67), "bfloat16")
    with pytest.raises((RuntimeError, ValueError), match="jaxgemm: no kernel that matches"):
        np.asarray(exported.call(odd, odd))
    assert_a_product_still_runs(launched)


def test_a_cuda_failure_is_an_exception(native, launched):
    with pytest.raises(RuntimeError, match=r"CUDA failed to .*cudaErrorInvalidDevice"):
        native.query_device(1000)
    assert_a_product_still_runs(launched)
