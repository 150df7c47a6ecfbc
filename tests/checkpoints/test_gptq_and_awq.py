"""GPTQ and AWQ checkpoints load with their exact values, in the layout that the kernels want."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checkpoints import writing
from checkpoints.writing import BY_GPTQMODEL, assert_holds, awq_config, gptq_config, gptq_tensors
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from support import assert_exact

import jaxgemm


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("sym", [False, True])
@pytest.mark.parametrize("act_order", [False, True])
def test_gptq(load, bits, version, sym, act_order):
    tensors, expected = writing.gptq("m", bits=bits, version=version, sym=sym, act_order=act_order)
    format = "gptq" if version == 1 else "gptq_v2"
    config = gptq_config(bits, sym=sym, desc_act=act_order, format=format, **BY_GPTQMODEL)
    loaded = load(config, tensors)
    assert list(loaded) == ["m.weight"]
    assert_holds(loaded["m.weight"], expected)

    storage = loaded["m.weight"]._storage()
    assert storage.code_type.name == f"{'int' if sym else 'uint'}{bits}"
    assert (storage.codes.shape, storage.scale.shape) == ((96 * bits // 8, 24), (3, 24))
    assert storage.zero_point is None if sym else storage.zero_point.dtype == np.uint8
    if act_order:
        assert storage.order.tolist() == np.argsort(tensors["m.g_idx"], stable=True).tolist()
    else:
        assert storage.order is None


@pytest.mark.parametrize(("k", "n", "bits"), [(77, 13, 4), (77, 13, 8), (8, 1, 4)])
def test_gptq_with_a_short_last_group_and_part_full_words(load, k, n, bits):
    tensors, expected = writing.gptq("m", k, n, bits=bits, act_order=True)
    config = gptq_config(bits, desc_act=True, **BY_GPTQMODEL)
    assert_holds(load(config, tensors)["m.weight"], expected)


def test_one_group_is_a_scale_a_channel_and_needs_no_order(load):
    tensors, expected = writing.gptq("m", group_size=-1)
    weight = load(gptq_config(4, -1, desc_act=True, **BY_GPTQMODEL), tensors)["m.weight"]
    assert_holds(weight, expected)
    assert (weight.block, weight.order) == ((None,), None)


@pytest.mark.parametrize("others", [{}, {"desc_act": True, "static_groups": True}])
def test_g_idx_may_be_absent_when_groups_are_contiguous(load, others):
    tensors, expected = writing.gptq("m", sym=True)
    del tensors["m.g_idx"]
    assert_holds(load(gptq_config(**others), tensors)["m.weight"], expected)


def test_a_shuffled_g_idx_counts_whatever_the_config_says(load):
    tensors, expected = writing.gptq("m", sym=True, act_order=True)
    assert_holds(load(gptq_config(desc_act=False), tensors)["m.weight"], expected)


def test_layers_stack_even_if_one_happens_to_be_symmetric_and_in_order(load):
    first, expected_first = writing.gptq("a", sym=True)
    second, expected_second = writing.gptq("b", act_order=True)
    loaded = load(gptq_config(sym=False, desc_act=True, **BY_GPTQMODEL), first | second)
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *loaded.values())
    assert_holds(stacked, [expected_first, expected_second])


def test_zero_points_that_vary_are_used_whatever_sym_says(load):
    tensors, expected = writing.gptq("m")
    assert_holds(load(gptq_config(sym=True, **BY_GPTQMODEL), tensors)["m.weight"], expected)


def with_stored_zeros(word):
    tensors, _ = writing.gptq("m", 32, 8)
    return tensors | {"m.qzeros": np.uint32([[word]]).view(np.int32)}


@pytest.mark.parametrize("meta", [{}, {"meta": {"quantizer": "gptqmodel:0.8.1"}}])
def test_zero_points_that_autogptq_overwrote_are_an_error(load, meta):
    with pytest.raises(ValueError, match=r"safetensors: m\.qzeros has lost zero points"):
        load(gptq_config(**meta), with_stored_zeros(0xFFFFF345))


def test_wrapped_zero_points_need_a_known_writer(load):
    with pytest.raises(ValueError, match=r"m\.qzeros holds zero points of 0.* gptq_v2"):
        load(gptq_config(), with_stored_zeros(0x7777776F))
    weight = load(gptq_config(**BY_GPTQMODEL), with_stored_zeros(0x7777776F))["m.weight"]
    assert weight.zero_point.ravel().tolist() == [0, 8, 8, 8, 8, 8, 8, 8]


def test_a_wrap_in_the_top_field_means_the_same_to_every_writer(load):
    weight = load(gptq_config(), with_stored_zeros(0xF0123456))["m.weight"]
    assert weight.zero_point.ravel().tolist() == [7, 6, 5, 4, 3, 2, 1, 0]


DYNAMIC = {
    r"-:.*\.gate": {},
    r"layers\.1\.Up": {"group_size": 16},
    r"+:layers\.1\.": {"bits": 8, "sym": True},
    r"+:up": {"bits": 8},  # patterns match from the start, so this matches nothing
}


def dynamic_model():
    modules = {
        "layers.0.up": writing.gptq("layers.0.up"),
        "layers.1.Up": writing.gptq("layers.1.Up", group_size=16),
        "layers.1.down": writing.gptq("layers.1.down", bits=8, sym=True),
    }
    tensors = {key: array for arrays, _ in modules.values() for key, array in arrays.items()}
    return tensors, {f"{name}.weight": weight for name, (_, weight) in modules.items()}


def test_the_first_matching_dynamic_override_wins(load):
    tensors, expected = dynamic_model()
    gate = {"layers.1.gate.weight": np.ones((2, 96), np.float16)}
    loaded = load(gptq_config(dynamic=DYNAMIC, **BY_GPTQMODEL), tensors | gate)
    for key, weight in expected.items():
        assert_holds(loaded[key], weight)
    assert loaded["layers.1.down.weight"].code_type == np.int8
    assert isinstance(loaded["layers.1.gate.weight"], jax.Array)


def test_dynamic_keeps_the_quantizers_order_when_transformers_has_sorted_it(tmp_path):
    tensors, expected = dynamic_model()
    config = gptq_config(dynamic=DYNAMIC, **BY_GPTQMODEL)
    writing.save(tmp_path, config | {"dynamic": dict(sorted(DYNAMIC.items()))}, tensors)
    (tmp_path / "quantize_config.json").write_text(json.dumps(config))
    weight = jaxgemm.load_quantized(tmp_path)["layers.1.Up.weight"]
    assert_holds(weight, expected["layers.1.Up.weight"])


@pytest.mark.parametrize(
    ("model_type", "module", "inputs_first"),
    [
        ("gpt2", "h.0.attn.c_proj", True),
        ("gpt2", "lm_head", False),
        ("gpt_bigcode", "h.0.attn.c_proj", False),
        ("llama", "model.embed_tokens", True),
    ],
)
def test_layers_that_are_not_linear_keep_their_own_shape(load, model_type, module, inputs_first):
    tensors, expected = writing.gptq(module, sym=True)
    weight = load(gptq_config(), tensors, model_type=model_type)[f"{module}.weight"]
    assert_holds(weight, expected.T if inputs_first else expected)


@pytest.mark.parametrize(("k", "group_size"), [(96, 32), (96, -1), (77, 32)])
@pytest.mark.parametrize("sym", [False, True])
def test_awq(load, k, group_size, sym):
    tensors, expected = writing.awq("m", k, group_size=group_size, sym=sym)
    weight = load(awq_config(group_size, zero_point=not sym), tensors)["m.weight"]
    assert_holds(weight, expected)
    assert (weight.code_type.name, weight.zero_point is None) == ("int4" if sym else "uint4", sym)


def test_a_quantized_router_keeps_its_bias(load):
    bias = np.full(24, 7.01, np.float32)
    loaded = load(awq_config(), writing.awq("gate")[0] | {"gate.e_score_correction_bias": bias})
    np.testing.assert_array_equal(loaded["gate.e_score_correction_bias"], bias, strict=True)


def product(a, weight):
    return jaxgemm.gemm(a, weight, transpose_b=True, out_dtype="float32")


def ones(k):
    return np.ones((1, k), np.float16)


def k_over_two_devices():
    return NamedSharding(Mesh(jax.devices("cpu")[:2], ("k",)), P(None, "k"))


@pytest.mark.parametrize(("format", "expected"), [("gptq", 128), ("gptq_v2", 256)])
def test_zero_point_off_by_one(load, path, format, expected):
    stored = np.full((2, 64), 7)
    tensors = gptq_tensors("m", np.full((256, 64), 9), stored, np.full((2, 64), 0.5), version=2)
    weight = load(gptq_config(4, 128, checkpoint_format=format), tensors)["m.weight"]
    assert_exact(product(ones(256), weight), expected)


@pytest.mark.parametrize(("version", "format"), [(1, "gptq"), (2, "gptq_v2")])
def test_zero_point_wraps(load, path, version, format):
    zeros = np.tile([0, 15], (1, 32))
    tensors = gptq_tensors("m", np.full((128, 64), 3), zeros, np.ones((1, 64)), version=version)
    config = gptq_config(4, 128, checkpoint_format=format, **writing.BY_GPTQMODEL)
    weight = load(config, tensors)["m.weight"]
    assert_exact(product(ones(128), weight), np.tile([384, -1536], (1, 32)))


@pytest.mark.parametrize("sharded", [False, True])
def test_act_order_lost(load, path, sharded):
    scales, g_idx = np.repeat([[1], [4]], 64, 1), np.arange(256) % 2
    tensors = gptq_tensors("m", np.full((256, 64), 9), np.full((2, 64), 8), scales, g_idx)
    sharding = k_over_two_devices() if sharded else None
    weight = load(gptq_config(4, 128, desc_act=True), tensors, shardings=sharding)["m.weight"]
    a = jax.device_put(ones(256) * np.float16(1 - g_idx), sharding)
    assert_exact(jax.jit(product)(a, weight), 128)


def test_shard_cuts_a_group(load, path):
    scales = np.repeat([[1], [2], [4]], 64, 1)
    tensors = gptq_tensors("m", np.full((384, 64), 9), np.full((3, 64), 8), scales)
    weight = load(gptq_config(4, 128), tensors, shardings=k_over_two_devices())["m.weight"]
    assert_exact(jax.jit(product)(jax.device_put(ones(384), k_over_two_devices()), weight), 896)
