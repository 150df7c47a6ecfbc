"""`lax.all_gather` of a QuantizedArray under `shard_map`, as hand-written FSDP does it."""

import jax
import numpy as np
import pytest
from jax import P, lax
from jax.sharding import NamedSharding
from support import assert_exact
from support.accelerated import array, dense, dequantized, int4, run
from support.meshes import AUTO, EXPLICIT, cpu_mesh

from jaxgemm import QuantizedArray, accelerate, quantize


def per_channel(*shape):
    return run(lambda w: quantize(w, "int8", block=(None, 1), symmetric=False), array(*shape))


def with_order(q):
    orders = np.random.default_rng(0).random(q.shape[:-1]).argsort().astype("int32")
    return QuantizedArray(q.qvalue, q.scale, block=q.block, order=orders)


# The weight, the axis that is split and gathered, and whether it stays packed.
CASES = {
    "groups": (lambda: int4(64, 32), 0, True),
    "transposed": (lambda: int4(64, 32).T, 1, True),
    "one block for all shards": (lambda: int4(64, 32, block=(64, 1)), 0, True),
    "shared scales": (lambda: per_channel(64, 32), 0, True),
    "split scales": (lambda: per_channel(64, 32), 1, True),
    "stacked act-orders": (lambda: with_order(int4(4, 64, 32)), 0, True),
    "a cut run": (lambda: int4(32, 32), 0, False),
}


def reasons_for_unpacking(kind, q, axis, tiled=True, **settings):
    mesh, spec = cpu_mesh([kind], x=4), P(*[None] * axis, "x")

    @jax.shard_map(mesh=mesh, in_specs=spec, out_specs=P("x"), **settings)
    def fn(w):
        return lax.all_gather(w, "x", axis=axis, tiled=tiled)[None]

    q, w = q.shard(NamedSharding(mesh, spec)), jax.device_put(dense(q), NamedSharding(mesh, spec))
    with jax.set_mesh(mesh):
        assert_exact(run(lambda q: dense(accelerate(fn)(q)), q), run(fn, w))
        return dequantized(accelerate(fn), q)


@pytest.mark.parametrize("case", CASES)
def test_it_gathers_the_leaves(case):
    make, axis, stays_packed = CASES[case]
    assert (not reasons_for_unpacking(EXPLICIT, make(), axis)) == stays_packed


@pytest.mark.parametrize("settings", [{"tiled": False}, {"check_vma": False}], ids=str)
def test_other_ways_to_gather(settings):
    assert not reasons_for_unpacking(AUTO, per_channel(64, 32), 0, **settings)


def test_an_act_order_must_be_known_to_be_shared():
    q = with_order(int4(64, 32))
    assert not reasons_for_unpacking(AUTO, q, 1)
    assert "their own act-order" in reasons_for_unpacking(AUTO, q, 1, check_vma=False)[0]
