"""Whole fp8 and MXFP4 models load as the state that transformers dequantizes them to."""

import types

import pytest
import safetensors.torch
import torch
import transformers
from checkpoints.real_writers.torch_side import (
    assert_equal,
    assert_same_model,
    load_module,
    tiny_llama,
)
from transformers.integrations import gemma_quant
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

import jaxgemm


def check(folder, model, tensors, quantization, quantized):
    model.config.quantization_config = quantization.to_dict()
    model.config.save_pretrained(folder)
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    quantization.dequantize = True
    theirs = type(model).from_pretrained(
        folder, quantization_config=quantization, dtype=torch.bfloat16
    )
    assert_same_model(jaxgemm.load_quantized(folder), theirs.state_dict(), quantized)


@pytest.mark.parametrize("block", [(128, 128), (32, 64)])
@pytest.mark.parametrize("scale_fmt", ["float", "ue8m0"])
def test_block_fp8(tmp_path, block, scale_fmt):
    model = tiny_llama(torch.bfloat16)
    config = transformers.FineGrainedFP8Config(weight_block_size=block, scale_fmt=scale_fmt)
    writer = Fp8Quantize(types.SimpleNamespace(quantization_config=config))
    tensors = model.state_dict()
    tensors |= writer.convert({key: tensors[key] for key in tensors if "proj" in key})
    check(tmp_path, model, tensors, config, quantized=14)


def test_gpt_oss(tmp_path):
    """Its MXFP4 writer needs a GPU, so it is the reader of random bytes that is compared."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "vocab_size": 64, "head_dim": 16}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.GptOssConfig(**sizes, **heads, num_hidden_layers=2, num_local_experts=4)
    model = transformers.GptOssForCausalLM(config).bfloat16()
    tensors = model.state_dict()
    for key in [key for key in tensors if key.endswith(("gate_up_proj", "down_proj"))]:
        experts, k, n = tensors.pop(key).shape
        tensors[f"{key}_blocks"] = torch.randint(0, 256, (experts, n, k // 32, 16)).byte()
        tensors[f"{key}_scales"] = torch.randint(110, 140, (experts, n, k // 32)).byte()
    check(tmp_path, model, tensors, transformers.Mxfp4Config(), quantized=4)


@pytest.mark.parametrize("format", ["deepseek_v4", "mxfp8"])
def test_its_reader_of_exponents_in_groups(tmp_path, format):
    torch.manual_seed(0)
    exponents = torch.randint(110, 140, (24, 3)).byte()
    if format == "mxfp8":
        codes, config = torch.randn(24, 96).to(torch.float8_e4m3fn), {"quant_method": "mxfp8"}
        state = {"weight": codes, "weight_scale_inv": exponents}
    else:
        codes = torch.randint(-128, 128, (24, 48)).char()
        config = {"quant_method": "fp8", "expert_dtype": "fp4"}
        state = {"weight": codes, "scale": exponents.view(torch.float8_e8m0fnu)}
    theirs = Fp8Dequantize(None)._dequantize_one(*state.values(), torch.float32)
    assert_equal(load_module(tmp_path, config, state)["m.weight"], theirs)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("kind", [gemma_quant.QuantizedLinear, gemma_quant.QuantizedEmbedding])
def test_its_reader_of_gemma(tmp_path, kind, bits):
    torch.manual_seed(0)
    is_linear = kind is gemma_quant.QuantizedLinear
    layer = kind(96, 24, num_bits=bits) if is_linear else kind(24, 96, torch.float32, num_bits=bits)
    codes, scale, *_ = layer.parameters()
    codes.data = torch.randint(0, 256, codes.shape).to(codes.dtype)
    scale.data = torch.rand(24, 1 if is_linear else 3)
    loaded = load_module(tmp_path, {"quant_method": "gemma", "num_bits": bits}, layer.state_dict())
    assert_equal(loaded["m.weight"], layer._dequantize_weights() if is_linear else layer.weight)
