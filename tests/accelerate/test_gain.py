"""Which products users' default routing takes. Each case stands for a measured gain or loss."""

import functools

import jax
import jax.numpy as jnp
import pytest
from jax import P, lax
from support.accelerated import array, assert_as_accurate_as_plain, gradient_of
from support.meshes import EXPLICIT, cpu_mesh
from support.programs import cuda_ops, spec

import jaxgemm
from jaxgemm import accelerate, explain
from jaxgemm._route.route import Verdict

pytestmark = pytest.mark.by_gain


def taken(fn, *args, device="H200"):
    return [entry.kernel != "xla" for entry in explain(fn, *args, device=device)]


def einsum(subscripts, dtype="bfloat16", **sizes):
    shapes = ([sizes[x] for x in axes] for axes in subscripts.partition("->")[0].split(","))
    return functools.partial(jnp.einsum, subscripts), *(spec(x, dtype) for x in shapes)


def matmul(m, n, k, dtype="bfloat16", then=lambda y: y, **settings):
    return lambda a, b: then(jnp.matmul(a, b, **settings)), spec((m, k), dtype), spec((k, n), dtype)


def swiglu(x, gate, up):
    return jax.nn.silu(x @ gate) * (x @ up)


LOSSES = {
    "tiny matrices in a large batch": einsum("nij,njk->nik", n=10**6, i=3, j=3, k=3),
    "a weighted sum": einsum("tkd,tk->td", t=16384, k=8, d=4096),
    "a short minor axis": einsum("BTKGH,BSKH->BTSKG", B=4, T=2048, S=2048, K=8, G=4, H=128),
    "outer products": einsum("bi,bj->bij", b=128, i=1024, j=1024),
    "small f32": matmul(64, 1024, 256, "float32", jnp.tanh),
    "a short K": matmul(8192, 8192, 16),
    "a vector that XLA reduces": einsum("nk,k->n", n=5413, k=1075),
    "large, aligned and bare": matmul(4096, 4096, 14336),
    "a ReLU, which cuBLAS applies": matmul(8192, 4096, 1024, then=jax.nn.relu),
    "a GELU in a pass that stays": matmul(8192, 3072, 768, then=lambda y: jax.nn.gelu(y).max(1)),
    "a small model's decoding": (swiglu, spec((4, 1024)), *[spec((1024, 3072))] * 2),
}
GAINS = {
    "odd sizes": matmul(4095, 4095, 4095),
    "a vocabulary": matmul(8192, 50257, 768),
    "true f32": matmul(3072, 3072, 3072, "float32", precision="highest"),
    "a GELU": matmul(8192, 3072, 768, then=jax.nn.gelu),
    "a gate": (swiglu, spec((8192, 1024)), *[spec((1024, 2048))] * 2),
    "a K that XLA pads to split": einsum("mk,nk->mn", m=26, n=2432, k=9560),
    "likewise against a vector": einsum("k,nk->n", n=6509, k=10123),
    "a weight that XLA transposes": einsum("br,hrd->bhd", b=32, r=1536, h=128, d=192),
}


@pytest.mark.parametrize("device", ["H100", "H200"])
@pytest.mark.parametrize("name", [*LOSSES, *GAINS])
def test_gains_are_taken_and_losses_are_left_on_purpose(name, device):
    fn, *args = (LOSSES | GAINS)[name]
    found = explain(accelerate(fn), *args, device=device)
    if name in GAINS:
        assert found.taken == len(found) == 1 and found.predicted_speedup > 1.1
    else:
        assert found.taken == 0 < len(found)
        assert all(x.on_purpose and "not predicted to gain" in x.reason for x in found)


def test_a_layer_that_xla_would_copy_from_its_stack_is_taken():
    x, stack = spec((8, 4096)), spec((4, 4096, 4096))

    @accelerate
    def scanned(x, stack):
        return lax.scan(jax.jit(lambda x, w: (x @ w, None)), x, stack)[0]

    @accelerate
    def indexed(x, stack):
        return lax.fori_loop(0, 4, lambda i, x: x @ stack[i], x)

    assert taken(scanned, x, stack) == taken(indexed, x, stack) == [True]
    assert taken(accelerate(jnp.matmul), x, spec((4096, 4096))) == [False]


def test_attention_is_taken_over_a_cache_that_xla_would_transpose_in_every_call():
    def attend(q, keys, new):
        keys = lax.dynamic_update_slice(keys, new, (0, 7, 0, 0))
        return jnp.einsum("bhgd,bshd->bhgs", q, keys), keys

    def looped(q, keys, new):
        return lax.scan(lambda keys, _: attend(q, keys, new)[::-1], keys, length=4)

    args = spec((8, 8, 4, 128)), spec((8, 1024, 8, 128)), spec((8, 1, 8, 128))
    assert taken(accelerate(attend), *args) == [True]
    assert taken(accelerate(looped), *args) == [False]  # the loop carries it in XLA's order


def test_short_siblings_are_left_to_xla_which_merges_them():
    weights = spec((1024, 2048)), spec((1024, 1024)), spec((1024, 1024))
    fn = accelerate(lambda x, *ws: [jnp.sin(x @ w).sum() for w in ws])
    assert taken(fn, spec((4, 1024)), *weights) == [False] * 3


def test_what_a_rule_returns_is_taken_to_feed_a_pass():
    @jax.custom_vjp
    def layer(x, w):
        return x @ w

    layer.defvjp(lambda x, w: (x @ w, w), lambda w, g: (jax.nn.gelu(g @ w.T), None))
    args = spec((8192, 3072)), spec((3072, 768))
    assert taken(jax.grad(accelerate(lambda *x: layer(*x).sum())), *args) == [False] * 2
    assert taken(accelerate(jax.grad(lambda *x: layer(*x).sum())), *args) == [True]


def test_a_drop_in_allows_for_a_pass_that_pads_for_xla():
    def drop_in(a, b):
        return jaxgemm.dot_general(a, b, (((1,), (0,)), ((), ())))

    args = spec((346, 7427)), spec((7427, 1301))
    assert taken(drop_in, *args) == [False]
    assert taken(jaxgemm.gemm, *args) == [True]


def test_a_fusion_that_xla_would_lose_counts_against_the_kernels():
    def ours(before):
        fn = accelerate(lambda x, w: before(x) @ w, where=lambda product: True)
        return explain(fn, spec((65536, 128)), spec((128, 128)), device="H200")[0].microseconds

    assert ours(jnp.sin) > 1.5 * ours(lambda x: x)
    assert ours(jax.nn.silu) == ours(lambda x: x)  # which is a pass for XLA too


def test_attentions_products_are_taken_or_left_together():
    def attention(length, where=None):
        fn = jax.grad(lambda *qkv: jax.nn.dot_product_attention(*qkv).sum(), (0, 1, 2))
        q, kv = (spec((8, length, heads, 64)) for heads in (32, 8))
        return taken(accelerate(fn, where=where), q, kv, kv)

    assert attention(1024) == [True] * 5
    assert attention(16) == [False] * 5
    answers = iter([False, None, None, None, None])
    assert attention(1024, lambda product: next(answers)) == [False] * 5


def test_an_awkward_result_is_transposed_where_that_makes_the_kernels_faster():
    fn, *args = einsum("abk,kc->acb", a=512, b=8, c=4095, k=4095)
    (entry,) = explain(accelerate(fn), *args, device="H200")
    assert entry.kernel.startswith("sm90_wgmma") and "XLA transposes the result" in entry.reason


def test_shards_are_judged_at_their_own_size():
    fn = jnp.matmul
    with jax.set_mesh(cpu_mesh([EXPLICIT], x=8)):
        a, b = spec((512, 4095)), spec((4095, 4095))
        split = jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=P("x"))
        counts = [cuda_ops(accelerate(fn), x, b)["jaxgemm_gemm"] for x in (a, split)]
    assert counts == [0, 1]  # XLA pads the weights to split K, but only for few rows


def test_with_grad_outside_each_backward_product_is_weighed_by_itself():
    loss = accelerate(lambda x, gate, up: (swiglu(x, gate, up) @ gate.T).sum())
    args = spec((8192, 1024)), *[spec((1024, 8192))] * 2
    assert taken(jax.grad(loss, (0, 1, 2)), *args) == [True] + [False] * 7


def test_tied_products_must_gain_enough_to_pay_for_their_derivatives():
    def loss(x, dispatch, gate, up, down):
        per_expert = functools.partial(jnp.einsum, "egci,eio->egco")
        inputs = jnp.einsum("gsec,gsd->egcd", dispatch, x)
        hidden = jax.nn.silu(per_expert(inputs, gate)) * per_expert(inputs, up)
        return jnp.sin(per_expert(hidden, down)).sum()

    args = spec((8, 1024, 1024)), spec((8, 1024, 8, 160)), *[spec((8, 1024, 4096))] * 2
    with jaxgemm.options(device="H100"):
        ops = cuda_ops(jax.grad(accelerate(loss), (0, 2, 3)), *args, spec((8, 4096, 1024)))
    assert ops["jaxgemm_gemm"] == 0


def test_a_product_is_judged_as_a_vmap_or_a_grad_outside_will_make_it():
    def layer(x, w, activation=jax.nn.gelu):
        return activation(w @ x)

    def looped(x, w):
        return lax.fori_loop(0, 2, lambda _, y: jax.jit(layer)(y, w) + x, jnp.zeros_like(x))

    rows, w = spec((8192, 768)), spec((768, 768))
    assert taken(accelerate(layer), spec((768,)), w) == [False]
    assert taken(jax.vmap(accelerate(layer), (0, None)), rows, w) == [True]
    assert taken(lambda xs, w: jax.vmap(lambda x: accelerate(lambda: layer(x, w))())(xs), rows, w)[
        0
    ]
    assert taken(jax.vmap(accelerate(looped), (0, None)), rows, w) == [False]  # the sum is a pass
    assert taken(jax.vmap(accelerate(looped), (0, None)), spec((8192, 767)), spec((767, 767))) == [
        True
    ]

    relu, columns = accelerate(functools.partial(layer, activation=jax.nn.relu)), spec((768, 8192))
    assert taken(relu, columns, w) == [False]
    assert taken(lambda *args: jax.vjp(relu, *args)[0], columns, w) == [True]


def test_quantized_weights_are_taken_at_any_size_and_symbolic_sizes_are_left():
    w = jax.eval_shape(lambda w: jaxgemm.quantize(w, "int4", block=(32, 1)), spec((64, 32)))
    assert taken(accelerate(jnp.matmul), spec((1, 64)), w) == [True]
    assert taken(jaxgemm.gemm, spec((1, 64)), w) == [True]
    x = spec((*jax.export.symbolic_shape("m"), 4095))
    (entry,) = explain(accelerate(jnp.matmul), x, spec((4095, 4095)), device="H200")
    assert entry.on_purpose and "symbolic" in entry.reason


def test_a_direct_call_goes_to_xla_only_where_that_is_clearly_faster():
    def kernel(size, **settings):
        with jaxgemm.options(**settings):
            return explain(jaxgemm.gemm, *[spec((size, size))] * 2, device="H200")[0]

    assert kernel(64).on_purpose and "XLA is predicted to be faster" in kernel(64).reason
    for entry in kernel(4096), kernel(64, kernel="*"), kernel(64, batch_invariant=True):
        assert entry.kernel.startswith("sm90_")


def test_a_drop_in_goes_to_xla_where_a_fusion_may_be_worth_more_than_the_kernels():
    def entry(k):
        product = functools.partial(jnp.einsum, "mk,kn->mn", _dot_general=jaxgemm.dot_general)
        return explain(product, spec((8192, k)), spec((k, 8192)), device="H200")[0]

    assert entry(256).on_purpose and "XLA may fuse" in entry(256).reason
    assert entry(2048).kernel.startswith("sm90_")


def test_a_thin_product_that_mostly_writes_misaligned_rows_is_left():
    def program(a, b):
        return jax.nn.relu(jnp.einsum("dba,cb->dac", jax.nn.soft_sign(a), b))

    shapes = spec((1842, 83, 21), jnp.float32), spec((961, 83), jnp.float32)
    assert not explain(accelerate(program), *shapes, device="H100").taken


def test_what_lowering_gives_back_to_xla_is_as_accurate(on_kernels, launched, monkeypatch):
    monkeypatch.setattr("jaxgemm._accelerate.taking._verdict", lambda *_: Verdict(None))
    args = array(24, 32), array(32, 32, seed=1), array(32, 32, seed=2)
    assert [x.fused for x in explain(accelerate(swiglu), *args)] == [("silu", "gate")]

    def fn(x, *ws):
        return swiglu(x, *ws) @ ws[0] / 3 + x

    assert_as_accurate_as_plain(accelerate(fn), fn, *args)
    assert_as_accurate_as_plain(gradient_of(accelerate(fn), args), gradient_of(fn, args), *args)
    assert not launched.names
