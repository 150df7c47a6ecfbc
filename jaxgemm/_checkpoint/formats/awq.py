"""AWQ's GEMM layout: `qweight` and `qzeros` are both packed along N, with interleaved columns."""

import dataclasses

import numpy as np

from jaxgemm._base.dtypes import UINT8
from jaxgemm._checkpoint.config import Settings
from jaxgemm._checkpoint.formats import qweight
from jaxgemm._checkpoint.tensors import WIDE_FLOATS, Tensor
from jaxgemm._checkpoint.weights import Inventory, Weight

_COLUMN_OF_FIELD = (0, 2, 4, 6, 1, 3, 5, 7)
# In BLOOM, Falcon, GPT-J, GPT-NeoX, MPT and StarCoder, one layer alone reads the activations.
_ACTIVATIONS = ("act", "gelu_impl")
_FOLLOWERS = ("c_proj", "dense_4h_to_h", "down_proj", "fc_out")


def claim_weights(inventory: Inventory) -> list[Weight]:
    return qweight.claim_weights(inventory, _parse, claim_weight)


def _parse(settings: Settings) -> qweight.Scheme:
    settings.choice("version", ("gemm",), None)
    # Any other backend only names the kernels to run.
    settings.get(
        "backend",
        "one that packs as AutoAWQ does",
        lambda backend: str(backend).lower() != "llm-awq",
        None,
    )
    return qweight.Scheme(
        bits=settings.choice("bits", (4,)),
        group_size=settings.group_size(),
        symmetric=not settings.flag("zero_point", not settings.flag("sym", False)),
        settings=settings,
    )


def claim_weight(inventory: Inventory, codes: Tensor, scheme: qweight.Scheme) -> Weight:
    k, words = codes.shape
    weight = qweight.claim_weight(
        inventory,
        codes,
        scheme,
        k,
        words * len(_COLUMN_OF_FIELD),
        read_fields=lambda start, stop: fields(codes.read_rows(start, stop, words)),
        read_zero_points=lambda qzeros: fields(qzeros.read()),
    )
    return _with_activation_scales(inventory, weight, k)


def fields(words: np.ndarray) -> np.ndarray:
    columns = np.empty((*words.shape, len(_COLUMN_OF_FIELD)), UINT8)
    for field, column in enumerate(_COLUMN_OF_FIELD):
        columns[..., column] = words >> 4 * field & 15
    return columns.reshape(len(words), -1)


def _with_activation_scales(inventory: Inventory, weight: Weight, inputs: int) -> Weight:
    """They belong to the weight that follows the activation function.

    AWQ multiplies a weight's inputs by scales before it rounds them, and divides the layer before
    by the same. An activation function cannot absorb that, so there the scales are saved. Dividing
    the weight's inputs by them gives the same product as dividing the activations.
    """
    mlp, _, name = weight.key.removesuffix(".weight").rpartition(".")
    if name not in _FOLLOWERS:
        return weight
    for activation in _ACTIVATIONS:
        if scales := inventory.claim_if_present(f"{mlp}.{activation}.scales"):
            scales.expect_dtype(WIDE_FLOATS)
            scales.expect_shape((inputs,), f"{weight.key}, with {inputs} inputs,")
            return dataclasses.replace(weight, input_divisors=scales)
    return weight
