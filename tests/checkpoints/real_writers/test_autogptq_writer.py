"""Layers that AutoGPTQ packs."""

import importlib.metadata
import runpy

import pytest
import torch
import transformers
import transformers.pytorch_utils
from checkpoints.real_writers.torch_side import assert_equal, linear_on_a_grid, load_module

K, N, GROUP = 128, 64, 32

# The package as a whole no longer imports beside transformers, but this file stands alone.
_FILE = "auto_gptq/nn_modules/qlinear/qlinear_cuda.py"
QuantLinear = runpy.run_path(str(importlib.metadata.distribution("auto-gptq").locate_file(_FILE)))[
    "QuantLinear"
]


def pack_and_load(folder, bits, zeros, desc_act):
    g_idx = (torch.randperm(K) if desc_act else torch.arange(K)).int() // GROUP
    layer, scales = linear_on_a_grid(K, N, bits, g_idx, zeros)
    packed = QuantLinear(bits, GROUP, K, N, bias=True)
    packed.pack(layer, scales, zeros.float(), g_idx)
    config = transformers.GPTQConfig(bits, group_size=GROUP, desc_act=desc_act, sym=False)
    return load_module(folder, config.to_dict(), packed.state_dict())["m.weight"], layer.weight


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("desc_act", [True, False])
def test_layer(tmp_path, bits, desc_act):
    zeros = torch.randint(1, 2**bits, (N, K // GROUP))
    zeros[7] = 0  # the top field of a word, where it does no harm
    assert_equal(*pack_and_load(tmp_path, bits, zeros, desc_act))


@pytest.mark.parametrize("bits", [4, 8])
def test_a_zero_point_of_0_destroys_its_neighbours(tmp_path, bits):
    zeros = torch.full((N, K // GROUP), 5)
    zeros[9, 2] = 0
    with pytest.raises(ValueError, match="has lost zero points"):
        pack_and_load(tmp_path, bits, zeros, False)
