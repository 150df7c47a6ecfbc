"""The code in docs/checkpoints.md works as written."""

import jax
from checkpoints import writing
from support import assert_as_accurate_as_xla, manual

MANUAL = "docs/checkpoints.md"


def test_the_examples(tmp_path, on_xla, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    q_proj, weight = writing.awq("model.layers.0.self_attn.q_proj", 256, 64)
    o_proj, _ = writing.awq("model.layers.0.self_attn.o_proj", 256, 64)
    writing.save(tmp_path, writing.awq_config(), q_proj | o_proj)
    names = manual.run(x.replace("path/to/model", str(tmp_path)) for x in manual.snippets(MANUAL))

    assert_as_accurate_as_xla(names["y"], names["x"], names["w"].dequantize().T)
    sharded = names["params"]["model.layers.0.self_attn.q_proj.weight"]
    writing.assert_holds(sharded, weight)
    assert sharded.scale.addressable_shards[0].data.shape == (64 // jax.device_count(), 8)
