"""`load_quantized`: check everything that the headers can tell, then move one tensor at a time."""

import contextlib
import dataclasses
import os
import warnings

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxgemm._quant.array import QuantizedArray
from jaxgemm._quant.checkpoint import formats, placement, progress, shards, unquantized
from jaxgemm._quant.checkpoint.config import Config
from jaxgemm._quant.checkpoint.folder import Folder
from jaxgemm._quant.checkpoint.inventory import Inventory, Weight
from jaxgemm._quant.checkpoint.tensors import BF16, F16, WIDE_FLOATS, Tensor
from jaxgemm._quant.code_types import default_value_type, one_of


def load_quantized(
    folder_or_repo: str | os.PathLike[str],
    *,
    dtype: DTypeLike | None = None,
    shardings: placement.Shardings = None,
) -> dict[str, jax.Array | QuantizedArray]:
    """Loads a GPTQ, AWQ, compressed-tensors, fp8 or MXFP4 checkpoint from safetensors files.

    Args:
      folder_or_repo: a local folder, or else a Hugging Face repository, as "owner/name" or
        "owner/name@revision".
      dtype: f16, bf16 or f32. Floating-point tensors are cast to it, and quantized ones stand for
        it. Scales keep their own type. By default nothing is cast.
      shardings: a `Sharding` or `PartitionSpec` for every tensor, a mapping from keys of the
        result to those, or a function of `(key, shape)` that returns one. A tensor that gets none
        goes to the default device.

    Returns:
      The keys and shapes of the unquantized checkpoint. The `weight` of a quantized linear layer
      is a `QuantizedArray` of shape `[out, in]`, for `gemm(x, weight, transpose_b=True)`.
    """
    if dtype is not None:
        dtype = one_of("dtype", dtype, WIDE_FLOATS, "The codes' type comes from the checkpoint.")
    placement.check_type(shardings)

    folder = Folder.open(folder_or_repo)
    config = Config.read(folder.path)
    formats.claim_weights(Inventory(config, {}))  # a bad config fails before weights are downloaded
    inventory = Inventory(config, shards.find_tensors(folder))
    weights = formats.claim_weights(inventory)
    unquantized.check(inventory, weights)

    entries: dict[str, Weight | Tensor] = {weight.key: weight for weight in weights}
    entries |= inventory.unclaimed
    sharding_of = placement.resolve(shardings, {key: e.shape for key, e in entries.items()})
    in_file_order = sorted(
        entries, key=lambda k: (_bulk(entries[k]).file, _bulk(entries[k]).offset)
    )
    loaded = {}
    sizes = {key: _bulk(entries[key]).nbytes for key in in_file_order}
    with contextlib.closing(progress.tracked(sizes)) as keys:
        for key in keys:
            loaded[key] = placement.place(_read(entries[key], dtype, config), sharding_of[key])
    for message in inventory.warnings.values():
        warnings.warn(message, stacklevel=2)
    return dict(sorted(loaded.items()))


def _bulk(entry: Weight | Tensor) -> Tensor:
    return entry.codes if isinstance(entry, Weight) else entry


def _read(
    entry: Weight | Tensor, dtype: np.dtype | None, config: Config
) -> np.ndarray | QuantizedArray:
    if isinstance(entry, Tensor):
        return unquantized.read(entry, dtype)
    storage = entry.read()
    if dtype is None:
        dtype = _default_dtype(storage.scale.dtype, config.model_dtype)
    return QuantizedArray._from_storage(dataclasses.replace(storage, dtype=dtype))


def _default_dtype(scale: np.dtype, model: np.dtype | None) -> np.dtype:
    # Quantizers that convert a model to f16 often leave the original's type in its config.
    if scale in (F16, BF16):
        return scale
    return default_value_type(scale) if model is None else model
