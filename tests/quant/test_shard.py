"""`QuantizedArray.shard`, and quantizing and dequantizing sharded arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import NamedSharding, P
from jax.sharding import AxisType
from support import normal
from support.programs import collectives
from support.quantized_samples import assert_same_values, sample, samples, values_of

from jaxgemm import QuantizedArray, gemm, quantize

pytestmark = pytest.mark.usefixtures("on_xla")
AUTO, EXPLICIT = AxisType.Auto, AxisType.Explicit
KINDS = {"auto": (AUTO, AUTO), "explicit": (EXPLICIT, EXPLICIT), "mixed": (EXPLICIT, AUTO)}
dequantize = jax.jit(QuantizedArray.dequantize)


def make_mesh(kind):
    return jax.make_mesh((2, 4), ("x", "y"), KINDS[kind], devices=jax.devices("cpu"))


@pytest.fixture(params=KINDS)
def mesh(request):
    return make_mesh(request.param)


def shard_shapes(q):
    return [leaf.sharding.shard_shape(leaf.shape) for leaf in jax.tree.leaves(q)]


@settings(max_examples=10)
@given(st.data())
def test_any_sharding_keeps_the_values(data):
    q = data.draw(samples(lengths=(4, 24, 40, 64)))
    mesh = make_mesh(data.draw(st.sampled_from(list(KINDS))))
    spec = P(*data.draw(st.permutations(["x", "y", None]))[: q.ndim])
    assert_same_values(dequantize(q.shard(NamedSharding(mesh, spec))), values_of(q))


@pytest.mark.parametrize("traced", [False, True], ids=["eager", "jit"])
@pytest.mark.parametrize("named", [False, True], ids=["spec", "named"])
def test_leaves_follow_the_axes_of_the_array(mesh, traced, named):
    q = sample((6, 384), (1, 128), zero_point=True, order_shape=(384,))  # stored as [384, 6]

    def shard(q):
        return q.shard(NamedSharding(mesh, P("x", "y")) if named else P("x", "y"))

    with jax.set_mesh(None if named else mesh):
        placed = jax.jit(shard)(jax.device_put(q, NamedSharding(mesh, P()))) if traced else shard(q)
    assert placed.block == (32,)
    assert shard_shapes(placed) == [(48, 3), (3, 3), (3, 3), (384,)]
    assert_same_values(placed, values_of(q))


@pytest.mark.parametrize(
    ("shape", "block", "code_type", "new_block", "shards"),
    [
        ((512, 2), (128, 1), "int4", (128, 1), [(64, 2), (1, 2)]),
        ((512, 2), (None, 1), "int4", (None, 1), [(64, 2), (1, 2)]),
        ((64, 2), (128, 1), "int4", (128, 1), [(8, 2), (1, 2)]),
        ((320, 2), (128, 1), "int8", (16, 1), [(80, 2), (5, 2)]),
        ((40, 2), (16, 1), "int4", (16, 1), [(6, 2), (3, 2)]),
    ],
    ids=["whole blocks", "per channel", "one block", "short block", "cut runs"],
)
def test_blocks_are_refined_only_where_that_helps(shape, block, code_type, new_block, shards):
    q, sharding = sample(shape, block, code_type), NamedSharding(make_mesh("auto"), P("y"))
    template = jax.eval_shape(lambda q: q, q).shard(sharding)
    for placed in (template, q.shard(sharding)):
        assert (placed.block, shard_shapes(placed)) == (new_block, shards)
    assert_same_values(placed, values_of(q))


def test_numpy_leaves_go_straight_to_their_shards(mesh, monkeypatch):
    q, sent, device_put = sample((384, 8), (128, 1), zero_point=True), [], jax.device_put
    monkeypatch.setattr(jax, "device_put", lambda x, to: sent.append(x) or device_put(x, to))
    q.shard(NamedSharding(mesh, P("x", "y")))
    assert [type(leaf) for leaf in sent] == [np.ndarray] * 3


def test_a_sharded_array_can_be_sharded_again_on_its_own_mesh(mesh):
    q = sample((256, 8), (128, 1))
    placed = q.shard(NamedSharding(mesh, P("x"))).shard(P(("x", "y")))
    assert (placed.block, shard_shapes(placed)) == ((32, 1), [(16, 8), (1, 8)])
    assert_same_values(placed, values_of(q))


def test_one_device():
    device = jax.devices("cpu")[3]
    q = sample((32, 8), (16, 1), order_shape=(32,)).shard(jax.device_put(0, device).sharding)
    assert [leaf.devices() for leaf in jax.tree.leaves(q)] == [{device}] * 3


@pytest.mark.parametrize("block", [(32, 1), (1, 32), (None, 1)])
def test_dequantize_needs_no_collective(mesh, block):
    q, sharding = sample((128, 128), block, zero_point=True), NamedSharding(mesh, P("x", "y"))
    compiled = dequantize.lower(q.shard(sharding)).compile()
    assert not collectives(compiled)
    assert compiled.output_shardings.is_equivalent_to(sharding, 2)


def test_quantize_and_the_scales_gradient_need_no_collective(mesh):
    x = jax.device_put(normal((2, 8, 128), "float32"), NamedSharding(mesh, P("x", None, "y")))
    compress = jax.jit(jax.vmap(lambda x: quantize(x, jnp.uint4, block=(1, 32), symmetric=False)))
    assert not collectives(compress.lower(x).compile())
    q = compress(x)
    assert shard_shapes(q) == [(1, 16, 8), (1, 1, 8), (1, 1, 8)]
    assert_same_values(q, values_of(compress(np.asarray(x))))
    with jax.set_mesh(mesh):
        gradient = jax.jit(jax.grad(lambda q: q.dequantize().sum(), allow_int=True))
        assert not collectives(jax.jit(lambda q: gradient(q).scale).lower(q).compile())


def test_quantize_where_shards_cut_blocks_and_runs(mesh):
    x = normal((40, 6), "bfloat16")
    q = quantize(jax.device_put(x, NamedSharding(mesh, P("y", "x"))), jnp.int4, block=(16, 1))
    expected = quantize(x, jnp.int4, block=(16, 1))
    assert_same_values(q.dequantize(), expected.dequantize())
    assert_same_values(q.qvalue, expected.qvalue)


def test_collectives_move_packed_bytes(mesh):
    q = sample((256, 8), (32, 1)).shard(NamedSharding(mesh, P("y")))
    text = jax.jit(lambda q: q.shard(NamedSharding(mesh, P()))).lower(q).compile().as_text()
    gathered = [line for line in text.splitlines() if " all-gather(" in line]
    assert len(gathered) == 2 and any("u8[128,8]" in line for line in gathered)


def test_shard_map_sees_whole_quantized_arrays(mesh):
    q = sample((8, 384), (1, 128), zero_point=True)
    placed = q.shard(NamedSharding(mesh, P("x", "y")))
    specs = jax.tree.map(lambda leaf: leaf.sharding.spec, placed)
    local = jax.shard_map(dequantize, mesh=mesh, in_specs=(specs,), out_specs=P("x", "y"))
    assert_same_values(jax.jit(local)(placed), values_of(q))


def test_indexing_and_reshaping_keep_the_other_axes_split(mesh):
    q = sample((2, 64, 8), (32, 1))
    placed = q.shard(NamedSharding(mesh, P("x", None, "y")))
    for change in (lambda x: x[1, 3:40, :2], lambda x: x[0, np.array([5, 40])].T.reshape(4, 2, 2)):
        with jax.set_mesh(mesh):
            assert_same_values(jax.jit(change)(placed), change(values_of(q)))
    assert_same_values(placed[1, 3:40], values_of(q)[1, 3:40])  # eagerly, with no mesh set


@pytest.mark.parametrize(("block", "spec"), [((1, 32), P("y", "x")), ((16, 1), P(None, "y"))])
def test_rows_of_a_sharded_table(mesh, block, spec):
    q, tokens = sample((64, 64), block, zero_point=True), np.array([[5, 63], [40, 0]])
    with jax.set_mesh(mesh):
        lookup = jax.jit(lambda q, tokens: q[tokens].dequantize())
        rows = lookup(q.shard(spec), jax.device_put(tokens, P("x")))
    assert_same_values(rows, values_of(q)[tokens])


def test_fault_case_shard_cuts_a_group(mesh):
    scale = np.repeat(np.float16([[1], [2], [4]]), 64, 1)
    q = QuantizedArray(np.ones((384, 64), jnp.int4), scale, block=(128, 1))
    with jax.set_mesh(mesh):
        a = jax.device_put(np.ones((1, 384), np.float16), P(None, "x"))
        y = gemm(
            a,
            q.shard(P("x")),
            out_dtype=jnp.float32,
            out_sharding=None if mesh.are_all_axes_auto else P(),
        )
    assert_same_values(y, np.full((1, 64), 896))


@pytest.mark.parametrize(
    ("spec", "message"),
    [(P(None, "y"), "splits axis 1 into 4"), (P(None, None, "x"), "has 3 entries")],
)
def test_shardings_that_do_not_fit(spec, message):
    with pytest.raises(ValueError, match=message):
        sample((32, 6), (16, 1)).shard(NamedSharding(make_mesh("auto"), spec))


def test_other_bad_shardings():
    with pytest.raises(ValueError, match=r"jax\.set_mesh"):
        sample((32, 6), (16, 1)).shard(P("x"))
    with pytest.raises(TypeError, match=r"sharding must be a NamedSharding.* got 'x'"):
        sample((32, 6), (16, 1)).shard("x")
