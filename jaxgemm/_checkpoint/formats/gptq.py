"""GPTQ: `qweight` is packed along K and `qzeros` along N. Version 1 stores zero points less one."""

import dataclasses
import re

import numpy as np

from jaxgemm._checkpoint import repack
from jaxgemm._checkpoint.config import Settings
from jaxgemm._checkpoint.formats import parts, qweight
from jaxgemm._checkpoint.tensors import Tensor
from jaxgemm._checkpoint.weights import Inventory, Weight
from jaxgemm._quant.blocks import block_count

_ONE_IN_EACH_FIELD = {4: np.uint32(0x11111111), 8: np.uint32(0x01010101)}


@dataclasses.dataclass(frozen=True)
class Scheme(qweight.Scheme):
    is_v1: bool
    act_order: bool


def claim_weights(inventory: Inventory) -> list[Weight]:
    return qweight.claim_weights(inventory, _parse, claim_weight)


def _parse(settings: Settings) -> Scheme:
    return Scheme(
        is_v1=settings.choice("checkpoint_format", ("gptq", "gptq_v2"), "gptq") == "gptq",
        bits=settings.choice("bits", (4, 8)),
        group_size=settings.group_size(),
        symmetric=settings.flag("sym", False),
        # Static groups are fixed before the inputs are reordered, so they stay contiguous.
        act_order=settings.flag("desc_act", False) and not settings.flag("static_groups", False),
        settings=settings,
    )


def claim_weight(inventory: Inventory, codes: Tensor, scheme: Scheme) -> Weight:
    per_word, n = 32 // scheme.bits, codes.shape[1]
    k = codes.shape[0] * per_word
    g_idx_key = f"{qweight.module_of(codes)}.g_idx"
    if scheme.act_order and block_count(k, scheme.group_size) > 1:
        g_idx: Tensor | None = inventory.claim(g_idx_key, codes)
    else:
        g_idx = inventory.claim_if_present(g_idx_key)
    if g_idx is not None:
        k = g_idx.size  # the last word may be part full
        parts.check_g_idx(g_idx, k)
        codes.expect_shape(
            (block_count(k, per_word), n),
            f"a g_idx of {k} inputs at bits {scheme.bits} ({scheme.settings})",
        )

    def read_fields(start: int, stop: int) -> np.ndarray:
        words = codes.read_rows(start // per_word, block_count(stop, per_word), n)
        return repack.fields_along_rows(words, scheme.bits)

    def read_zero_points(qzeros: Tensor) -> np.ndarray:
        words = qzeros.read().view(np.uint32)
        if scheme.is_v1:
            if not _subtracts_from_whole_words(scheme.settings):
                stored = repack.fields_along_columns(words, scheme.bits)[:, :n]
                _check_wrapped_zero_points(qzeros, stored, scheme.bits)
            # Added to the whole word, so that what a zero borrowed from its neighbour goes back.
            words += _ONE_IN_EACH_FIELD[scheme.bits]
        return repack.fields_along_columns(words, scheme.bits)

    def read_order() -> np.ndarray | None:
        if g_idx is None:
            return None
        return parts.read_order(g_idx, scheme.group_size, scheme.act_order)

    return qweight.claim_weight(
        inventory,
        codes,
        scheme,
        k,
        n,
        read_fields=read_fields,
        read_zero_points=read_zero_points,
        read_order=read_order,
    )


def _subtracts_from_whole_words(settings: Settings) -> bool:
    """Whether GPTQModel 0.9 or later wrote the checkpoint."""
    writers = settings.section("meta").get("quantizer", "", lambda _: True, "")
    match = re.search(r"gptqmodel:(\d+)\.(\d+)", str(writers), re.IGNORECASE)
    return match is not None and (int(match[1]), int(match[2])) >= (0, 9)


def _check_wrapped_zero_points(qzeros: Tensor, stored: np.ndarray, bits: int) -> None:
    """A zero point of 0 is stored as -1. Writers differ in what that does to the fields above."""
    wrapped = stored == (1 << bits) - 1
    shares_word_with_next = np.arange(1, stored.shape[1]) % (32 // bits) != 0
    next_is_wrapped = wrapped[:, 1:][wrapped[:, :-1] & shares_word_with_next]
    if not next_is_wrapped.size:
        return
    problem = (
        "has lost zero points: AutoGPTQ stores a 0 by overwriting the rest of its word"
        if next_is_wrapped.all()
        else "holds zero points of 0, whose neighbours each writer of GPTQ v1 stores differently"
    )
    raise ValueError(
        f"{qzeros} {problem}. Quantize the model again, as gptq_v2 or with sym true. If GPTQModel "
        '0.9 or later wrote this file, say so in the config: "meta": {"quantizer": '
        '"gptqmodel:0.9"}.'
    )
