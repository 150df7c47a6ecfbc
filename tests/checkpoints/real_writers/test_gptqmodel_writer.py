"""Layers that GPTQModel packs, and whole models that it quantizes and saves."""

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from checkpoints.real_writers.torch_side import (
    assert_equal,
    linear_on_a_grid,
    load_module,
    tiny_llama,
)
from checkpoints.writing import values
from gptqmodel import BACKEND, GPTQModel
from gptqmodel.nn_modules.qlinear.fp8 import TorchFP8Linear
from gptqmodel.nn_modules.qlinear.torch import TorchLinear, TorchQuantEmbeddings
from gptqmodel.nn_modules.qlinear.torch_awq import AwqTorchLinear
from gptqmodel.quantization.config import AWQConfig, FP8Config, GPTQConfig
from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

import jaxgemm

K, N, GROUP = 128, 64, 32


def random_zeros(bits, sym):
    zeros = torch.arange(N * K // GROUP).reshape(N, -1) * 7 % 2**bits  # includes 0
    return torch.full_like(zeros, 2 ** (bits - 1)) if sym else zeros


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("format", ["gptq", "gptq_v2"])
@pytest.mark.parametrize("sym", [True, False])
@pytest.mark.parametrize("desc_act", [True, False])
def test_gptq_layer(tmp_path, bits, format, sym, desc_act):
    g_idx = (torch.randperm(K) if desc_act else torch.arange(K)).int() // GROUP
    zeros = random_zeros(bits, sym)
    layer, scales = linear_on_a_grid(K, N, bits, g_idx, zeros)
    config = GPTQConfig(bits=bits, group_size=GROUP, sym=sym, desc_act=desc_act, format=format)
    config.meta_set_versionable("quantizer", ["gptqmodel:7.7.0"])
    packed = TorchLinear(bits, GROUP, sym, desc_act, K, N, bias=True)
    packed.pack_original(layer, scales, zeros, g_idx)
    if format == "gptq":
        convert_gptq_v2_to_v1_format_module(packed, config)
    loaded = load_module(tmp_path, config.to_dict(), packed.state_dict())
    assert list(loaded) == ["m.bias", "m.weight"]
    assert_equal(loaded["m.weight"], layer.weight)


def test_gptq_embedding(tmp_path):
    g_idx, zeros = torch.arange(K).int() // GROUP, random_zeros(4, False)
    layer, scales = linear_on_a_grid(K, N, 4, g_idx, zeros)
    embedding = torch.nn.Embedding.from_pretrained(layer.weight.data.T)
    packed = TorchQuantEmbeddings(4, GROUP, False, False, K, N)
    packed.pack_original(embedding, scales, zeros, g_idx)
    config = GPTQConfig(bits=4, group_size=GROUP, sym=False, format="gptq_v2")
    loaded = load_module(tmp_path, config.to_dict(), packed.state_dict(), "model.embed_tokens")
    assert_equal(loaded["model.embed_tokens.weight"], embedding.weight)


@pytest.mark.parametrize("sym", [True, False])
def test_awq_layer(tmp_path, sym):
    zeros = random_zeros(4, sym)
    layer, scales = linear_on_a_grid(K, N, 4, torch.arange(K) // GROUP, zeros)
    packed = AwqTorchLinear(4, GROUP, sym, False, K, N)
    packed.pack(layer, scales, zeros)
    config = AWQConfig(bits=4, group_size=GROUP, sym=sym)
    weight = load_module(tmp_path, config.to_dict(), packed.state_dict())["m.weight"]
    assert_equal(weight, layer.weight)
    assert (weight.zero_point is None) == sym


@pytest.mark.parametrize("method", ["tensor", "row", "block"])
def test_fp8_layer(tmp_path, method):
    block = (32, 64) if method == "block" else None
    scaling = {"weight_scale_method": method, "weight_block_size": block}
    packed = TorchFP8Linear(8, -1, True, False, K, N, **scaling)
    packed.pack_original(torch.nn.Linear(K, N, bias=False), None, None)
    weight = load_module(tmp_path, FP8Config(**scaling).to_dict(), packed.state_dict())["m.weight"]
    expected = packed.dequantize_weight(device="cpu", dtype=torch.float32)
    np.testing.assert_allclose(values(weight), expected.T, rtol=3e-7)


@pytest.mark.parametrize(("format", "sym"), [("gptq", True), ("gptq", False), ("gptq_v2", False)])
def test_whole_model(tmp_path, monkeypatch, format, sym):
    monkeypatch.chdir(tmp_path)  # it writes logs
    monkeypatch.setenv("GPTQMODEL_CPU_WORKERS", "2")  # its default is too few on a small machine
    original = tiny_llama(torch.float16)
    original.save_pretrained("original")
    words = tokenizers.models.WordLevel({str(i): i for i in range(64)}, "0")
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), pad_token="0", eos_token="2"
    ).save_pretrained("original")
    dynamic = {r"-:.*\.0\.self_attn\.o_proj": {}, r"+:.*down_proj": {"bits": 8, "group_size": 64}}
    config = GPTQConfig(
        bits=4, group_size=32, desc_act=True, sym=sym, format=format, dynamic=dynamic, device="cpu"
    )
    model = GPTQModel.load("original", config)
    samples = [
        {"input_ids": ids, "attention_mask": ids > 0} for ids in torch.randint(3, 64, (4, 64))
    ]
    model.quantize(samples, backend=BACKEND.GPTQ_TORCH)
    model.save("quantized")

    loaded = jaxgemm.load_quantized("quantized")
    shapes = {key: tensor.shape for key, tensor in original.state_dict().items()}
    assert {key: array.shape for key, array in loaded.items()} == shapes
    theirs = GPTQModel.load(
        "quantized", backend=BACKEND.GPTQ_TORCH, device="cpu", dtype=torch.float16
    )
    layers = {n: m for n, m in theirs.model.named_modules() if isinstance(m, TorchLinear)}
    assert len(layers) == 13
    for name, layer in layers.items():
        assert_equal(loaded[f"{name}.weight"], layer.dequantize_weight().T)
