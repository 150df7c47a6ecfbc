"""Format version 1: the leaves' names and bytes, and Orbax and Equinox on top of them."""

import gc
import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
from jax import NamedSharding, P
from support.quantized_samples import assert_same_values, sample, values_of

from jaxgemm import QuantizedArray


def names(q):
    return [key.name for (key,), _ in jax.tree.leaves_with_path(q)]


def template_of(tree):
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding), tree)


def save(folder, tree):
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder / "saved", tree)


def restore(folder, template):
    with ocp.StandardCheckpointer() as checkpointer:
        return checkpointer.restore(folder / "saved", template)


@pytest.mark.parametrize(
    ("q", "expected"),
    [
        (
            sample((64, 8), (32, 1), "int8", zero_point=True, order_shape=(64,)),
            "qvalue scale zero_point order",
        ),
        (sample((3, 8, 64), (1, 32), "int8", order_shape=(64,)), "qvalue scale order_axis1"),
        (sample((64, 8), (None, 1), "float8_e5m2"), "qvalue_float8_e5m2 scale"),
        (sample((64, 8), (32, 1), "int4"), "qvalue_int4_pack2 scale"),
        (sample((8, 64), (1, 32), "uint4"), "qvalue_uint4_pack2_axes1x0 scale"),
        (sample((41, 8), (32, None), "int8"), "qvalue_block32xall scale"),
        (sample((41, 8), (32, 1), "int4"), "qvalue_int4_pack2_fill7_block32x1 scale"),
    ],
)
def test_the_names_of_version_1(q, expected):
    assert names(q) == expected.split()


def test_the_bytes_of_version_1():
    codes = np.array([*range(-8, 8), 1, 2])[:, None].astype(jnp.int4)
    packed, _ = jax.tree.leaves(QuantizedArray(codes, 1.0, block=(None, 1)))
    assert packed.tobytes().hex() == "08192a3b4c5d6e7f" + "0102000000000000"


def test_leaves_that_look_alike_mean_the_same():
    """Pours each array's leaves into every template with the same names and shapes."""
    alike = {}
    sizes = [1, 9, 15, 16, 32, None]
    for shape, block, code_type, ordered, transposed in itertools.product(
        itertools.product([16, 30, 32], repeat=2),
        itertools.product(sizes, repeat=2),
        ["int4", "uint4", "int8"],
        [False, True],
        [False, True],
    ):
        if ordered and shape[0] != shape[1]:
            continue
        q = sample(shape, block, code_type, order_shape=shape[:1] if ordered else None)
        q = q.T if transposed else q
        leaves, structure = jax.tree.flatten(q)
        first = alike.setdefault((*names(q), *(leaf.shape for leaf in leaves)), q)
        if first is not q:
            assert_same_values(structure.unflatten(jax.tree.leaves(first)), values_of(first))


def test_orbax_restores_every_kind(tmp_path):
    mxfp4 = sample((8, 64), (1, 32), "float4_e2m1fn")
    arrays = {
        "gptq": sample((2, 41, 8), (16, 1), "uint4", zero_point=True, order_shape=(2, 41)),
        "mxfp4": QuantizedArray(mxfp4.qvalue, mxfp4.scale.astype(jnp.float8_e8m0fnu), block=(32,)),
        "e4m3": sample((40, 40), (16, 16), "float8_e4m3fn").T,
        "e5m2": sample((8, 8), (None, None), "float8_e5m2").astype(jnp.bfloat16),
        "int8": sample((8, 8), (None, 1), "int8"),
    }
    placed = jax.device_put(arrays)
    save(tmp_path, placed)
    restored = restore(tmp_path, template_of(placed))
    for name, q in arrays.items():
        assert (restored[name].dtype, restored[name].scale.dtype) == (q.dtype, q.scale.dtype)
        assert_same_values(restored[name], values_of(q))


def test_orbax_restores_into_shards(tmp_path):
    q = jax.device_put(sample((8, 256), (1, 32)))
    save(tmp_path, {"w": q})
    sharding = NamedSharding(jax.make_mesh((4,), ("x",), devices=jax.devices("cpu")), P(None, "x"))
    restored = restore(tmp_path, {"w": template_of(q).shard(sharding)})["w"]
    assert restored.dequantize().sharding.is_equivalent_to(sharding, 2)
    assert_same_values(restored, values_of(q))


@pytest.mark.parametrize(
    ("saved", "template"),
    [
        (sample((32, 8), (16, 1), "int4"), sample((32, 8), (16, 1), "uint4")),
        (sample((32, 8), (16, 1), "int8"), sample((32, 8), (16, 1), "uint8")),
        (sample((32, 8), (None, 1)), sample((31, 8), (None, 1))),
        (sample((32, 32), (16, 1)), sample((32, 32), (1, 16))),
        (sample((48, 8), (32, 1)), sample((48, 8), (24, 1))),
        (sample((64, 8), (32, 1)), sample((64, 8), (16, 1))),
        (sample((32, 8), (16, 1), zero_point=True), sample((32, 8), (16, 1))),
        (sample((32, 8), (16, 1), order_shape=(32,)), sample((32, 8), (16, 1))),
        (sample((32, 8), (16, 1)), sample((32, 8), (16, 1), zero_point=True)),
    ],
    ids=[
        "4-bit type",
        "8-bit type",
        "filler",
        "axes",
        "short block",
        "block",
        "zero point",
        "order",
        "no zero point",
    ],
)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_orbax_refuses_a_template_of_another_meaning(tmp_path, saved, template):
    save(tmp_path, {"w": jax.device_put(saved)})
    with pytest.raises(ValueError, match=r"do not match|not compatible"):
        restore(tmp_path, {"w": template_of(jax.device_put(template))})
    gc.collect()  # Orbax abandons its other reads, which warn when they are collected


def test_equinox_can_partition_it_and_replace_its_scale():
    q = sample((32, 32), (16, 1), zero_point=True)
    assert_same_values(eqx.combine(*eqx.partition(q, eqx.is_inexact_array)), values_of(q))
    doubled = eqx.tree_at(lambda q: q.scale, q, replace_fn=lambda scale: 2 * scale)
    assert_same_values(doubled, 2 * values_of(q))
