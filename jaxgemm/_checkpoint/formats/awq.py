"""AWQ's GEMM layout: `qweight` and `qzeros` are both packed along N, with interleaved columns."""

import numpy as np

from jaxgemm._checkpoint.config import Settings
from jaxgemm._checkpoint.formats import activation_scales, dynamic, qweight
from jaxgemm._checkpoint.inventory import Inventory, Weight
from jaxgemm._checkpoint.tensors import I32, U8, Tensor

_COLUMN_OF_FIELD = (0, 2, 4, 6, 1, 3, 5, 7)


def claim_weights(inventory: Inventory) -> list[Weight]:
    scheme_of = dynamic.schemes_by_module(inventory.config.quantization, _parse)
    return [
        _claim_weight(inventory, codes, scheme_of(qweight.module_of(codes)))
        for codes in inventory.claim_all(".qweight")
    ]


def _parse(settings: Settings) -> qweight.Scheme:
    qweight.check_settings(settings)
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


def _claim_weight(inventory: Inventory, codes: Tensor, scheme: qweight.Scheme) -> Weight:
    codes.expect_dtype((I32,))
    codes.expect_rank(2)
    k, words = codes.shape
    weight = qweight.claim_weight(
        inventory,
        codes,
        scheme,
        k,
        words * len(_COLUMN_OF_FIELD),
        read_fields=lambda start, stop: _fields(codes.read_rows(start, stop, words)),
        read_zero_points=lambda qzeros: _fields(qzeros.read()),
    )
    return activation_scales.attach(inventory, weight, k)


def _fields(words: np.ndarray) -> np.ndarray:
    fields = np.empty((*words.shape, len(_COLUMN_OF_FIELD)), U8)
    for field, column in enumerate(_COLUMN_OF_FIELD):
        fields[..., column] = words >> 4 * field & 15
    return fields.reshape(len(words), -1)
