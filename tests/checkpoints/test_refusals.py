"""A format that is not read is refused from its config alone: these folders hold no weights."""

import json

import pytest
from checkpoints.writing import auto_round_config, ct_config, fp8_config, quark_config

import jaxgemm

NVFP4 = "NVFP4 is not loaded: .* Use a GPTQ, AWQ, fp8 or MXFP4 checkpoint"
LAYERS = {"a": {"quant_algo": "FP8"}, "b": {"quant_algo": "NVFP4"}}


def assert_refused(folder, config, message):
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match=rf"config\.json.*{message}"):
        jaxgemm.load_quantized(folder)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quant_algo": "NVFP4"}, NVFP4),
        ({"quant_algo": "MIXED_PRECISION", "quantized_layers": LAYERS}, NVFP4),
        ({"quant_algo": "MIXED_PRECISION"}, "MIXED_PRECISION needs it"),
        ({"quant_algo": "W4A16_AWQ"}, "ModelOpt's AWQ or SmoothQuant is not loaded"),
        ({"quant_algo": "IQ2_XS"}, 'must be one of "FP8"'),
        (fp8_config(moe_quant_algo="NVFP4"), NVFP4),
        (fp8_config(expert_dtype="int3"), 'must be one of "fp4", "mxfp4"'),
        (ct_config("nvfp4-pack-quantized"), NVFP4),
        (auto_round_config(data_type="nv_fp"), NVFP4),
        (auto_round_config(extra_config={"m": {"data_type": "nv_fp"}}), NVFP4),
        (auto_round_config(extra_config={"m": {"bits": 2}}), "bits is 2, but must be one of 4, 8"),
        (auto_round_config("auto_round:mlx"), 'must be one of "auto_round:auto_gptq"'),
        (auto_round_config(act_bits=8), "act_bits is 8"),
        (auto_round_config(rotation_config={"block_size": 32}), "need rotated activations"),
        (quark_config("fp6_e2m3"), 'must be one of "fp8_e4m3"'),
        (quark_config("int8", qscheme="per_channel", ch_axis=1), "ch_axis is 1, but must be 0"),
        (quark_config("int8") | {"algo_config": [{"name": "rotation"}]}, "without rotations"),
        (quark_config("int8") | {"export": {"weight_format": "fake_quantized"}}, "real_quantized"),
        (quark_config("fp4") | {"global_quant_config": {"weight": [{}, {}]}}, "NVFP4 has two"),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "NF4 or FP4 is not loaded"),
        ({"load_in_4bit": True}, "NF4 or FP4 is not loaded"),
        ({"quant_method": "HQQ"}, "HQQ is not loaded"),
    ],
)
def test_formats(tmp_path, settings, message):
    assert_refused(tmp_path, {"quantization_config": settings}, message)


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("gpt2", {"quant_algo": "FP8"}),
        ("gpt_oss", {"quant_algo": "MXFP4"}),
        ("llama4", {"quant_method": "fbgemm_fp8"}),
    ],
)
def test_models_whose_axes_are_in_doubt(tmp_path, model_type, settings):
    config = {"model_type": model_type, "quantization_config": settings}
    assert_refused(tmp_path, config, "which axis of a weight is the input")


def test_mlx_does_not_pass_for_gptq(tmp_path):
    settings = {"bits": 4, "group_size": 64}
    config = {"quantization": settings, "quantization_config": settings}
    assert_refused(tmp_path, config, "MLX is not loaded")
