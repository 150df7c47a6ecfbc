"""What Quark exports loads as the weights that its quantizers simulate."""

import pytest
import torch
from checkpoints.real_writers.torch_side import assert_close, tiny_llama
from quark.torch import ModelQuantizer, export_safetensors
from quark.torch.quantization.config import config as quark

import jaxgemm

STATIC = {"is_dynamic": False}
GROUPS = {"ch_axis": -1, "group_size": 32, **STATIC}
SPECS = {
    "fp8": quark.FP8E4M3PerTensorSpec(**STATIC),
    "e5m2": quark.FP8E5M2PerTensorSpec(**STATIC),
    "fp8 channels": quark.FP8E4M3PerChannelSpec(ch_axis=0, **STATIC),
    "mxfp4": quark.OCP_MXFP4Spec(ch_axis=-1, **STATIC),
    "int8": quark.Int8PerTensorSpec(**STATIC),
    "int8 channels": quark.Int8PerChannelSpec(ch_axis=0, symmetric=False, **STATIC),
    "int4": quark.Int4PerGroupSpec(**GROUPS),
    "int4 zero points": quark.Int4PerGroupSpec(symmetric=False, **GROUPS),
    "uint4": quark.Uint4PerGroupSpec(**GROUPS),
}


def layer_config(name):
    return quark.QLayerConfig(weight=SPECS[name].to_quantization_spec())


@pytest.mark.parametrize(
    ("name", "packing"), [*((name, "reorder") for name in SPECS), ("uint4", "order")]
)
def test_schemes(tmp_path, name, packing):
    config = quark.QConfig(
        global_quant_config=layer_config(name),
        layer_quant_config={"*.1.*down_proj": layer_config("fp8")},
        exclude=["lm_head"],
    )
    model = ModelQuantizer(config).quantize_model(tiny_llama(torch.float32))
    layers = {name: layer for name, layer in model.named_modules() if name.endswith("_proj")}
    expected = {name: layer.get_quant_weight(layer.weight) for name, layer in layers.items()}
    with torch.no_grad():
        export_safetensors(ModelQuantizer.freeze(model), tmp_path, pack_method=packing)
    loaded = jaxgemm.load_quantized(tmp_path)
    for module, tensor in expected.items():
        assert_close(loaded[f"{module}.weight"], tensor)
