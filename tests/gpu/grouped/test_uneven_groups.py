"""Empty groups, rows in no group, and sizes that change. Group g has weights of g + 1."""

import time

import jax
import numpy as np
import pytest
from support import assert_all_exact, assert_exact, integers
from support.kernel_table import TENSOR_CORES

import jaxgemm
from tools.fuzz.oracles import ragged

pytestmark = pytest.mark.gpu

WIDTH = 64
NAN = np.nan


def ones(rows, width=WIDTH):
    return np.ones((rows, width), "bfloat16")


def numbered_weights(groups):
    return repeated(range(1, groups + 1), WIDTH, WIDTH).astype("bfloat16")


def repeated(values, *shape):
    """Each value fills an array of that shape."""
    return np.multiply.outer(np.array(values, np.float32), np.ones(shape, np.float32))


def product(x, w, sizes):
    return jaxgemm.ragged_dot(x, w, sizes, preferred_element_type="float32")


def value_and_gradients(x, w, sizes, cotangent):
    y, pull_back = jax.vjp(lambda x, w: product(x, w, sizes), x, w)
    return y, *pull_back(cotangent)


def check(run, x, w, sizes, rows, by_group):
    """`x` is its own cotangent. `rows` is the result and the gradient of x, one value a row."""
    inputs = jax.device_put((x, w, np.array(sizes, np.int32), x.astype(np.float32)))
    # The results will take the places of these.
    for dirt in jax.device_put([np.full_like(like, NAN) for like in (inputs[3], x, w)]):
        dirt.block_until_ready().delete()
    rows = repeated(rows, WIDTH)
    assert_all_exact(run(*inputs), (rows, rows, repeated(by_group, WIDTH, WIDTH)))


@pytest.fixture
def run(launched, generation):
    """Checks afterwards which kernels ran."""
    yield jax.jit(lambda *arguments: value_and_gradients(*arguments))
    assert launched.names_match(f"{generation}_grouped_*"), launched.names


def test_empty_groups(run):
    x, w = ones(8), numbered_weights(4)
    check(run, x, w, [5, 0, 3, 0], [64] * 5 + [192] * 3, [5, 0, 3, 0])
    check(run, x, w, [0, 0, 0, 0], [0] * 8, [0] * 4)


def test_rows_past_the_last_group(run):
    check(run, ones(200), numbered_weights(2), [3, 2], [64] * 3 + [128] * 2 + [0] * 195, [3, 2])


def test_nan_from_a_neighbour_or_from_padding(run):
    x, w = ones(16), numbered_weights(3)
    w[1] = x[3:8] = x[12:] = NAN
    check(run, x, w, [3, 5, 4], [64] * 3 + [NAN] * 5 + [192] * 4 + [0] * 4, [3, NAN, 4])


def test_a_graph_replays_with_new_sizes(launched, generation):
    @jax.jit
    def chain(x, w, sizes):
        """XLA records a graph only for several commands in a row."""
        y, _, dw = value_and_gradients(x, w, sizes, x.astype("float32"))
        return y, dw, *(product(x * scale, w, sizes) for scale in (2, 3, 4))

    x, w = jax.device_put((ones(8), numbered_weights(2)))

    def handler_calls(sizes, total):
        launched.clear()
        y, dw, *scaled = jax.device_get(chain(x, w, np.array(sizes, np.int32)))
        assert [each.sum() for each in (y, *scaled)] == [total * scale for scale in (1, 2, 3, 4)]
        assert_exact(dw, repeated(sizes, WIDTH, WIDTH))
        return launched.names

    cases = [([8, 0], 32768), ([3, 5], 53248), ([0, 8], 65536)]
    handler_calls(*cases[0])
    assert launched.names_match(f"{generation}_grouped_*")
    # Freed buffers come back at the same addresses, so XLA replays what it has recorded.
    calls = [len(handler_calls(*case)) for case in cases * 4]
    assert 0 in calls, f"no run was a replay; the handler was called {calls} times"


def test_a_chain_of_products_that_each_wait_for_new_sizes(launched):
    """A kernel may start before the last has ended, and XLA reuses buffers and workspaces."""
    rows, groups, steps = 700, 5, 8
    x, rng = integers((rows, 136), "bfloat16"), np.random.default_rng(0)
    w = np.stack([np.eye(136)[rng.permutation(136)] for _ in range(groups)]).astype("bfloat16")
    every_sizes = np.stack([ragged.multinomial_sizes(groups, rows - i, i) for i in range(steps)])

    @jax.jit
    def chain(x, w, every_sizes):
        for sizes in every_sizes:
            # Its sizes come from its operand, so a small kernel writes them just before.
            x = jaxgemm.ragged_dot(x, w, sizes + (x[0, 0] > 100))
            x = jaxgemm.gemm(jaxgemm.ragged_dot(x, w.mT[::-1], sizes), w[0])
        return x

    expected = x
    for sizes in every_sizes:
        expected = ragged.rows_product(expected, w, sizes)
        expected = ragged.rows_product(expected, w.mT[::-1], sizes) @ w[0].astype(float)
    for result in [chain(x, w, every_sizes) for _ in range(5)]:
        assert_exact(result, expected)
    assert launched.names_match(TENSOR_CORES) and any("_grouped_" in x for x in launched.names)


def test_a_weight_gradient_with_an_odd_count_of_tiles_does_not_hang(launched):
    x, sizes = jax.device_put((ones(1194, 1664), np.array([64, 0, 1000, 130], np.int32)))

    def on_each_cluster(x, sizes):
        results = []
        for glob in (None, "*_1x1_cooperative_*", "*_1x2_*"):
            with jaxgemm.options(kernel=glob):
                numbers = ragged.RAGGED_CONTRACTING
                results.append(jaxgemm.ragged_dot_general(x, x, sizes, numbers))
        return results

    results = jax.jit(on_each_cluster).lower(x, sizes).compile()(x, sizes)
    deadline = time.monotonic() + 10
    while not all(result.is_ready() for result in results):
        assert time.monotonic() < deadline, "the weight gradient hangs"
        time.sleep(0.01)
    assert launched.names_match("sm90_*_grouped_*")
    for result in results:
        assert np.array_equal(np.asarray(result, np.float32), repeated(sizes, 1664, 1664))
