"""What ModelOpt exports loads as the weights that its quantizers simulate."""

import copy
import json

import modelopt.torch.quantization as mtq
import pytest
import torch
from checkpoints.real_writers.torch_side import assert_close, tiny_llama
from modelopt.torch.export import export_hf_checkpoint
from modelopt.torch.quantization.qtensor import MXFP4QTensor, MXFP8QTensor

import jaxgemm

_MX = {(2, 1): lambda w: MXFP4QTensor.quantize(w, 32), (4, 3): MXFP8QTensor.quantize}


def simulated(layer):
    quantizer, weight = layer.weight_quantizer, layer.weight.detach()
    if not quantizer.is_mx_format:
        # Written back, since the export would break near-ties in another way.
        layer.weight.data = quantizer(weight)
        return layer.weight.detach().clone()
    codes, scale = _MX[tuple(quantizer.num_bits)](weight)  # their simulation needs a GPU
    return codes.dequantize(torch.float32, scale=scale, block_sizes={-1: 32})


def export(folder, recipe):
    # If q, k and v were one block each, the export would give them one scale and round again.
    model = tiny_llama(torch.float32, width=256)
    model.config.architectures = [type(model).__name__]
    calibrate = recipe["algorithm"] and (lambda model: model(torch.arange(64)[None]))
    mtq.quantize(model, recipe, calibrate)
    layers = {name: layer for name, layer in model.named_modules() if name.endswith("_proj")}
    expected = {f"{name}.weight": simulated(layer) for name, layer in layers.items()}
    export_hf_checkpoint(model, export_dir=folder)
    return expected


def check(folder, expected):
    loaded = jaxgemm.load_quantized(folder)
    for key, tensor in expected.items():
        assert_close(loaded[key], tensor)


@pytest.mark.parametrize(
    "recipe",
    [
        "FP8_DEFAULT_CFG",
        "FP8_PER_CHANNEL_PER_TOKEN_CFG",
        "FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG",
        "INT8_WEIGHT_ONLY_CFG",
        "MXFP8_DEFAULT_CFG",
        "MXFP4_DEFAULT_CFG",
        "W4A8_MXFP4_FP8_CFG",
    ],
)
def test_from_either_file_or_both(tmp_path, recipe):
    recipe = copy.deepcopy(getattr(mtq, recipe))
    if "scale_bits" in str(recipe):
        recipe["algorithm"] = None
    expected = export(tmp_path, recipe)
    check(tmp_path, expected)
    own = (tmp_path / "hf_quant_config.json").rename(tmp_path / "aside")
    check(tmp_path, expected)
    own.rename(tmp_path / "hf_quant_config.json")
    config = json.loads((tmp_path / "config.json").read_text())
    del config["quantization_config"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    check(tmp_path, expected)


def test_mixed_precision(tmp_path):
    recipe = copy.deepcopy(mtq.FP8_DEFAULT_CFG)
    recipe["quant_cfg"] += [
        {"quantizer_name": "*mlp*weight_quantizer", "cfg": {"num_bits": 8, "axis": 0}},
        {"quantizer_name": "*mlp*input_quantizer", "enable": False},
    ]
    expected = export(tmp_path, recipe)
    assert "MIXED_PRECISION" in (tmp_path / "config.json").read_text()
    check(tmp_path, expected)
