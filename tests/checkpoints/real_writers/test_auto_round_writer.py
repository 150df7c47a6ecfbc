"""What AutoRound saves loads as the weights that it rounded to."""

import copy
import json

import pytest
import tokenizers
import torch
import transformers
from auto_round import AutoRound
from checkpoints.real_writers.torch_side import assert_close, tiny_llama

import jaxgemm

MIXED = {
    "layer_config": {"down_proj": {"bits": 8}, "model.layers.0.mlp.up_proj": {"group_size": 64}}
}


def writer(settings):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, unk_token="a"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words)
    data = {"dataset": [torch.arange(32)[None]], "nsamples": 1, "seqlen": 32, "batch_size": 1}
    rounding = {"iters": 0, "disable_opt_rtn": True, "enable_torch_compile": False}
    return AutoRound(
        tiny_llama(torch.bfloat16), tokenizer, **rounding, **data, **copy.deepcopy(settings)
    )


@pytest.mark.parametrize(
    ("format", "settings", "packing"),
    [
        ("auto_round", {"scheme": "W4A16"}, "auto_round:auto_gptq"),
        ("auto_round", {"scheme": "W8A16"}, "auto_round:auto_gptq"),
        ("auto_round", {"scheme": "W4A16", **MIXED}, "auto_round:auto_gptq"),
        ("auto_round", {"scheme": "W4A16", "sym": False}, "auto_round:auto_awq"),
        ("auto_round", {"scheme": "W4A16", "sym": False, **MIXED}, "auto_round"),
        ("auto_round:auto_awq", {"scheme": "W4A16"}, "auto_round:auto_awq"),
        ("auto_round:auto_gptq", {"scheme": "W4A16", "sym": False}, "auto_round:auto_gptq"),
        ("auto_round:gptqmodel", {"scheme": "W4A16", "sym": False}, "auto_round:gptqmodel"),
        ("auto_round", {"scheme": "MXFP4"}, "auto_round:llm_compressor"),
        ("auto_round", {"scheme": "MXFP8"}, "auto_round:llm_compressor"),
        ("auto_round", {"scheme": "FPW8A16"}, None),
        ("auto_round", {"scheme": "FP8_BLOCK"}, "auto_round:fp8"),
        ("auto_round", {"scheme": "FP8_STATIC"}, "auto_round:fp8_static"),
    ],
)
def test_formats(tmp_path, format, settings, packing):
    first = writer(settings)
    model, _ = first.quantize()
    state = {key.replace(".orig_layer", ""): value for key, value in model.state_dict().items()}
    expected = {key: value.clone() for key, value in state.items() if key.endswith("proj.weight")}
    if "awq" in str(packing):  # which it packs only while it quantizes
        writer(settings).quantize_and_save(str(tmp_path), format=format)
    else:
        first.save_quantized(str(tmp_path), format=format)
    [config] = tmp_path.rglob("config.json")
    assert json.loads(config.read_text())["quantization_config"].get("packing_format") == packing
    loaded = jaxgemm.load_quantized(config.parent)
    assert len(expected) == 14
    for key, tensor in expected.items():
        assert_close(loaded[key], tensor)
