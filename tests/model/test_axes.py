"""Which leaves `quantize_model` takes, and in which blocks."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from support.quantized_models import blocks_in, packed_model, shaped

import jaxgemm
from jaxgemm import accelerate, explain, quantize, quantize_model

pytestmark = pytest.mark.by_gain

X, W = shaped(8, 256), shaped(256, 256)


@pytest.mark.parametrize(
    ("subscripts", "shape", "settings", "block"),
    [
        ("td,de", (256, 512), {}, (128, 1)),
        ("td,ed", (512, 320), {}, (128,)),
        ("td,de", (48, 512), {}, (None, 1)),
        ("td,dhw", (256, 4, 64), {}, (128, 1, 1)),
        ("td,hdw", (4, 256, 64), {"group": 32}, (32, 1)),
        ("thw,hwd", (4, 64, 256), {}, (2, None, 1)),
        ("thw,hwd", (4, 64, 256), {"group": None}, (None, None, 1)),
        ("thw,hwd", (4, 80, 256), {}, (2, None, 1)),
        ("thw,dhw", (256, 4, 64), {}, (2, None)),
        ("thw,hdw", (4, 256, 64), {"dtype": jnp.int8}, (2, 1, None)),
        ("etd,dehw->ethw", (256, 2, 4, 64), {"dtype": jnp.float8_e4m3fn}, (128, 1, 1, 1)),
    ],
)
def test_groups_lie_along_the_sum(subscripts, shape, settings, block):
    of_x, of_w = subscripts.partition("->")[0].split(",")
    sizes = {"t": 8} | dict(zip(of_w, shape, strict=True))
    x = shaped(*map(sizes.get, of_x))
    q = packed_model(lambda w, x: jnp.einsum(subscripts, x, w), shaped(*shape), x, **settings)
    assert (q.shape, q.block) == (shape, block)


def scanned(w, x):
    return lax.scan(lambda x, w: (jax.checkpoint(jnp.matmul)(x, w), None), x, w)[0]


def looped(w, x):
    return lax.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] @ w[c[0]]), (0, x))[1]


def routed(w, x):
    return lax.ragged_dot(x, w, jnp.array([3, 5]))


@jax.custom_jvp
def custom(w, x):
    return x @ w


custom.defjvp(lambda primals, tangents: (custom(*primals), tangents[1] @ primals[0]))

PROGRAMS = {
    "on the left": (lambda w, x: w @ x.T, W, (128,)),
    "cast": (lambda w, x: x @ w.astype(x.dtype).T, shaped(256, 256, dtype="float32"), (128,)),
    "merged": (lambda w, x: x @ w.reshape(256, -1), shaped(256, 4, 64), (128, 1, 1)),
    "merged sum": (lambda w, x: x @ w.reshape(256, -1), shaped(4, 64, 256), (2, None, 1)),
    "split": (lambda w, x: x @ jnp.split(w, 2, 1)[1], shaped(256, 512), (128, 1)),
    "scan": (scanned, shaped(3, 256, 256), (128, 1)),
    "scan inside": (lambda w, x: scanned(w.swapaxes(0, 1), x), shaped(256, 3, 256), (128, 1, 1)),
    "while": (looped, shaped(3, 256, 256), (128, 1)),
    "cond": (lambda w, x: lax.cond(x[0, 0] > 0, lambda: x @ w, lambda: x), W, (128, 1)),
    "custom rule": (jax.jit(custom), W, (128, 1)),
    "experts": (routed, shaped(2, 256, 256), (128, 1)),
    "experts, [out, in]": (lambda w, x: routed(w.mT, x), shaped(2, 256, 256), (128,)),
    "experts end to end": (
        lambda w, x: routed(w.reshape(2, 192, 256), x[:, :192]),
        shaped(384, 256),
        (128, 1),
    ),
    "gathered experts": (
        lambda w, x: jnp.einsum("td,tde->te", x, w[jnp.arange(8) % 2]),
        shaped(2, 256, 256),
        (128, 1),
    ),
    "tied": (lambda w, x: (x + w[jnp.arange(8)]) @ w.T, shaped(2048, 256), (128,)),
    "direct": (lambda w, x: jaxgemm.gemm(x, w, transpose_b=True), W, (128,)),
    "gated": (lambda w, x: jaxgemm.gated_gemm(x, w[0], w[1]), shaped(2, 256, 256), (128, 1)),
    "accelerated": (accelerate(scanned, where=lambda _: True), shaped(3, 256, 256), (128, 1)),
    "gradient": (
        lambda w, x: jax.grad(lambda x: jnp.tanh(scanned(w, x)).sum())(x),
        shaped(3, 256, 256),
        (128, 1),
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_weight_is_followed_to_its_product(name):
    fn, w, block = PROGRAMS[name]
    assert packed_model(fn, w, X).block == block


def test_routers_norms_tables_and_filters_stay_as_they_are():
    def model(p, tokens):
        def layer(x, w):
            x = jnp.einsum("td,d->td", x, w["norm"]) @ w["dense"] + w["bias"]
            gates, _ = lax.top_k(jax.nn.softmax(x @ w["router"]), 2)
            return x * gates[:, :1] + (x @ w["vector"])[:, None], None

        x = lax.scan(layer, p["table"][tokens], p["layers"])[0]
        x = lax.conv(x[:, :, None], p["filter"], (1,), "SAME")[..., 0]
        return (x @ p["head"]).argmax(-1), jnp.sort(x @ p["classes"])

    layers = dict.fromkeys(("norm", "bias", "vector"), shaped(2, 256))
    layers |= {"dense": shaped(2, 256, 256), "router": shaped(2, 256, 8)}
    params = {"table": W, "filter": shaped(256, 256, 1), "layers": layers, "name": "a model"}
    params |= {"head": shaped(256, 1040), "classes": shaped(256, 1024)}
    result = packed_model(model, params, shaped(8, dtype="int32"))
    assert blocks_in(result) == {"head": (128, 1), "layers.dense": (128, 1)}
    assert result["layers"]["router"] is layers["router"]


def test_a_router_whose_choice_is_made_in_the_next_turn():
    def model(p, x):
        def turn(scores, _):
            return x @ p["router"], scores.argmax(-1)

        return lax.scan(turn, jnp.zeros_like(x), length=2)[1], x @ p["dense"]

    assert list(blocks_in(packed_model(model, {"router": W, "dense": W}, X))) == ["dense"]


@pytest.mark.parametrize(
    ("fn", "why"),
    [
        (lambda w, x: x @ w + jnp.square(w).sum(), "square needs its values"),
        (lambda w, x: x @ (w[:, :128] @ w[:128]), "multiplied by another weight"),
        (lambda w, x: x[:, 7:] @ w[7:], "multiples of 32"),
        (lambda w, x: lax.scan(lambda w, _: (w * 2, x @ w), w, length=2)[1], "needs its values"),
    ],
)
def test_a_weight_that_would_be_dequantized_is_left_with_a_warning(fn, why):
    w = shaped(256, 256) if "32" not in why else shaped(512, 256)
    with pytest.warns(UserWarning, match=rf"params\['w'\]: .*{why}"):
        result = quantize_model(
            lambda p, x: fn(p["w"], x), {"w": w}, shaped(8, w.shape[0]), dtype=jnp.int4
        )
    assert result["w"] is w


@pytest.mark.parametrize(
    ("fn", "shape"),
    [
        (lambda w, x: jnp.einsum("td,dhw", x, w), (1024, 16, 64)),
        (lambda w, x: x @ w.reshape(1024, -1), (1024, 16, 64)),
        (lambda w, x: lax.map(lambda w: jnp.einsum("td,dhw", x, w), w), (2, 1024, 16, 64)),
    ],
)
def test_explain_and_strict_name_the_block_that_would_do(fn, shape):
    def by_hand(block):
        return jax.eval_shape(lambda w: quantize(w, jnp.int4, block=block), shaped(*shape))

    x, advice = shaped(8, 1024), "has block=(128, 1), and block=(128, 1, 1) would keep it packed"
    (found,) = explain(accelerate(fn), by_hand((128, 1)), x, device="H100").dequantizations
    assert advice in found.reason
    with pytest.raises(ValueError, match="dequantized") as error:
        jax.eval_shape(accelerate(fn, strict=True), by_hand((128, 1)), x)
    assert advice in str(error.value)
    assert not explain(accelerate(fn), by_hand((128, 1, 1)), x, device="H100").dequantizations


def test_no_block_is_named_where_none_would_help():
    q = jax.eval_shape(lambda w: quantize(w, jnp.int4, block=(16, 1)), W)
    (found,) = explain(accelerate(lambda w, x: x @ (w + 1)), q, X, device="H100").dequantizations
    assert found.reason == "add needs its values"
