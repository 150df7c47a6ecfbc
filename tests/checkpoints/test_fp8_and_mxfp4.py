"""fp8 and MXFP4 checkpoints load with their exact values."""

import ml_dtypes
import numpy as np
import pytest
from checkpoints import writing
from checkpoints.writing import E4M3, E8M0, assert_holds, fp8_config, named, values


def test_blocks_with_short_edges(load):
    tensors, expected = writing.fp8("m")
    weight = load(fp8_config(), tensors)["m.weight"]
    assert_holds(weight, expected)
    assert (weight.block, weight.scale.dtype) == ((16, 32), np.float32)


@pytest.mark.parametrize("name", ["weight_scale", "weight_scale_inv"])
@pytest.mark.parametrize("shape", [(), (1,), (1, 1)])
def test_one_scale(load, name, shape):
    tensors, expected = writing.fp8("m", block=(None, None), scale_name=name)
    tensors[f"m.{name}"] = tensors[f"m.{name}"].reshape(shape)
    assert_holds(load(fp8_config(None), tensors)["m.weight"], expected)


@pytest.mark.parametrize(
    "scale", [np.float32([[0.25]]), np.array([[0.25]], E8M0), np.uint8([[125]])], ids=str
)
def test_power_of_two_scales(load, scale):
    tensors = named("m", weight=np.array([[1, -3]], E4M3), weight_scale_inv=scale)
    assert_holds(load(fp8_config(scale_fmt="ue8m0"), tensors)["m.weight"], [[0.25, -0.75]])


def test_e5m2(load):
    codes = np.array([[1, -57344]], ml_dtypes.float8_e5m2)
    tensors = named("m", weight=codes, weight_scale_inv=np.float32([[0.5]]))
    assert_holds(load(fp8_config(fmt="e5m2"), tensors)["m.weight"], [[0.5, -28672]])


def test_fused_experts(load):
    (first, a), (second, b) = writing.fp8("a"), writing.fp8("b")
    codes, scale = map(np.stack, zip(first.values(), second.values(), strict=True))
    loaded = load(fp8_config(), named("experts", down_proj=codes, down_proj_scale_inv=scale))
    assert_holds(loaded["experts.down_proj"], [a, b])


@pytest.mark.parametrize(
    ("method", "block", "shape"),
    [("tensor", (None, None), ()), ("row", (1, None), (24,)), ("block", (8, 16), (3, 5))],
)
def test_gptqmodel_divides_by_its_scales(load, method, block, shape):
    tensors, expected = writing.fp8("m", block=block)
    tensors["m.weight_scale_inv"] = (1 / tensors["m.weight_scale_inv"]).reshape(shape)
    config = {
        "quant_method": "fp8",
        "format": "float8_e4m3fn",
        "weight_scale_method": method,
        "weight_scale_semantics": "inverse",
        "weight_block_size": block if method == "block" else None,
    }
    np.testing.assert_allclose(values(load(config, tensors)["m.weight"]), expected, rtol=3e-7)


def test_mxfp4_experts_have_their_inputs_first_as_in_transformers(load):
    tensors, expected = writing.mxfp4("mlp.experts.gate_up_proj_")
    tensors["mlp.experts.gate_up_proj_bias"] = np.ones((3, 24), writing.BF16)
    loaded = load({"quant_method": "mxfp4", "modules_to_not_convert": ["*.router"]}, tensors)
    assert list(loaded) == ["mlp.experts.gate_up_proj", "mlp.experts.gate_up_proj_bias"]
    weight = loaded["mlp.experts.gate_up_proj"]
    assert_holds(weight, expected.swapaxes(1, 2))
    assert (weight.code_type.name, weight.scale.dtype) == ("float4_e2m1fn", E8M0)
    assert (weight.block, weight.dtype) == ((32, 1), writing.BF16)


def test_openais_own_files_need_no_config_and_have_their_outputs_first(load):
    tensors, expected = writing.mxfp4("block.0.mlp.mlp1_weight.")
    weight = load(None, tensors)["block.0.mlp.mlp1_weight"]
    assert_holds(weight, expected)
    assert weight._storage().codes.shape == (3, 48, 24)


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ({"model_type": "deepseek_v4"}, {}),
        ({"expert_dtype": "fp4"}, {}),
        ({}, {"store_dtype": "mxfp4"}),
    ],
)
def test_deepseek_v4s_scales_and_fp4_experts(load, model, settings):
    dense, a = writing.rows("wq", "fp8", (16, 32), exponents=True, scale_name="scale")
    expert, b = writing.rows("w1", "fp4", (1, 32), exponents=True, scale_name="scale")
    expert["w1.weight"] = expert["w1.weight"].view(np.int8)
    tensors = {k: v.view(E8M0) if "scale" in k else v for k, v in (dense | expert).items()}
    tensors |= named("norm", weight=np.float32([1]), scale=np.float32([2]))
    loaded = load(fp8_config(**settings), tensors, model=model)
    assert list(loaded) == ["norm.scale", "norm.weight", "w1.weight", "wq.weight"]
    assert_holds(loaded["wq.weight"], a)
    assert_holds(loaded["w1.weight"], b)
    assert loaded["w1.weight"].code_type.name == "float4_e2m1fn"


def test_bytes_are_not_fp4_unless_the_config_says_so(load, headers_only):
    tensors, _ = writing.rows("w1", "fp4", (1, 32), exponents=True, scale_name="scale")
    with pytest.raises(ValueError, match=r"w1\.weight is uint8, but .* needs float8_e4m3fn"):
        load(fp8_config(), tensors, model={"model_type": "deepseek_v4", "expert_dtype": "fp8"})


def test_int4_experts(load):
    dense, a = writing.fp8("q", k=256, block=(128, 128))
    expert, b = writing.rows("w1", "int4", (1, 128), k=256, scale_name="weight_scale_inv")
    loaded = load({"quant_method": "w4afp8"}, dense | expert)
    assert_holds(loaded["q.weight"], a)
    assert_holds(loaded["w1.weight"], b)


MIMO = {"model_type": "mimo_v2", "num_key_value_heads": 2}


# Parts of 28 have as many scales as one grid would, and parts of 32 are that grid.
@pytest.mark.parametrize(("length", "block"), [(24, 8), (28, 4), (32, 16)])
def test_blocks_that_restart_in_each_part_of_a_fused_matrix(load, length, block):
    (first, a), (second, b) = writing.fp8("a", n=length), writing.fp8("b", n=length)
    codes, scale = map(np.concatenate, zip(first.values(), second.values(), strict=True))
    tensors = named("qkv_proj", weight=codes, weight_scale_inv=scale)
    weight = load(fp8_config(), tensors, model=MIMO)["qkv_proj.weight"]
    assert_holds(weight, np.concatenate([a, b]))
    assert weight.block == (block, 32)


def test_a_fused_matrix_with_one_grid(load):
    tensors, expected = writing.fp8("qkv_proj", n=48)
    assert_holds(load(fp8_config(), tensors, model=MIMO)["qkv_proj.weight"], expected)


def test_other_models_blocks_do_not_restart(load, headers_only):
    tensors = named(
        "qkv_proj", weight=np.ones((48, 32), E4M3), weight_scale_inv=np.ones((4, 1), "f")
    )
    with pytest.raises(ValueError, match=r"has shape \[4, 1\], but .* needs \[3, 1\]"):
        load(fp8_config(), tensors, model=MIMO | {"model_type": "phi3"})
