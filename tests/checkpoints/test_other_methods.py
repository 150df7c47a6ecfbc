"""AutoRound, Quark, LLM.int8, Gemma and the other labels of a layout give its exact values."""

import numpy as np
import pytest
from checkpoints import writing
from checkpoints.writing import assert_holds, auto_round_config, named, quark_config, rows, words

TENSOR, CHANNEL, GROUP = (None, None), (1, None), (1, 32)
MXFP4, MXFP8 = (rows("m", kind, GROUP, exponents=True) for kind in ("fp4", "fp8"))
GROUPS = {"qscheme": "per_group", "ch_axis": -1, "group_size": 32}


@pytest.mark.parametrize(
    ("config", "model"),
    [
        (writing.gptq_config(quant_method="gptq_marlin"), writing.gptq("m", sym=True)),
        (writing.awq_config(quant_method="auto_awq"), writing.awq("m")),
        ({"quant_method": "fbgemm_fp8"}, rows("m", "fp8", CHANNEL)),
        ({"quant_method": "mxfp8"}, MXFP8),
        (auto_round_config(), writing.gptq("m", sym=True)),
        (auto_round_config("auto_round", sym=False), writing.gptq("m", version=2)),
        (auto_round_config("auto_round:gptqmodel", sym=False), writing.gptq("m", version=2)),
        (auto_round_config("auto_round:auto_awq", sym=False), writing.awq("m")),
        (auto_round_config(None, data_type="mx_fp"), MXFP4),
        (auto_round_config(None, data_type="mx_fp", bits=8), MXFP8),
        (auto_round_config(None, data_type="fp", bits=8, group_size=0), rows("m", "fp8", TENSOR)),
        (auto_round_config(None, data_type="fp", bits=8, group_size=[16, 32]), writing.fp8("m")),
        (quark_config("fp8_e4m3"), rows("m", "fp8", TENSOR)),
        (quark_config("fp8_e4m3", qscheme="per_block", block_size=[16, 32]), writing.fp8("m")),
        (quark_config("int8", qscheme="per_channel", ch_axis=0), rows("m", "int8", CHANNEL)),
        (quark_config("fp4", scale_format="e8m0", **GROUPS), MXFP4),
    ],
)
def test_labels(load, config, model):
    assert_holds(load(config, model[0])["m.weight"], model[1])


def test_auto_rounds_settings_for_a_name_win_over_those_for_a_pattern(load):
    layers = {
        "a.up": writing.gptq("a.up", bits=8, sym=True),
        "b.up": writing.gptq("b.up", group_size=-1, sym=True),
        "b.down": writing.gptq("b.down", sym=True),
    }
    extra = {".*up.*": {"bits": 8}, "b.up": {"group_size": -1}, "gate": {"bits": 16}}
    tensors = {key: value for own, _ in layers.values() for key, value in own.items()}
    loaded = load(auto_round_config(extra_config=extra), tensors)
    for module, (_, expected) in layers.items():
        assert_holds(loaded[f"{module}.weight"], expected)


@pytest.mark.parametrize(
    ("dtype", "symmetric", "packing"),
    [("int4", True, "reorder"), ("int4", False, "order"), ("uint4", False, "reorder")],
)
def test_quarks_4_bit_integers(load, dtype, symmetric, packing):
    random, low = np.random.default_rng(0), -8 * (dtype == "int4")
    codes, zeros = (random.integers(low, low + 16, (k, 8)) for k in (64, 2))
    zeros, scale = zeros * (not symmetric), np.float16(random.uniform(0.1, 1, (2, 8)))
    columns = [0, 2, 4, 6, 1, 3, 5, 7] if packing == "reorder" else slice(None)
    packed, zero_point = (words(fields[:, columns] & 15, 4, 1) for fields in (codes, zeros))
    tensors = named("m", weight=packed, weight_scale=scale, weight_zero_point=zero_point)
    config = quark_config(dtype, symmetric=symmetric, **GROUPS)
    weight = load(config | {"export": {"pack_method": packing}}, tensors)["m.weight"]
    assert_holds(weight, (np.float32(codes - zeros.repeat(32, 0)) * scale.repeat(32, 0)).T)
    assert (weight.zero_point is None) == symmetric


def test_quarks_int8_zero_points_and_patterns(load):
    tensors = named(
        "m", weight=np.int8([[5, -7]]), weight_scale=np.float32([2]), weight_zero_point=np.int8([3])
    )
    own = quark_config("int8", symmetric=False)["global_quant_config"]
    config = quark_config("fp8_e4m3") | {"layer_quant_config": {"*m": own}}
    assert_holds(load(config, tensors)["m.weight"], [[4, -20]])
    with pytest.raises(ValueError, match="weight_zero_point is not all zeros"):
        load(quark_config("int8"), tensors)


def test_llm_int8(load):
    config = {"quant_method": "bitsandbytes", "load_in_8bit": True, "load_in_4bit": False}
    codes, expected = np.int8([[127, -3], [1, 2]]), np.float32([[63.5, -1.5], [2, 4]])
    tensors = named("c_fc", weight=codes, SCB=np.float32([63.5, 254]), weight_format=np.uint8(0))
    assert_holds(load(config, tensors)["c_fc.weight"], expected)
    assert_holds(load(config, tensors, model={"model_type": "gpt2"})["c_fc.weight"], expected.T)
    with pytest.raises(ValueError, match="weight_format is not 0"):
        load(config, tensors | {"c_fc.weight_format": np.uint8(2)})


def test_gemma(load):
    half, data = np.float32([[0.5]]), np.uint8([[0xE4, 0x1B]])
    tensors = {
        **named("two", embedding_quantized=data, embedding_scale=np.float32([[1, 2]])),
        **named("four", weight=data, weight_scale=half, input_activation_scale=np.float32(0)),
        **named("eight", weight=data.view(np.int8), weight_scale=half),
    }
    widths = {"tw": {"num_bits": 2}, "ight$": {"num_bits": 8}}
    loaded = load({"quant_method": "gemma", "module_quant_configs": widths}, tensors)
    assert_holds(loaded["two.weight"], [[-2, -1, 0, 1, 2, 0, -2, -4]])
    assert_holds(loaded["four.weight"], [[-2, 3, 1.5, -3.5]])
    assert_holds(loaded["eight.weight"], [[-14, 13.5]])
