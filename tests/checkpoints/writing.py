"""Small writers of each format, which share no code with the loader.

Each takes a module's name and returns its tensors, and its weight as f32 [N, K].
"""

import json
import struct
import zlib

import ml_dtypes
import numpy as np

from jaxgemm import QuantizedArray

BF16, E4M3, E8M0 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e8m0fnu
FP4_VALUES = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
BY_GPTQMODEL = {"meta": {"quantizer": ["gptqmodel:2.1.0"]}}
INDEX = "model.safetensors.index.json"

_TYPE_NAMES = {
    "bfloat16": "BF16",
    "bool": "BOOL",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2": "F8_E5M2",
    "float8_e8m0fnu": "F8_E8M0",
}


def save_tensors(path, tensors):
    header, end = {}, 0
    for key, array in tensors.items():
        dtype = array.dtype
        name = _TYPE_NAMES.get(dtype.name, f"{dtype.kind.upper()}{8 * dtype.itemsize}")
        start, end = end, end + array.nbytes
        header[key] = {"dtype": name, "shape": array.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    with open(path, "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for array in tensors.values():
            file.write(array.tobytes())


def save(folder, quantization, tensors, *, shards=1, **model_config):
    """With several shards, a module's tensors are dealt out over them."""
    folder.mkdir(exist_ok=True)
    if quantization is not None:
        model_config["quantization_config"] = quantization
    (folder / "config.json").write_text(json.dumps(model_config, indent=2))
    if shards == 1:
        save_tensors(folder / "model.safetensors", tensors)
        return folder
    weight_map = {}
    for shard in range(shards):
        name = f"model-{shard + 1:05}-of-{shards:05}.safetensors"
        keys = list(tensors)[shard::shards]
        save_tensors(folder / name, {key: tensors[key] for key in keys})
        weight_map |= dict.fromkeys(keys, name)
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": weight_map}, indent=2))
    return folder


def values(weight):
    assert isinstance(weight, QuantizedArray)
    return np.asarray(weight.astype("float32").dequantize())


def assert_holds(weight, expected):
    np.testing.assert_array_equal(values(weight), np.float32(expected), strict=True)


def words(fields, bits, axis):
    """Unsigned fields in int32 words, the first in the lowest bits."""
    fields = np.moveaxis(np.asarray(fields, np.uint32), axis, 0)
    per_word = 32 // bits
    packed = np.zeros((-(-len(fields) // per_word), *fields.shape[1:]), np.uint32)
    for index, field in enumerate(fields):
        packed[index // per_word] |= field << np.uint32(bits * (index % per_word))
    return np.ascontiguousarray(np.moveaxis(packed, 0, axis)).view(np.int32)


def named(module, **tensors):
    return {f"{module}.{name}": array for name, array in tensors.items() if array is not None}


def gptq_config(bits=4, group_size=32, **others):
    return {"quant_method": "gptq", "bits": bits, "group_size": group_size, **others}


def gptq_tensors(module, codes, zeros, scales, g_idx=None, *, bits=4, version=1):
    qzeros = words(zeros, bits, 1)
    if version == 1:
        qzeros = qzeros - words(np.ones(32 // bits), bits, 0)
    g_idx = None if g_idx is None else np.int32(g_idx)
    qweight = words(codes, bits, 0)
    return named(module, qweight=qweight, qzeros=qzeros, scales=np.float16(scales), g_idx=g_idx)


def gptq(module, k=96, n=24, *, bits=4, group_size=32, version=1, sym=False, act_order=False):
    random = _random(module)
    g_idx = np.arange(k) // (k if group_size == -1 else group_size)
    codes, zeros, scales = _unsigned(random, k, n, g_idx[-1] + 1, bits, sym)
    if act_order:
        g_idx = random.permutation(g_idx)
    tensors = gptq_tensors(module, codes, zeros, scales, g_idx, bits=bits, version=version)
    return tensors, (np.float32(codes - zeros[g_idx]) * scales[g_idx]).T


def awq_config(group_size=32, **others):
    usual = {"bits": 4, "group_size": group_size, "version": "gemm", "zero_point": True}
    return {"quant_method": "awq", **usual, **others}


def awq(module, k=96, n=24, *, group_size=32, sym=False):
    group = np.arange(k) // (k if group_size == -1 else group_size)
    codes, zeros, scales = _unsigned(_random(module), k, n, group[-1] + 1, 4, sym)
    interleaved = np.arange(n).reshape(-1, 4, 2).swapaxes(1, 2).ravel()
    qweight, qzeros = (words(fields[:, interleaved], 4, 1) for fields in (codes, zeros))
    tensors = named(module, qweight=qweight, qzeros=qzeros, scales=scales)
    return tensors, (np.float32(codes - zeros[group]) * scales[group]).T


def ct_group(bits=4, block=(1, 32), *, targets=("Linear",), **others):
    strategy = {"strategy": {(None, None): "tensor", (1, None): "channel"}.get(block)}
    if strategy["strategy"] is None and block[0] == 1:
        strategy = {"strategy": "group", "group_size": block[1]}
    elif strategy["strategy"] is None:
        strategy = {"strategy": "block", "block_structure": block}
    weights = {"num_bits": bits, "type": "int", "symmetric": True, **strategy, **others}
    return {"targets": targets, "weights": weights, "input_activations": None}


def ct_config(format="pack-quantized", *groups, **others):
    numbered = {f"group_{i}": group for i, group in enumerate(groups or [ct_group()])}
    config = {"quant_method": "compressed-tensors", "format": format, "config_groups": numbered}
    return {**config, "ignore": ["lm_head"], **others}


def ct_integers(
    module, k=96, n=24, *, bits=4, block=(1, 32), packed=True, symmetric=True, act_order=False
):
    random, half = _random(module), 2 ** (bits - 1)
    outputs, columns = _block_indices((n, k), block)
    grid = outputs[-1] + 1, columns[-1] + 1
    if act_order:
        columns = random.permutation(columns)
    codes = random.integers(-half, half, (n, k))
    zeros = np.zeros(grid, int) if symmetric else random.integers(-half, half, grid)
    scale = random.uniform(0.01, 1, grid).astype(BF16)
    weight = np.float32(codes - zeros[outputs][:, columns]) * np.float32(scale)[outputs][:, columns]

    if block == (None, None):
        scale, zeros = scale[0], zeros[0]
    zero_point = words(zeros + half, bits, 0) if packed and block[0] == 1 else np.int8(zeros)
    if packed:
        stored = {"weight_packed": words(codes + half, bits, 1), "weight_shape": np.int64([n, k])}
    else:
        stored = {"weight": np.int8(codes)}
    tensors = named(
        module,
        **stored,
        weight_scale=scale,
        weight_zero_point=None if symmetric else zero_point,
        weight_g_idx=np.int32(columns) if act_order else None,
    )
    return tensors, weight


def fp8_config(block=(16, 32), **others):
    return {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": block, **others}


def fp8(module, k=80, n=24, *, block=(16, 32), scale_name="weight_scale_inv"):
    random = _random(module)
    outputs, columns = _block_indices((n, k), block)
    codes = random.choice(np.uint8([*range(127), *range(128, 255)]), (n, k)).view(E4M3)
    scale = np.float32(random.uniform(0.01, 1, (outputs[-1] + 1, columns[-1] + 1)))
    tensors = named(module, weight=codes, **{scale_name: scale})
    return tensors, np.float32(codes) * scale[outputs][:, columns]


def mxfp4(stem, k=96, n=24, *, leading=(3,)):
    """The keys are `stem` and "blocks" or "scales"."""
    random = _random(stem)
    codes = random.integers(0, 16, (*leading, n, k // 32, 32), np.uint8)
    scales = random.integers(100, 150, codes.shape[:-1], np.uint8)
    weight = np.ldexp(FP4_VALUES[codes], np.int32(scales)[..., None] - 127)
    blocks = codes[..., ::2] + 16 * codes[..., 1::2]
    return {f"{stem}blocks": blocks, f"{stem}scales": scales}, weight.reshape(*leading, n, k)


def auto_round_config(packing="auto_round:auto_gptq", **others):
    usual = {"bits": 4, "group_size": 32, "sym": True, "data_type": "int"}
    return {"quant_method": "auto-round", "packing_format": packing, **usual, **others}


def quark_config(dtype, **others):
    weight = {"dtype": dtype, "qscheme": "per_tensor", **others}
    return {"quant_method": "quark", "global_quant_config": {"weight": weight}}


def nibbles(fields):
    """Two to a byte along the last axis, the first in the low half."""
    fields = np.uint8(fields & 15)
    return fields[..., ::2] | fields[..., 1::2] << 4


def rows(module, kind, block, k=64, n=24, *, exponents=False, scale_name="weight_scale"):
    """Codes of "fp8", "fp4", "int8" or "int4" as [N, K], and their scales."""
    random = _random(module)
    along_n, along_k = _block_indices((n, k), block)
    powers = random.integers(120, 130, (along_n[-1] + 1, along_k[-1] + 1), np.uint8)
    scale = np.ldexp(np.float32(1), np.int32(powers) - 127)
    fields = random.integers(-8, 8, (n, k))
    codes, numbers = {
        "fp8": (fields.astype(E4M3), fields),
        "int8": (np.int8(15 * fields), 15 * fields),
        "fp4": (nibbles(fields), FP4_VALUES[fields]),
        "int4": (nibbles(fields), fields),
    }[kind]
    tensors = named(module, weight=codes, **{scale_name: powers if exponents else scale})
    return tensors, np.float32(numbers) * scale[along_n][:, along_k]


def _random(module):
    return np.random.default_rng(zlib.crc32(module.encode()))


def _unsigned(random, k, n, groups, bits, sym):
    zeros = random.integers(0, 2**bits, (groups, n))
    zeros = np.full_like(zeros, 2 ** (bits - 1)) if sym else zeros
    scales = np.float16(random.uniform(0.01, 1, (groups, n)))
    return random.integers(0, 2**bits, (k, n)), zeros, scales


def _block_indices(shape, block):
    return [np.arange(size) // (each or size) for size, each in zip(shape, block, strict=True)]
