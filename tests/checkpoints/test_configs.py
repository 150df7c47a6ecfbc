"""A config means the same wherever it is saved and however it is spelled."""

import json

import pytest
from checkpoints import writing
from checkpoints.writing import assert_holds, awq_config, ct_config, ct_group, gptq_config

import jaxgemm

GPTQ, AWQ = writing.gptq("m", version=2), writing.awq("m")
CT, BLOCKS = writing.ct_integers("m"), writing.ct_integers("m", block=(8, 32))
V2 = gptq_config(checkpoint_format="gptq_v2")
UNNAMED_CT = {key: value for key, value in ct_config().items() if key != "quant_method"}


def load_with(folder, tensors, files):
    writing.save_tensors(folder / "model.safetensors", tensors)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return jaxgemm.load_quantized(folder)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_encodings_and_line_ends(tmp_path, encoding):
    writing.save(tmp_path, V2, GPTQ[0], shards=2)
    for file in tmp_path.glob("*.json"):
        file.write_text(file.read_text() + "\n", encoding=encoding, newline="\r\n")
    assert_holds(jaxgemm.load_quantized(tmp_path)["m.weight"], GPTQ[1])


@pytest.mark.parametrize(
    ("model", "config"),
    [
        (GPTQ, {"Quant_Method": "GPTQ", "BITS": 4, "Group_Size": 32.0, "format": "GPTQ_V2"}),
        (GPTQ, {"method": "gptq", "wbits": 4, "q_group_size": 32, "format": "gptq_v2"}),
        (GPTQ, V2 | {"dynamic": None, "sym": None, "is_marlin_format": False, "meta": None}),
        (GPTQ, V2 | {"format": "gptq_v2", "pack_dtype": "int32", "damp_percent": 0.1}),
        (AWQ, awq_config(version="GEMM", backend="autoawq", modules_to_not_convert=None)),
        (CT, ct_config("PACK-QUANTIZED", ct_group(type="INT", strategy="Group"))),
        (CT, ct_config(quant_method="compressed_tensors", transform_config={}, sparsity_config={})),
        (CT, ct_config(sparsity_config={"format": "dense", "sparsity_structure": "2:4"})),
        (CT, ct_config("pack-quantized", ct_group(strategy=None, targets=["re:renamed"]))),
        (BLOCKS, ct_config("pack-quantized", ct_group(4, (8, 32), block_structure="8x32"))),
    ],
)
def test_spellings(load, model, config):
    assert_holds(load(config, model[0])["m.weight"], model[1])


@pytest.mark.parametrize(
    ("model", "files"),
    [
        (GPTQ, {"quantize_config.json": {"bits": 4, "group_size": 32, "format": "gptq_v2"}}),
        (AWQ, {"quant_config.json": {"w_bit": 4, "q_group_size": 32, "zero_point": True}}),
        (GPTQ, {"config.json": {"quantization_config": gptq_config()}, "quantize_config.json": V2}),
        (GPTQ, {"config.json": {"text_config": {"quantization_config": V2}}}),
        (CT, {"config.json": {"compression_config": ct_config()}}),
        (CT, {"config.json": {"compression_config": UNNAMED_CT}}),
        (CT, {"config.json": {"compression_config": {"quantization_config": UNNAMED_CT}}}),
    ],
)
def test_places(tmp_path, model, files):
    assert_holds(load_with(tmp_path, model[0], files)["m.weight"], model[1])


def test_files_that_disagree_are_both_named(tmp_path, headers_only):
    files = {
        "config.json": {"quantization_config": gptq_config(format="gptq")},
        "quantize_config.json": V2,
    }
    message = (
        r'quantize_config\.json: checkpoint_format is "gptq_v2", but .*/config\.json: '
        r'quantization_config\.format is "gptq"'
    )
    with pytest.raises(ValueError, match=message):
        load_with(tmp_path, GPTQ[0], files)


def with_weights(**weights):
    return ct_config("pack-quantized", ct_group(**weights))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"quant_method": "other"}, r'quant_method is "other", but .* "gptq", .* "awq"'),
        ({"other": True}, "quant_method is missing"),
        ("gptq", 'quantization_config is "gptq", but must be an object'),
        (gptq_config(3), r"bits is 3, but must be one of 4, 8"),
        (gptq_config([4]), r"bits is \[4\]"),
        (gptq_config(None), "bits is missing"),
        (gptq_config(4, 0), "group_size is 0, but must be a positive integer, or -1"),
        (gptq_config(4, True), "group_size is true"),
        (gptq_config(wbits=8), r"bits is 4, but .*wbits is 8"),
        (gptq_config(sym="no"), 'sym is "no", but must be true or false'),
        (gptq_config(checkpoint_format="marlin"), 'checkpoint_format is "marlin"'),
        (gptq_config(is_marlin_format=True), "is_marlin_format is true"),
        (gptq_config(pack_dtype="int16"), 'pack_dtype is "int16"'),
        (gptq_config(adapter={"name": "lora"}), "adapter is .* which is not loaded"),
        (gptq_config(rotation="hadamard"), 'rotation is "hadamard"'),
        (gptq_config(dynamic={"+:m": {"bits": 2}}), r"dynamic\.\+:m\.bits is 2"),
        (gptq_config(dynamic={"(": {}}), "is not a regular expression"),
        (gptq_config(dynamic=["m"]), r'dynamic is \["m"\], but must be an object'),
        (awq_config(version="gemv_fast"), 'version is "gemv_fast", but must be "gemm"'),
        (awq_config(backend="llm-awq"), 'backend is "llm-awq"'),
        (awq_config(bits=8), "bits is 8, but must be 4"),
        (ct_config("nvfp4-pack-quantized"), 'format is "nvfp4-pack-quantized"'),
        (ct_config("dense"), 'format is "dense"'),
        (ct_config("float-quantized"), r'weights\.type is "int", but must be "float"'),
        (ct_config(sparsity_config={"format": "sparse-bitmask"}), r"sparsity_config\.format is"),
        (ct_config(transform_config={"config_groups": {"R1": {}}}), "transform_config is"),
        (with_weights(bits=2), r"group_0\.weights\.num_bits is 2"),
        (with_weights(strategy="tensor_group"), 'strategy is "tensor_group"'),
        (with_weights(group_size=None), "group_size is missing"),
        (with_weights(targets="Linear"), "targets is .* a list of strings"),
        (writing.fp8_config([128]), r"weight_block_size is \[128\], but must be two positive"),
        (writing.fp8_config(fmt="e3m4"), 'fmt is "e3m4"'),
        (writing.fp8_config(weight_scale_semantics="other"), "weight_scale_semantics is"),
    ],
)
def test_a_config_that_cannot_be_followed_names_the_file_and_key(load, config, message):
    with pytest.raises(ValueError, match=message) as error:
        load(config, {})
    assert "config.json" in str(error.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "is not valid JSON"), (b'{"a": "\xe9"}', "is not valid JSON"), (b"[]", "must hold")],
)
def test_a_config_that_is_not_a_json_object(tmp_path, content, message):
    (tmp_path / "config.json").write_bytes(content)
    with pytest.raises(ValueError, match=rf"config\.json {message}"):
        jaxgemm.load_quantized(tmp_path)
