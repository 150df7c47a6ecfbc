"""Faults that loaders of quantized weights have had: load, then multiply."""

import jax
import numpy as np
import pytest
from checkpoints import writing
from checkpoints.writing import gptq_config, gptq_tensors
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from support import assert_exact

import jaxgemm


def product(a, weight):
    return jaxgemm.gemm(a, weight, transpose_b=True, out_dtype="float32")


def ones(k):
    return np.ones((1, k), np.float16)


def k_over_two_devices():
    return NamedSharding(Mesh(jax.devices("cpu")[:2], ("k",)), P(None, "k"))


@pytest.mark.parametrize(("format", "expected"), [("gptq", 128), ("gptq_v2", 256)])
def test_zero_point_off_by_one(load, path, format, expected):
    stored = np.full((2, 64), 7)
    tensors = gptq_tensors("m", np.full((256, 64), 9), stored, np.full((2, 64), 0.5), version=2)
    weight = load(gptq_config(4, 128, checkpoint_format=format), tensors)["m.weight"]
    assert_exact(product(ones(256), weight), expected)


@pytest.mark.parametrize(("version", "format"), [(1, "gptq"), (2, "gptq_v2")])
def test_zero_point_wraps(load, path, version, format):
    zeros = np.tile([0, 15], (1, 32))
    tensors = gptq_tensors("m", np.full((128, 64), 3), zeros, np.ones((1, 64)), version=version)
    config = gptq_config(4, 128, checkpoint_format=format, **writing.BY_GPTQMODEL)
    weight = load(config, tensors)["m.weight"]
    assert_exact(product(ones(128), weight), np.tile([384, -1536], (1, 32)))


@pytest.mark.parametrize("sharded", [False, True])
def test_act_order_lost(load, path, sharded):
    scales, g_idx = np.repeat([[1], [4]], 64, 1), np.arange(256) % 2
    tensors = gptq_tensors("m", np.full((256, 64), 9), np.full((2, 64), 8), scales, g_idx)
    sharding = k_over_two_devices() if sharded else None
    weight = load(gptq_config(4, 128, desc_act=True), tensors, shardings=sharding)["m.weight"]
    a = jax.device_put(ones(256) * np.float16(1 - g_idx), sharding)
    assert_exact(jax.jit(product)(a, weight), 128)


def test_shard_cuts_a_group(load, path):
    scales = np.repeat([[1], [2], [4]], 64, 1)
    tensors = gptq_tensors("m", np.full((384, 64), 9), np.full((3, 64), 8), scales)
    weight = load(gptq_config(4, 128), tensors, shardings=k_over_two_devices())["m.weight"]
    assert_exact(jax.jit(product)(jax.device_put(ones(384), k_over_two_devices()), weight), 896)
