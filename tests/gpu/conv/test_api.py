"""`conv_dgrad` and `conv_general_dilated` on the GPU: gradients, graphs and huge arrays."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import assert_all_exact, assert_exact, f64, in_float64
from support.conv_problem import BY_TMA, GATHERING

import jaxgemm
from tools.fuzz.oracles.conv import Case, random_case

pytestmark = pytest.mark.gpu

DGRAD, SAME = "sm90_wgmma_*_dgrad_*", ((1, 1), (1, 1))


def forms(launched):
    return sorted(name.split("_")[-2] for name in launched.names)


@pytest.mark.parametrize(("channels", "glob"), [(1, GATHERING), (8, BY_TMA)])
def test_dilation_with_stride_and_the_padding_convention(launched, channels, glob):
    cases = [
        (3, (0, 0), [1, 0, 10, 2, 100, 20, 4, 200, 40, 0, 400]),
        (1, (0, 1), [1, 2, 14, 20, 140, 200]),
        (1, "SAME", [1, 2, 14, 20, 140, 200]),
        (1, (1, 0), [2, 14, 20, 140, 200, 400]),
    ]
    dy = np.outer([1, 10, 100], np.ones(channels)).astype("bfloat16")
    w = np.multiply.outer([1, 2, 4], np.eye(channels)).astype("bfloat16")

    def along(step, dy, w, dilation, padding, width):
        def pair(own, other):
            return (own, other)[::step]

        return jaxgemm.conv_dgrad(
            dy.reshape(1, *pair(3, 1), channels),
            w.reshape(*pair(3, 1), channels, channels),
            (1, *pair(width, 1), channels),
            strides=pair(2, 1),
            padding=padding if padding == "SAME" else pair(padding, (0, 0)),
            dilation=pair(dilation, 1),
        ).reshape(width, channels)

    @jax.jit
    def run(dy, w):
        return [[along(step, dy, w, *x, len(dx)) for *x, dx in cases] for step in (1, -1)]

    with jaxgemm.options(kernel=glob):
        results = run(dy, w)
    assert launched.names_match(DGRAD) and launched.names_match(glob)
    assert_all_exact(results, [[np.outer(dx, np.ones(channels)) for *_, dx in cases]] * 2)


@pytest.mark.parametrize("first_seed", [0, 6, 12, 18])
def test_conv_dgrad_is_the_transpose_that_jax_finds(launched, first_seed):
    seeds, dtype = range(first_seed, first_seed + 6), "float16" if first_seed % 4 else "bfloat16"
    cases = [random_case(seed, for_dgrad=True, channels=(3, 8, 16, 72)) for seed in seeds]
    operands = [case.operands(dtype) for case in cases]

    def each(fn):
        return lambda operands: [fn(case, *x) for case, x in zip(cases, operands, strict=True)]

    ours = each(lambda case, x, w, dy: jaxgemm.conv_dgrad(dy, w, **case.dgrad_arguments))
    results = jax.jit(ours)(operands)
    assert launched.names_match(DGRAD) and len(launched.names) == len(cases)
    theirs = each(lambda case, *operands: case.vjp(lax.conv_general_dilated, *operands)[1])
    assert_all_exact(results, in_float64(theirs, operands))


def test_value_and_gradients(launched):
    case = Case((3, 15, 18, 24), (3, 3), 72, (2, 2), ((1, 1), (0, 1)))
    operands = case.operands()
    y, dx, dw = jax.jit(lambda *xs: case.vjp(jaxgemm.conv_general_dilated, *xs))(*operands)
    assert launched.names_match(f"sm90_wgmma_bf16{BY_TMA}")
    assert forms(launched) == ["dgrad", "fprop"]
    *exact, expected_dw = case.value_and_gradients(*operands)
    assert_all_exact([y, dx], exact)
    np.testing.assert_allclose(f64(dw), expected_dw, atol=2)  # cuDNN's, of sums near 60


@pytest.mark.parametrize("layout", ["HWIO", "HWOI"])
def test_a_transposed_convolution_and_its_data_gradient(launched, layout):
    case = Case((3, 7, 9, 72), (4, 4), 24, (1, 1), ((2, 2), (2, 1)), (2, 2), layout=layout)
    x, w, dy = case.operands("float16")
    results = jax.jit(lambda *xs: case.vjp(jaxgemm.conv_general_dilated, *xs)[:2])(x, w, dy)
    assert launched.names_match(f"sm90_wgmma_f16{BY_TMA}")
    assert forms(launched) == ["dgrad", "fprop"]
    assert_all_exact(results, (case.forward(x, w), case.data_gradient(dy, w)))


def test_accelerate_takes_the_data_gradient_of_lax(launched):
    case = Case((64, 56, 56, 128), (3, 3), 128, (2, 2), SAME)
    two = dataclasses.replace(case, input_shape=(2, *case.input_shape[1:]))
    _, w, dy = two.operands()

    def data_gradient(w, dy):
        x, tiled = jnp.zeros(case.input_shape, dy.dtype), jnp.tile(dy, (32, 1, 1, 1))
        return case.vjp(lax.conv_general_dilated, x, w, tiled)[1][-2:]

    result = jax.jit(jaxgemm.accelerate(data_gradient, strict=True))(w, dy)
    assert launched.names_match(DGRAD)
    assert_exact(result, two.data_gradient(dy, w))


def test_a_graph_replays_a_chain_with_new_values(launched):
    """Each kernel reads what the last wrote, and may start before that has ended."""
    case = Case((5, 19, 21, 16), (3, 3), 16, (2, 2), SAME)
    # Each channel has one tap and one source, so the values stay small.
    w = np.zeros(case.filter_shape, "bfloat16")
    for channel in range(16):
        w[channel % 3, channel // 3 % 3, (5 * channel + 3) % 16, channel] = (-1) ** channel

    @jax.jit
    def chain(x, w):
        for glob in (BY_TMA, GATHERING, BY_TMA):
            with jaxgemm.options(kernel=glob):
                y = case.call(jaxgemm.conv_general_dilated, x, w)
                x = jaxgemm.conv_dgrad(y, w, **case.dgrad_arguments)
        return x

    inputs, on_device = [np.asarray(case.operands(seed=x)[0]) for x in range(3)], jax.device_put(w)

    def handler_calls(x):
        launched.clear()
        # The first round keeps what the filter meets, and the others change nothing.
        assert_exact(chain(x, on_device), case.data_gradient(case.forward(x, w), w))
        return len(launched.names)

    handler_calls(inputs[0])
    assert launched.names_match("sm90_wgmma_*") and {*forms(launched)} == {"dgrad", "fprop"}
    # Freed buffers come back at the same addresses, so XLA replays what it has recorded.
    calls = [handler_calls(x) for x in inputs * 4]
    assert 0 in calls, f"no run was a replay; the handler was called {calls} times"


def test_results_and_inputs_past_2_to_the_31_elements(launched):
    """Each wide array takes 4.4 GB. A pixel keeps its image's number through both of them."""
    wide = Case((33, 256, 256, 1024), (1, 1), 8)
    channels = wide.input_shape[3]

    def there_and_back(x, spread, mean):
        strides = spread.shape[:2]
        y = jaxgemm.conv_dgrad(x, spread, wide.input_shape, strides=strides, padding="VALID")
        return wide.call(jaxgemm.conv_general_dilated, y, mean)

    @jax.jit
    def run(spread, mean):
        x = (1 + lax.broadcasted_iota("int32", (33, 128, 128, 8), 0)).astype("bfloat16")
        with jaxgemm.options(kernel=BY_TMA):
            x = there_and_back(x, spread, mean)
        with jaxgemm.options(kernel=GATHERING):
            x = there_and_back(x, spread[:1, :1], mean)
        return x[:, ::255, ::255]

    spread = np.full((2, 2, channels, 8), 1 / 8, "bfloat16")
    result = run(spread, np.full(wide.filter_shape, 1 / channels, "bfloat16"))
    assert forms(launched) == ["dgrad", "dgrad", "fprop", "fprop"]
    assert_exact(result, np.broadcast_to(np.arange(1, 34).reshape(-1, 1, 1, 1), result.shape))
