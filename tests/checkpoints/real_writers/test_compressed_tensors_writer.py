"""Whole models that compressed-tensors saves load as the weights that it simulates."""

import compressed_tensors
import pytest
import torch
from checkpoints.real_writers.torch_side import assert_same_model, tiny_llama
from compressed_tensors import ModelCompressor, quantization
from compressed_tensors.quantization.lifecycle.forward import fake_quantize
from compressed_tensors.quantization.utils import calculate_qparams

import jaxgemm

HAS_G_IDX = compressed_tensors.__version__.startswith("0.12.")
PROJECTIONS = 14
STRATEGIES = {
    "tensor": {"strategy": "tensor"},
    "channel": {"strategy": "channel"},
    "group": {"strategy": "group", "group_size": 32},
    "block": {"strategy": "block", "block_structure": [64, 32]},
}


def calibrate(module):
    """Sets the module's scales, and returns the weight that they give."""
    arguments, weight = module.quantization_scheme.weights, module.weight.data
    order = {}
    if hasattr(module, "weight_g_idx"):
        g_idx = torch.randperm(weight.shape[1]) // arguments.group_size
        module.weight_g_idx.data.copy_(g_idx)
        order, weight = {"g_idx": g_idx}, weight[:, g_idx.argsort()]
    shape = module.weight_scale.shape
    rows, columns = shape if len(shape) == 2 else (1, 1)
    blocks = weight.reshape(rows, len(weight) // rows, columns, -1)
    scale, zero_point = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), arguments)
    module.weight_scale.data.copy_(scale.reshape(shape))
    module.weight_zero_point.data.copy_(zero_point.reshape(shape))
    return fake_quantize(
        module.weight.data, module.weight_scale, module.weight_zero_point, arguments, **order
    )


def check(folder, format, *groups, quantized=PROJECTIONS):
    model = tiny_llama(torch.float32)
    expected = {key: tensor.clone() for key, tensor in model.state_dict().items()}
    numbered = {f"group_{i}": {"targets": ["Linear"], **group} for i, group in enumerate(groups)}
    config = quantization.QuantizationConfig(config_groups=numbered, ignore=["lm_head"])
    quantization.apply_quantization_config(model, config)
    for name, module in model.named_modules():
        if hasattr(module, "weight_scale"):
            expected[f"{name}.weight"] = calibrate(module)

    compressor = ModelCompressor.from_pretrained_model(model, quantization_format=format)
    compressor.compress_model(model)
    model.save_pretrained(folder, max_shard_size="100KB")
    compressor.update_config(folder)
    assert_same_model(jaxgemm.load_quantized(folder), expected, quantized)


@pytest.mark.parametrize("format", ["pack-quantized", "int-quantized", "naive-quantized"])
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("symmetric", [True, False])
def test_integers(tmp_path, format, bits, strategy, symmetric):
    weights = {"num_bits": bits, "symmetric": symmetric, **STRATEGIES[strategy]}
    check(tmp_path, format, {"weights": weights})


@pytest.mark.parametrize("format", ["float-quantized", "naive-quantized"])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_floats(tmp_path, format, strategy):
    check(tmp_path, format, {"weights": {"type": "float", **STRATEGIES[strategy]}})


@pytest.mark.skipif(not HAS_G_IDX, reason="later releases do not write weight_g_idx")
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("symmetric", [True, False])
def test_act_order(tmp_path, bits, symmetric):
    weights = {"num_bits": bits, "symmetric": symmetric, "actorder": "group", "group_size": 32}
    check(tmp_path, "pack-quantized", {"weights": weights})


@pytest.mark.skipif(HAS_G_IDX, reason="this release has no MX formats")
@pytest.mark.parametrize("preset", ["MXFP4A16", "MXFP8A16"])
def test_mx_formats(tmp_path, preset):
    weights = quantization.preset_name_to_scheme(preset, ["Linear"]).weights
    check(tmp_path, None, {"weights": weights})


def test_several_groups(tmp_path):
    fp8 = {"type": "float", "strategy": "channel"}
    check(
        tmp_path,
        None,
        {"weights": {"num_bits": 4, "group_size": 32}},
        {"weights": fp8, "targets": ["re:.*mlp.*proj"]},
        {"weights": {"group_size": 64}, "targets": ["model.layers.1.mlp.up_proj"]},
        {"weights": {"strategy": "tensor"}, "targets": ["Embedding"]},
        quantized=PROJECTIONS + 1,
    )
