"""`load_quantized`: check everything that the headers can tell, then move one tensor at a time."""

import contextlib
import os

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxgemm._base.dtypes import one_of
from jaxgemm._base.progress import with_progress
from jaxgemm._checkpoint import formats, placement, shards, unquantized
from jaxgemm._checkpoint.config import Config
from jaxgemm._checkpoint.folder import Folder
from jaxgemm._checkpoint.formats import refusals
from jaxgemm._checkpoint.tensors import WIDE_FLOATS, Tensor
from jaxgemm._checkpoint.weights import Inventory, Weight, read_weight
from jaxgemm._quant.array import QuantizedArray


def load_quantized(
    folder_or_repo: str | os.PathLike[str],
    *,
    dtype: DTypeLike | None = None,
    shardings: placement.Shardings = None,
) -> dict[str, jax.Array | QuantizedArray]:
    """Loads a quantized checkpoint from safetensors files: GPTQ, AWQ, fp8, MXFP4 and others.

    Args:
      folder_or_repo: a local folder, or else a Hugging Face repository, as "owner/name" or
        "owner/name@revision".
      dtype: f16, bf16 or f32. Tensors of the checkpoint's own type are cast to it, and quantized
        ones stand for it. Scales, and what the checkpoint keeps wider than its own type, are not
        cast. Routers' biases and their like are never rounded. By default nothing is cast.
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
    inventory = Inventory(config, shards.find_tensors(folder, refusals.check_index))
    weights = formats.claim_weights(inventory)
    unquantized.check(inventory, weights)

    entries: dict[str, Weight | Tensor] = {weight.key: weight for weight in weights}
    applied = {w.input_divisors.key: w.input_divisors for w in weights if w.input_divisors}
    entries |= inventory.unclaimed | applied
    types = unquantized.result_types(inventory, bool(weights), dtype)

    def read(entry: Weight | Tensor) -> np.ndarray | QuantizedArray:
        if isinstance(entry, Weight):
            return read_weight(entry, dtype, config)
        if entry.key in applied:  # so that a model which divides by them is right as well
            return np.ones(entry.shape, entry.dtype)
        return unquantized.read(entry, types[entry.key])

    sharding_of = placement.resolve(shardings, {key: e.shape for key, e in entries.items()})
    in_file_order = sorted(
        entries, key=lambda k: (_bulk(entries[k]).file, _bulk(entries[k]).offset)
    )
    loaded = {}
    sizes = {key: _bulk(entries[key]).nbytes for key in in_file_order}
    with contextlib.closing(with_progress("Loading weights", sizes)) as keys:
        for key in keys:
            loaded[key] = placement.place(read(entries[key]), sharding_of[key])
    return dict(sorted(loaded.items()))


def _bulk(entry: Weight | Tensor) -> Tensor:
    return entry.codes if isinstance(entry, Weight) else entry
