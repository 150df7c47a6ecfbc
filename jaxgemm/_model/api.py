"""`quantize_model`: its arguments, and which leaves it takes."""

import contextlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxgemm._accelerate.api import as_written
from jaxgemm._accelerate.packed import dense_type
from jaxgemm._accelerate.weights.grouping import GRANULE, Grouping, grouping_for
from jaxgemm._accelerate.weights.uses import Uses, uses_of
from jaxgemm._base.compat import current_trace, trace_of
from jaxgemm._base.dtypes import BFLOAT16, KERNEL_INPUTS, VALUE_TYPES
from jaxgemm._base.progress import with_progress
from jaxgemm._model import leaves
from jaxgemm._ops.trees import (
    Skeleton,
    as_pytree,
    is_array_or_shape,
    is_quantized,
    paths_of,
    taken_apart,
)
from jaxgemm._quant.quantization import checked_codes

Params = TypeVar("Params")

_MOST_LISTED = 8


def quantize_model(
    fn: Callable[..., Any],
    params: Params,
    *args: Any,
    dtype: DTypeLike,
    group: int | None = 128,
    symmetric: bool = True,
    where: Callable[[jax.tree_util.KeyPath, Any], bool] | None = None,
) -> Params:
    """`params`, with each weight of a product quantized in groups along the axes that it sums.

    It traces `fn(params, *args)` and runs nothing of it. Pass the result to `accelerate(fn)`.
    Other leaves, and routers' weights, are returned as they are. So is a weight that could not
    stay packed, with a warning that says why.

    Args:
      fn: a traceable function. For an NNX or Equinox model, `lambda model, x: model(x)`.
      params: a pytree, which is not changed. Each weight keeps its sharding. For a
        `jax.ShapeDtypeStruct`, or under `jax.eval_shape`, the result has shapes alone.
      *args: `fn`'s other arguments. Of arrays, only the shapes and types matter.
      dtype: the codes' type, as for `quantize`. 4-bit codes get its `search`.
      group: how many terms of a sum share a scale: a multiple of 32, or None for all. Where a
        weight's shape rules that out, it gets the nearest size that stays packed.
      symmetric: if False, integer codes get zero points, as for `quantize`.
      where: called with each weight's key path and value. It returns False to leave it as it is.
    """
    _check_functions(fn, where)
    code_type, symmetric = checked_codes(dtype, symmetric)
    group = _checked_group(group)
    skeleton, arrays = taken_apart(params, is_array_or_shape)
    paths = paths_of(params, is_array_or_shape)

    weights = _weights(fn, skeleton, arrays, args)
    if not weights and not any(map(is_quantized, arrays)):
        warnings.warn(
            "quantize_model found no array of params that fn(params, *args) multiplies as a "
            "matrix, so nothing is quantized. fn must take the weights from its first argument, "
            "and return its result.",
            stacklevel=2,
        )
    weights = {
        index: uses
        for index, uses in weights.items()
        if not uses.is_router and _is_wanted(where, paths[index], arrays[index])
    }
    found = {index: _grouping(index, arrays[index], weights, code_type, group) for index in weights}
    chosen = {index: x for index, x in found.items() if isinstance(x, Grouping)}
    _warn(
        "left these weights as they are, since accelerate would dequantize them",
        {paths[index]: why for index, why in found.items() if isinstance(why, str)},
        "Change fn or group, or have `where` refuse them.",
    )
    _warn(
        "quantized weights that XLA may dequantize for each call",
        {paths[i]: why for i in chosen if (why := _why_too_wide(arrays[i], weights[i]))},
        "To keep them packed, cast params to bfloat16 first, and compute in that.",
    )

    done: dict[tuple[int, Grouping], Any] = {}  # an array that appears twice stays shared
    results = list(arrays)
    sizes = {index: leaves.bytes_to_round(arrays[index]) for index in chosen}
    with contextlib.closing(with_progress("Quantizing weights", sizes)) as indices:
        for index in indices:
            if (key := (id(arrays[index]), chosen[index])) not in done:
                done[key] = leaves.quantized(arrays[index], chosen[index], code_type, symmetric)
            results[index] = done[key]
    return skeleton.rebuilt(results)


def _check_functions(fn: Any, where: Any) -> None:
    if not callable(fn):
        raise TypeError(
            f"fn must be a function, got {type(fn).__name__}. Pass it uncalled, followed by its "
            "arguments: quantize_model(fn, params, x, dtype=jnp.int4)."
        )
    if where is not None and not callable(where):
        raise TypeError(
            f"where must be a function of a leaf's path and value, or None, got {where!r}. For "
            "example: where=lambda path, leaf: 'head' not in jax.tree_util.keystr(path)."
        )


def _checked_group(group: Any) -> int | None:
    if group is None:
        return None
    is_int = isinstance(group, int | np.integer) and not isinstance(group, bool)
    if not is_int or group < 1 or group % GRANULE:
        raise (ValueError if is_int else TypeError)(
            f"group must be a positive multiple of {GRANULE}, which the kernels read, or None for "
            f"one scale a channel, got {group!r}. The axis is found from fn."
        )
    return int(group)


def _is_wanted(where: Callable[..., Any] | None, path: Any, leaf: Any) -> bool:
    answer = where is None or where(path, leaf)
    if not isinstance(answer, bool | np.bool_):
        raise TypeError(
            f"where must return True or False, got {answer!r} for "
            f"params{jax.tree_util.keystr(path)}."
        )
    return bool(answer)


def _weights(
    fn: Callable[..., Any], params: Skeleton, arrays: Sequence[Any], args: Sequence[Any]
) -> dict[int, Uses]:
    """By their positions in `arrays`."""
    call, others = taken_apart((as_pytree(fn), args), is_array_or_shape)

    def flat(*traced: Any) -> list[Any]:
        own, arguments = call.rebuilt(traced[len(arrays) :])
        copy = params.rebuilt(traced[: len(arrays)])
        result = own(copy, *arguments)
        # A product may only change state. An inner transformation's stale tracers are no results.
        return [x for x in taken_apart((result, copy, arguments))[1] if _is_of_this_trace(x)]

    with as_written(True):
        types = (dense_type(x) if is_quantized(x) else x for x in (*arrays, *others))
        jaxpr = jax.make_jaxpr(flat)(*types).jaxpr
    matrices = [
        index
        for index, x in enumerate(arrays)
        if not is_quantized(x) and x.ndim > 1 and x.size and x.dtype in VALUE_TYPES
    ]
    return {index: uses for index, uses in uses_of(jaxpr, matrices).items() if uses.is_weight}


def _is_of_this_trace(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer) and trace_of(value) is current_trace()


def _grouping(
    index: int, leaf: Any, weights: Mapping[int, Uses], code_type: np.dtype, group: int | None
) -> Grouping | str:
    uses = weights[index]
    if uses.unpacked_as:
        return uses.unpacked_as
    if any(other in weights and not weights[other].unpacked_as for other in uses.partners):
        return "it is multiplied by another weight"
    placing = leaves.placing(leaf)
    reads = tuple(read._replace(moves=(*placing, *read.moves)) for read in uses.reads)
    return grouping_for(tuple(leaf.shape), code_type, group, reads)


def _why_too_wide(leaf: Any, uses: Uses) -> str:
    wide = sorted(str(dtype) for dtype in uses.types if dtype not in KERNEL_INPUTS)
    if not wide or (leaf.dtype == BFLOAT16 and wide == ["float32"]):
        return ""
    return f"it is {leaf.dtype}, in a product of {' and '.join(wide)}"


def _warn(what: str, reasons: Mapping[Any, str], advice: str) -> None:
    lines = [f"params{jax.tree_util.keystr(path)}: {why}" for path, why in reasons.items()]
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = [f"and {len(lines) - _MOST_LISTED} more"]
    if lines:
        listed = "".join(f"\n  {line}" for line in lines)
        warnings.warn(f"quantize_model {what}:{listed}\n{advice}", stacklevel=3)
