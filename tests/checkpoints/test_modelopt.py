"""ModelOpt checkpoints load with their exact values, whichever file describes them."""

import json

import numpy as np
import pytest
from checkpoints import writing
from checkpoints.writing import assert_holds, named

import jaxgemm

FP8, EXPECTED = writing.rows("m", "fp8", (None, None))


def config(algo, **others):
    return {"quant_method": "modelopt", "quant_algo": algo, **others}


def save_own_file(folder, encoding="utf-8", **settings):
    text = json.dumps({"producer": {"name": "modelopt"}, "quantization": settings}, indent=2)
    (folder / "hf_quant_config.json").write_text(text, encoding=encoding, newline="\r\n")


@pytest.mark.parametrize(
    ("algo", "kind", "block"),
    [
        ("FP8_PER_CHANNEL_PER_TOKEN", "fp8", (1, None)),
        ("MXFP8", "fp8", (1, 32)),
        ("W4A8_MXFP4_FP8", "fp4", (1, 32)),
        ("W8A16", "int8", (1, None)),
        ("INT8_PB_WO", "int8", (1, 16)),
    ],
)
def test_algorithms(load, algo, kind, block):
    tensors, expected = writing.rows("m", kind, block, exponents="MX" in algo)
    assert_holds(load(config(algo, group_size=block[1]), tensors)["m.weight"], expected)


@pytest.mark.parametrize(("size", "shape"), [(16, (2, 1, 4, 1)), (16, (2, 4)), (None, ())])
def test_squares(load, size, shape):
    tensors, expected = writing.rows("m", "fp8", (size, size))
    tensors["m.weight_scale"] = tensors["m.weight_scale"].reshape(shape)
    assert_holds(load(config("fp8_pb_wo", group_size=size), tensors)["m.weight"], expected)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("in_config", [None, {"quant_algo": "FP8", "config_groups": {}}])
def test_its_own_file_as_editors_save_it(load, tmp_path, in_config, encoding):
    save_own_file(tmp_path, encoding, quant_algo="FP8")
    loaded = load(in_config, FP8 | named("m", input_scale=np.float32([3])))
    assert_holds(loaded["m.weight"], EXPECTED)
    assert loaded["m.input_scale"] == 3


def test_files_that_disagree_are_both_named(load, tmp_path):
    save_own_file(tmp_path, quant_algo="MXFP8")
    with pytest.raises(ValueError, match=r'hf_quant_config\.json: .* "MXFP8", but .* is "FP8"'):
        load(config("FP8"), FP8)


def test_its_own_file_is_a_leftover_beside_another_method(load, tmp_path):
    save_own_file(tmp_path, quant_algo="NVFP4")
    assert_holds(load(writing.fp8_config(None), FP8)["m.weight"], EXPECTED)


def test_its_own_file_may_describe_the_kv_cache_alone(load, tmp_path):
    save_own_file(tmp_path, quant_algo=None, kv_cache_quant_algo="FP8")
    assert load(None, {"m.weight": np.float32([2])})["m.weight"] == 2


def test_mixed_precision(load, tmp_path):
    expert, expected = writing.rows("experts.0.w1", "fp4", (1, 32), exponents=True)
    layers = {"m": {"quant_algo": "FP8"}, "experts": {"quant_algo": "MXFP4"}}
    loaded = load(config("MIXED_PRECISION", quantized_layers=layers), FP8 | expert)
    assert_holds(loaded["m.weight"], EXPECTED)
    assert_holds(loaded["experts.0.w1.weight"], expected)
    del layers["m"]
    writing.save(tmp_path, config("MIXED_PRECISION", quantized_layers=layers), FP8)
    with pytest.raises(ValueError, match=r"m\.weight is quantized, but quantized_layers"):
        jaxgemm.load_quantized(tmp_path)


def test_fused_experts_share_one_scale(load):
    codes = np.stack([FP8["m.weight"]] * 2)
    tensors = named("experts", down_proj=codes, down_proj_weight_scale=FP8["m.weight_scale"][0, 0])
    loaded = load(config("FP8"), tensors, model={"model_type": "llama4"})
    assert_holds(loaded["experts.down_proj"], [EXPECTED] * 2)
    tensors["experts.down_proj_weight_scale"] = np.ones((2, 24), np.float32)
    with pytest.raises(ValueError, match="fused experts are read only with one scale"):
        load(config("FP8_PER_CHANNEL_PER_TOKEN"), tensors)
