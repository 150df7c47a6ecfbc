"""`moe`, against a dense layer."""

import functools

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from jax import P, lax
from support.experts import FORMS, choices, dense, draw, ours, with_gradients
from support.meshes import AUTO, EXPLICIT, cpu_mesh
from support.programs import cuda_text

import jaxgemm
from tools.fuzz.oracles.bound import assert_as_accurate_as_plain, plain_and_truth, quick_jit

pytestmark = pytest.mark.usefixtures("on_xla")

TOKENS, K, WIDTH, HIDDEN, COUNT = (6,), 3, 16, 8, 4
SIZES = TOKENS, K, WIDTH, HIDDEN, COUNT
EXPERTS = choices(TOKENS, K, COUNT)
INT32 = np.iinfo(np.int32)


def assert_close(result, expected, tolerance=1e-4):
    check = functools.partial(np.testing.assert_allclose, rtol=tolerance, atol=tolerance)
    jax.tree.map(check, result, expected)


def assert_like_dense(transform, *args):
    assert_close(quick_jit(transform(ours))(*args), quick_jit(transform(dense))(*args))


@pytest.mark.parametrize(
    ("form", "sizes"),
    [
        ("gated", ((2, 5), 3, 13, 7, 5)),
        ("plain", ((9,), 1, 8, 5, 3)),
        ("halves", ((), 6, 5, 3, 2)),
        ("gpt_oss", SIZES),
    ],
)
def test_values_and_gradients_for_any_routing(form, sizes):
    floats, keywords = draw(*sizes, **FORMS[form])
    tokens, k, *_, count = sizes
    run = quick_jit(with_gradients(ours, **keywords))
    example = floats, choices(tokens, k, count), np.int32(0)
    _, truth = plain_and_truth(with_gradients(dense, **keywords), *example)
    experts = st.integers(-1, count + 2) | st.sampled_from([INT32.min, INT32.max])

    @hypothesis.settings(max_examples=40)
    @hypothesis.given(
        arrays(np.int32, (*tokens, k), elements=experts), st.sampled_from([0, 2, -1, INT32.min])
    )
    @hypothesis.example(example[1], 0)
    def check(experts, offset):
        args = floats, experts, np.int32(offset)
        assert_close(run(*args), truth(*args))

    check()


def test_bf16_is_as_accurate_as_a_dense_layer():
    floats, _ = draw((64,), 4, 32, 32, 4, "bfloat16", biased=True)
    steps = with_gradients(ours), with_gradients(dense)
    assert_as_accurate_as_plain(*steps, floats, choices((64,), 4, 4))


def test_the_result_has_the_type_of_x():
    floats, _ = draw(*SIZES, biased=True)
    floats["x"] = floats["x"].astype(jnp.bfloat16)
    y, slopes = jax.eval_shape(with_gradients(ours), floats, EXPERTS.astype(np.uint8))
    assert y.dtype == jnp.bfloat16
    assert all(slopes[name].dtype == x.dtype for name, x in floats.items())


@pytest.mark.parametrize("empty", range(5))
def test_size_zero(empty):
    tokens, *rest = (0 if axis == empty else size for axis, size in enumerate((6, *SIZES[1:])))
    floats, _ = draw((tokens,), *rest, biased=True)
    assert_like_dense(with_gradients, floats, np.zeros((tokens, rest[0]), np.int32))


def test_a_nan_stays_with_its_token_and_its_experts():
    floats, _ = draw(*SIZES, biased=True)
    experts = EXPERTS % 3
    experts[0], experts[1, 0] = 0, COUNT
    run = quick_jit(with_gradients(ours))
    y, slopes = run(floats, experts)
    floats["x"][0, 0] = floats["weights"][1, 0] = np.nan
    for name in floats.keys() - {"x", "weights"}:
        floats[name][3] = np.nan  # an idle expert
    spoiled, spoiled_slopes = run(floats, experts)
    assert np.isnan(spoiled[0]).all()
    np.testing.assert_array_equal(spoiled[1:], y[1:])
    for name in floats:
        np.testing.assert_array_equal(spoiled_slopes[name][1:], slopes[name][1:])


def test_quantized_experts_stay_packed(native):
    floats, _ = draw(TOKENS, K, 64, 64, COUNT, "bfloat16")
    quantize = quick_jit(lambda w: jaxgemm.quantize(w, "int4", block=(32, 1)))
    packed = {name: quantize(floats.pop(name)) for name in ("w_gate", "w_up", "w_down")}

    def step(layer):
        return lambda floats, w: with_gradients(lambda x: layer(x | w, EXPERTS))(floats)

    assert_as_accurate_as_plain(step(ours), step(dense), floats, packed)
    for fn in (step(ours), jaxgemm.accelerate(step(ours))):
        explanation = jaxgemm.explain(fn, floats, packed, device="H100")
        assert not explanation.dequantizations
        assert explanation.taken == 6


@pytest.mark.parametrize(("form", "products"), [("gated", 9), ("gpt_oss", 8)])
def test_training_has_no_scatter_and_repeats_no_product(for_h100, form, products):
    """Each bias takes one more for its gradient."""
    floats, keywords = draw(*SIZES, "bfloat16", **FORMS[form])
    for layer in (ours, jaxgemm.accelerate(ours)):
        text = cuda_text(with_gradients(layer, **keywords), floats, EXPERTS)
        assert "scatter" not in text
        explanation = jaxgemm.explain(with_gradients(layer, **keywords), floats, EXPERTS)
        assert len(explanation) == explanation.taken == products


def test_training_keeps_only_the_arguments_the_routing_and_the_gates_arguments():
    floats, _ = draw(*SIZES, "bfloat16")
    kept = jax.eval_shape(lambda x: jax.vjp(lambda x: ours(x, EXPERTS), x)[1], floats)
    shapes = sorted(x.shape for x in jax.tree.leaves(kept) if x.ndim > 1)
    arguments = [x.shape for name, x in floats.items() if name != "weights"]
    assert shapes == sorted(arguments + [(EXPERTS.size, HIDDEN)] * 2)


@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)])
def test_vmap(axes):
    floats, _ = draw(*SIZES, gated=False)
    batch = jax.tree.map(lambda x: np.stack([x, x[::-1]]), (floats, EXPERTS))
    args = [
        x if axis is None else y for x, y, axis in zip((floats, EXPERTS), batch, axes, strict=True)
    ]
    assert_like_dense(lambda layer: jax.vmap(with_gradients(layer), axes), *args)


def test_forward_over_reverse_through_scan_and_remat():
    def transform(layer):
        def twice(floats):
            body = jax.checkpoint(lambda x, _: (layer(floats | {"x": x}, EXPERTS), None))
            return lax.scan(body, floats["x"], length=2)[0]

        return lambda floats: jax.jvp(with_gradients(twice), (floats,), (floats,))

    floats, _ = draw(*SIZES, gated=False, biased=True)
    assert_like_dense(transform, jax.tree.map(lambda x: x / 2, floats))


def test_under_a_checkpoint_that_saves_products():
    def transform(layer):
        return with_gradients(jax.checkpoint(layer, policy=jax.checkpoint_policies.dots_saveable))

    assert_like_dense(transform, draw(*SIZES, biased=True)[0], EXPERTS)


def test_a_symbolic_number_of_tokens():
    floats, keywords = draw(*SIZES, **FORMS["gpt_oss"])
    specs = dict.fromkeys(floats, "...") | {"x": "t, _", "weights": "t, _", "w_gate": None}
    types = jax.export.symbolic_args_specs((floats, EXPERTS), (specs, "t, _"))
    exported = jax.export.export(jax.jit(with_gradients(ours, **keywords)))(*types)
    assert_close(exported.call(floats, EXPERTS), with_gradients(dense, **keywords)(floats, EXPERTS))


@pytest.mark.parametrize("kind", [AUTO, EXPLICIT, "shard_map"])
def test_experts_and_tokens_on_a_mesh(kind):
    floats, _ = draw(*SIZES, gated=False, biased=True)
    del floats["w_gate"]
    specs = {name: P("x" if name in ("x", "weights") else "y") for name in floats}, P("x")

    def whole(floats, experts, offset=None):
        return ours(floats | {"w_gate": None}, experts, offset)

    @jax.shard_map(in_specs=specs, out_specs=P("x"))
    def by_shard(floats, experts):
        return lax.psum(whole(floats, experts, lax.axis_index("y") * COUNT // 2), "y")

    expected = quick_jit(with_gradients(whole))(floats, EXPERTS)
    with jax.set_mesh(cpu_mesh([AUTO if kind == AUTO else EXPLICIT] * 2, x=2, y=2)):
        step = quick_jit(with_gradients(by_shard if kind == "shard_map" else whole))
        result = step(*jax.device_put((floats, EXPERTS), specs))
    assert_close(result, expected)


def zeros(*shape, dtype="float32"):
    return np.zeros(shape, dtype)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"x": zeros(6, 16, dtype="int32")}, TypeError, "x has dtype int32"),
        ({"x": zeros(5, 16)}, ValueError, "same leading axes"),
        ({"x": [1.0]}, TypeError, "x must be"),
        ({"experts": zeros(6, 3), "weights": EXPERTS}, TypeError, "other order"),
        ({"experts": EXPERTS[:, 0]}, ValueError, "k is 1"),
        ({"weights": zeros(6, 2)}, ValueError, "one weight for each choice"),
        ({"w_up": zeros(16, 8)}, ValueError, r"w_up has shape \(16, 8\)"),
        ({"w_up": zeros(4, 16, 16)}, ValueError, r"\(4, 16, 8\).*gate_up"),
        ({"w_gate": zeros(3, 16, 8)}, ValueError, "w_gate has shape"),
        ({"w_down": zeros(4, 8, 16, dtype="int8")}, TypeError, "QuantizedArray"),
        ({"w_down": None}, TypeError, "w_down must be"),
        ({"b_down": zeros(16)}, ValueError, r"b_down .* \(4, 16\)"),
        ({"w_gate": None, "b_gate": zeros(4, 8)}, ValueError, "w_gate is None"),
        ({"gate_up": "halves"}, ValueError, "Pass w_gate=None"),
        ({"gate_up": True}, ValueError, "gate_up must be one of"),
        ({"activation": "swiglu"}, ValueError, "'gpt_oss'"),
        ({"activation": "gpt_oss", "w_gate": None}, ValueError, "needs a gate"),
        ({"limit": 0}, ValueError, "positive"),
        ({"limit": "7"}, TypeError, "Python number"),
        ({"group_offset": 1.0}, TypeError, "group_offset must be an integer"),
    ],
)
def test_errors(changes, error, message):
    with pytest.raises(error, match=message):
        jaxgemm.moe(**draw(*SIZES)[0] | {"experts": EXPERTS} | changes)
