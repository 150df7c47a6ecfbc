"""The families of cases, and their forms. A form's name and a seed fix one case."""

import contextlib
import functools
import time
import traceback
import zlib
from collections.abc import Callable, Sequence

import jax

from jaxgemm._base.options import ignoring_time
from jaxgemm._profiler.kernels import launch_counts
from tools.fuzz import calls, decoders, einsums, pairs, programs
from tools.fuzz.cases import Dice, Form, Limits, Outcome
from tools.fuzz.kernels import check_call
from tools.fuzz.pairs import Pair

_DENSE = (calls.gemm, calls.gemm, calls.dot_general)
_PORTABLE = "sm[78]*"
_WEIGHTS = {
    "raw": pairs.raw_codes,
    "channels": pairs.channel_scales,
    "groups": pairs.group_scales,
    "int4": pairs.checkpoint_int4,
    "act-order": pairs.act_order,
    "blocks": pairs.block_scales,
    "mxfp4": pairs.mxfp4,
}
_ANY_WEIGHTS = (*_WEIGHTS.values(), pairs.checkpoint_int4)
_F32 = (pairs.true_f32, pairs.rounded_f32)


def _calls(
    functions: Sequence[Callable[[Dice, Pair], calls.Call]],
    *types: Callable[[Dice], Pair],
    among: str | None = None,
) -> Form:
    return functools.partial(check_call, functions=functions, pairs=types, among=among)


FORMS: dict[str, Form] = {
    "dense/gemm": _calls([calls.gemm], pairs.halves),
    "dense/dot_general": _calls([calls.dot_general], pairs.halves),
    "gated/dense": _calls([calls.gated], *[pairs.halves] * 6, *_F32),
    "gated/quantized": _calls([calls.gated], *_ANY_WEIGHTS),
    "grouped/dense": _calls([calls.grouped], pairs.halves),
    "grouped/quantized": _calls([calls.grouped], *_ANY_WEIGHTS),
    "grouped/fp8": _calls([calls.grouped], pairs.fp8, pairs.fp8_blocks),
    "grouped/epilogue": _calls(
        [calls.grouped_with_epilogue],
        pairs.halves,
        pairs.halves,
        pairs.group_scales,
        pairs.fp8_blocks,
    ),
    "grouped/portable": _calls([calls.grouped], *_F32, pairs.signed_bytes, pairs.f16_sums),
    **{f"quantized/{name}": _calls(_DENSE, types) for name, types in _WEIGHTS.items()},
    "quantized/packed": _calls(
        [calls.gemm, calls.gated, calls.grouped], pairs.checkpoint_int4, among="sm90_*_packed_*"
    ),
    "8-bit/integers": _calls(_DENSE, pairs.integers),
    "8-bit/fp8": _calls(_DENSE, pairs.fp8),
    "8-bit/scales": _calls(_DENSE, pairs.outer_scales),
    "8-bit/blocks": _calls(_DENSE, pairs.fp8_blocks),
    "f32/highest": _calls(_DENSE, pairs.true_f32),
    "f32/rounded": _calls(_DENSE, pairs.rounded_f32),
    "convolution/nhwc": _calls([calls.convolution], pairs.halves),
    "direct/dense": _calls([*_DENSE, calls.gated], pairs.halves, among="*_direct_*"),
    "portable/dense": _calls([*_DENSE, calls.gated], pairs.halves, *_F32, among=_PORTABLE),
    "portable/f16-sums": _calls(_DENSE, pairs.f16_sums, among=_PORTABLE),
    "portable/integers": _calls(_DENSE, pairs.signed_bytes, among=_PORTABLE),
    "portable/quantized": _calls([*_DENSE, calls.gated], *_ANY_WEIGHTS, among=_PORTABLE),
    **{
        f"program/{name}": functools.partial(programs.check, x)
        for name, x in programs.WRAPPERS.items()
    },
    "program/decoded": decoders.check,
    **{f"einsum/{name}": functools.partial(einsums.check, x) for name, x in einsums.MODES.items()},
}


def family_of(form: str) -> str:
    return form.partition("/")[0]


def run_case(form: str, seed: int, limits: Limits) -> Outcome:
    """Any exception is the case's fault, since every case is a call that the manual allows."""
    outcome, start, before = Outcome(form, seed), time.monotonic(), launch_counts()
    # Most problems are small, and would stay with XLA. Half the einsums are routed as for users.
    is_by_gain = family_of(form) == "einsum" and seed % 2 == 1
    try:
        with contextlib.nullcontext() if is_by_gain else ignoring_time():
            FORMS[form](Dice([seed, zlib.crc32(form.encode())], limits), outcome)
    except AssertionError as error:
        outcome.fault = str(error).strip() or traceback.format_exc()
    except Exception as error:
        outcome.fault = traceback.format_exc(limit=-6).strip()
        outcome.spoils_process = isinstance(error, jax.errors.JaxRuntimeError)
    outcome.kernels = sorted(launch_counts() - before)
    outcome.seconds = time.monotonic() - start
    return outcome
