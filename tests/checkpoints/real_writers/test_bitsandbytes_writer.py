"""Models that transformers saves in LLM.int8 load as bitsandbytes dequantizes them."""

import bitsandbytes
import pytest
import torch
import transformers
from checkpoints.real_writers.torch_side import assert_close, tiny_llama

import jaxgemm


def tiny_gpt2(dtype):
    config = transformers.GPT2Config(n_embd=64, n_layer=1, n_head=2, vocab_size=64)
    return transformers.GPT2LMHeadModel(config).to(dtype)


@pytest.mark.parametrize("make", [tiny_llama, tiny_gpt2])
def test_int8(tmp_path, make):
    plain = make(torch.float16)
    plain.save_pretrained(tmp_path / "plain")
    config = transformers.BitsAndBytesConfig(load_in_8bit=True)
    model = type(plain).from_pretrained(tmp_path / "plain", quantization_config=config)
    model.save_pretrained(tmp_path / "int8")
    loaded = jaxgemm.load_quantized(tmp_path / "int8")
    weights = {key: weight for key, weight in model.named_parameters() if hasattr(weight, "SCB")}
    assert weights
    for key, weight in weights.items():
        expected = bitsandbytes.functional.int8_vectorwise_dequant(weight.data, weight.SCB)
        assert loaded[key].shape == plain.get_parameter(key).shape
        assert_close(loaded[key], expected.T if make is tiny_gpt2 else expected)
