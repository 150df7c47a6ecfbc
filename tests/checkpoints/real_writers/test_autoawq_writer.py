"""Layers that AutoAWQ packs, with the configs that it writes."""

import pytest
import torch
from awq.models._config import AwqConfig
from awq.modules.linear.gemm import WQLinear_GEMM
from checkpoints.real_writers.torch_side import assert_equal, linear_on_a_grid, load_module

K, N = 256, 64


@pytest.mark.parametrize("group_size", [32, 128])
@pytest.mark.parametrize("config_form", ["to_transformers_dict", "to_dict"])
def test_layer(tmp_path, group_size, config_form):
    zeros = torch.randint(0, 16, (N, K // group_size))
    layer, scales = linear_on_a_grid(K, N, 4, torch.arange(K) // group_size, zeros)
    packed = WQLinear_GEMM.from_linear(layer, 4, group_size, scales=scales.T, zeros=zeros.T)
    config = getattr(AwqConfig(q_group_size=group_size, version="GEMM"), config_form)()
    loaded = load_module(tmp_path, config, packed.state_dict())
    assert list(loaded) == ["m.bias", "m.weight"]
    assert_equal(loaded["m.weight"], layer.weight)
