"""Tiny PyTorch models, and comparisons with them."""

import json

import numpy as np
import safetensors.torch
import torch
import transformers
from checkpoints.writing import values

import jaxgemm


def tiny_llama(dtype, width=128):
    torch.manual_seed(0)
    sizes = {"hidden_size": width, "intermediate_size": 256, "vocab_size": 64}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=2, num_attention_heads=4)
    return transformers.LlamaForCausalLM(config).to(dtype)


def linear_on_a_grid(k, n, bits, g_idx, zeros):
    """A layer that quantizes without loss, and its scales. `zeros` and the scales are [N, G]."""
    torch.manual_seed(0)
    scales = torch.randint(1, 8, zeros.shape) / 64
    layer = torch.nn.Linear(k, n)
    codes = torch.randint(0, 2**bits, (n, k))
    layer.weight.data = (codes - zeros[:, g_idx]) * scales[:, g_idx]
    return layer, scales


def load_module(folder, quantization, state, name="m"):
    tensors = {f"{name}.{key}": tensor.contiguous() for key, tensor in state.items()}
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"quantization_config": quantization}))
    return jaxgemm.load_quantized(folder)


def assert_equal(array, tensor):
    """After one rounding to the tensor's type."""
    exact = values(array) if isinstance(array, jaxgemm.QuantizedArray) else np.float32(array)
    rounded = torch.tensor(exact).to(tensor.dtype)
    torch.testing.assert_close(rounded, tensor.detach(), rtol=0, atol=0)


def assert_same_model(loaded, state, quantized):
    assert loaded.keys() == state.keys()
    assert sum(isinstance(array, jaxgemm.QuantizedArray) for array in loaded.values()) == quantized
    for key, tensor in state.items():
        assert_equal(loaded[key], tensor)


def assert_close(array, tensor):
    """Within the roundings of a writer that computes in the tensor's type: far less than a code."""
    tolerance = 3 * torch.finfo(tensor.dtype).eps
    expected = tensor.detach().float().numpy()
    np.testing.assert_allclose(values(array), expected, rtol=tolerance, atol=0, strict=True)
