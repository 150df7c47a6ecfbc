"""compressed-tensors checkpoints of every format and strategy load with their exact values."""

import numpy as np
import pytest
from checkpoints import writing
from checkpoints.writing import E4M3, assert_holds, ct_config, ct_group, ct_integers, named

BLOCKS = {"tensor": (None, None), "channel": (1, None), "group": (1, 32), "block": (8, 32)}


@pytest.mark.parametrize("format", ["pack-quantized", "int-quantized"])
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("strategy", BLOCKS)
@pytest.mark.parametrize("symmetric", [True, False])
def test_integers(load, format, bits, strategy, symmetric):
    block, packed = BLOCKS[strategy], format == "pack-quantized"
    tensors, expected = ct_integers(
        "m", 77, 13, bits=bits, block=block, packed=packed, symmetric=symmetric
    )
    loaded = load(ct_config(format, ct_group(bits, block, symmetric=symmetric)), tensors)
    assert list(loaded) == ["m.weight"]
    assert_holds(loaded["m.weight"], expected)

    storage = loaded["m.weight"]._storage()
    assert storage.code_type.name == f"int{bits}"
    assert storage.zero_point is None if symmetric else storage.zero_point.dtype == np.int8
    if bits == 4 or strategy == "group":
        assert storage.shape == (77, 13)


@pytest.mark.parametrize("strategy", BLOCKS)
def test_floats(load, strategy):
    tensors, expected = writing.fp8("m", block=BLOCKS[strategy], scale_name="weight_scale")
    config = ct_config("float-quantized", ct_group(8, BLOCKS[strategy], type="float"))
    assert_holds(load(config, tensors)["m.weight"], expected)


def test_mxfp4(load):
    parts, expected = writing.mxfp4("", leading=())
    packed = parts["blocks"].reshape(24, 48)
    config = ct_config("mxfp4-pack-quantized", ct_group(4, type="float"))
    loaded = load(config, named("m", weight_packed=packed, weight_scale=parts["scales"]))
    assert_holds(loaded["m.weight"], expected)


def test_mxfp8(load):
    codes = np.full((1, 64), 3, E4M3)
    config = ct_config("mxfp8-quantized", ct_group(8, type="float"))
    loaded = load(config, named("m", weight=codes, weight_scale=np.uint8([[126, 129]])))
    assert_holds(loaded["m.weight"], [[1.5] * 32 + [12] * 32])


@pytest.mark.parametrize(
    ("actorder", "bits", "packed"), [("group", 4, True), ("dynamic", 8, True), (True, 8, False)]
)
def test_act_order(load, actorder, bits, packed):
    tensors, expected = ct_integers("m", bits=bits, packed=packed, symmetric=False, act_order=True)
    group = ct_group(bits, symmetric=False, actorder=actorder)
    config = ct_config("pack-quantized" if packed else "int-quantized", group)
    assert_holds(load(config, tensors)["m.weight"], expected)


@pytest.mark.parametrize(
    ("actorder", "extra"), [("weight", {}), ("group", {"m.weight_g_idx": np.int32([-1] * 96)})]
)
def test_act_order_that_leaves_the_groups_contiguous(load, actorder, extra):
    tensors, expected = ct_integers("m")
    config = ct_config("pack-quantized", ct_group(actorder=actorder))
    weight = load(config, tensors | extra)["m.weight"]
    assert_holds(weight, expected)
    assert weight.order is None


def test_early_releases_saved_zero_points_unpacked(load):
    tensors, expected = ct_integers("m", symmetric=False)
    unpacked = ct_integers("m", symmetric=False, packed=False)[0]["m.weight_zero_point"]
    config = ct_config("pack-quantized", ct_group(symmetric=False))
    assert_holds(load(config, tensors | {"m.weight_zero_point": unpacked})["m.weight"], expected)


def test_early_releases_saved_the_zeros_of_symmetric_weights(load):
    tensors, expected = ct_integers("m")
    loaded = load(ct_config(), tensors | {"m.weight_zero_point": np.zeros((24, 3), np.int8)})
    assert list(loaded) == ["m.weight"]
    assert_holds(loaded["m.weight"], expected)


def test_experts_on_a_leading_axis(load):
    (first, a), (second, b) = (ct_integers(seed, symmetric=False) for seed in "ab")
    tensors = {f"m{key[1:]}": np.stack([first[key], second[f"b{key[1:]}"]]) for key in first}
    tensors["m.weight_shape"] = np.int64([2, 24, 96])
    config = ct_config("pack-quantized", ct_group(symmetric=False))
    assert_holds(load(config, tensors)["m.weight"], [a, b])


def test_a_module_takes_its_group_by_name_then_pattern_then_class(load):
    modules = {
        "mlp.up": ct_integers("mlp.up", block=(1, 16)),
        "mlp.down": writing.fp8("mlp.down", block=(1, None), scale_name="weight_scale"),
        "attn.mlp": ct_integers("attn.mlp"),
        "embed_tokens": ct_integers("embed_tokens", bits=8),
    }
    packed, floats = {"format": "pack-quantized"}, {"format": "float-quantized"}
    config = ct_config(
        "mixed-precision",
        ct_group() | packed,
        ct_group(8, (1, None), type="float", targets=["re:mlp"]) | floats,
        ct_group(4, (1, 16), targets=["mlp.up"]) | packed,
        ct_group(8, targets=["Embedding"]) | packed,
        {"targets": ["LlamaAttention"], "weights": None},
    )
    loaded = load(config, {k: v for tensors, _ in modules.values() for k, v in tensors.items()})
    for module, (_, expected) in modules.items():
        assert_holds(loaded[f"{module}.weight"], expected)


def test_scales_of_activations_are_returned_uncast(load):
    extra = {"m.input_scale": np.float32([0.1]), "m.input_zero_point": np.int8([3])}
    extra["attn.k_scale"] = np.float32([0.3])
    loaded = load(ct_config(), ct_integers("m")[0] | extra, dtype="bfloat16")
    for key, array in extra.items():
        np.testing.assert_array_equal(loaded[key], array, strict=True)
