"""Rewrites the jaxprs inside JAX's higher-order primitives. A QuantizedArray enters as its leaves.

Each rule takes the rewriter, the step and its inputs, and gives the step's outputs.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import mapped_aval

from jaxgemm._accelerate import packed
from jaxgemm._accelerate.graph import Step
from jaxgemm._accelerate.hoist.invariants import Loops
from jaxgemm._accelerate.hoist.lifting import lifted_from_call, lifted_from_loop
from jaxgemm._accelerate.launch import stacks
from jaxgemm._accelerate.traced import Rewriter, Traced
from jaxgemm._base import compat
from jaxgemm._ops.trees import is_quantized
from jaxgemm._quant.array import QuantizedArray
from jaxgemm._quant.sharding import for_shard_map, from_shard_map


def _for_leaves(settings: Iterable[Any], values: Sequence[Any], *packed_setting: Any) -> tuple:
    """One setting a value becomes one a leaf. A QuantizedArray's may get `packed_setting`."""
    return tuple(
        packed_setting[0] if packed_setting and is_quantized(value) else setting
        for setting, value in zip(settings, values, strict=True)
        for _ in jax.tree.leaves(value)
    )


def _form(value: Any) -> Any:
    """What must agree wherever two values take the same place. All arrays have the same form."""
    leaves, tree = jax.tree.flatten(value)
    return (tree, [(x.shape, x.dtype) for x in leaves]) if is_quantized(value) else None


def _sharded(values: Sequence[Any], shardings: Sequence[Any]) -> list[Any]:
    return [
        x.shard(sharding) if is_quantized(x) and sharding is not compat.no_sharding() else x
        for x, sharding in zip(values, shardings, strict=True)
    ]


def _jit(rewriter: Rewriter, step: Step, args: list[Any]) -> list[Any]:
    params = step.params
    args = _sharded(args, params["in_shardings"])
    body, copies = lifted_from_call(rewriter, params["jaxpr"], args)
    shardings = _for_leaves(params["in_shardings"], args, compat.no_sharding())
    results = step.bind(
        *jax.tree.leaves((copies, args)),
        jaxpr=body.closed,
        donated_invars=(False,) * len(copies) + _for_leaves(params["donated_invars"], args),
        in_shardings=(compat.no_sharding(),) * len(copies) + shardings,
        in_layouts=(None,) * len(copies) + _for_leaves(params["in_layouts"], args, None),
        out_shardings=_for_leaves(params["out_shardings"], body.results, compat.no_sharding()),
        out_layouts=_for_leaves(params["out_layouts"], body.results, None),
    )
    return _sharded(body.regrouped(results), params["out_shardings"])


def _plain_call(rewriter: Rewriter, step: Step, args: list[Any]) -> list[Any]:
    """Only where nothing around it is taken or quantized, since it is inlined otherwise."""
    written = step.params["call_jaxpr"]
    body = rewriter.rewrite(written, args)
    if body.closed.consts or any(map(is_quantized, body.results)):
        return body(*args)
    return step.bind(*args, call_jaxpr=compat.in_form_of(written, body.closed))


def _remat(rewriter: Rewriter, step: Step, args: list[Any]) -> list[Any]:
    body, copies = lifted_from_call(rewriter, step.params["jaxpr"], args)
    consts, prevent_cse = [*body.closed.consts, *copies], step.params["prevent_cse"]
    if isinstance(prevent_cse, tuple):
        prevent_cse = (False,) * len(consts) + _for_leaves(prevent_cse, args)
    jaxpr = compat.with_constants_as_inputs(body.closed)
    return body.regrouped(
        step.bind(*consts, *jax.tree.leaves(args), jaxpr=jaxpr, prevent_cse=prevent_cse)
    )


def _cond(rewriter: Rewriter, step: Step, inputs: list[Any]) -> list[Any]:
    index, *args = inputs
    branches = [rewriter.rewrite(jaxpr, args) for jaxpr in step.params["branches"]]
    forms = zip(*(map(_form, branch.results) for branch in branches), strict=True)
    if unpacked := [i for i, (first, *rest) in enumerate(forms) if any(x != first for x in rest)]:
        branches = [rewriter.rewrite(jaxpr, args, unpacked) for jaxpr in step.params["branches"]]
    jaxprs = tuple(branch.closed for branch in branches)
    return branches[0].regrouped(step.bind(index, *jax.tree.leaves(args), branches=jaxprs))


def _loop_body(
    rewriter: Rewriter,
    jaxpr: Any,
    loops: Loops,
    consts: list[Any],
    carry: list[Any],
    slices: list[Any],
) -> tuple[Traced, list[Any], list[Any]]:
    """The body, the copies that it takes before its constants, and the first carry.

    That stays packed where every turn leaves it the same form.
    """
    unpacked: set[int] = set()
    while True:
        types = jaxpr.in_avals[len(consts) :]
        given = [x if is_quantized(x) else aval for x, aval in zip(carry, types, strict=False)]
        rewrite = functools.partial(rewriter.rewrite, jaxpr, [*consts, *given, *slices], unpacked)
        body = rewrite(loops)
        changed = {i for i, x in enumerate(carry) if _form(x) != _form(body.results[i])}
        if not changed:
            return *lifted_from_loop(body, rewrite, loops, consts), carry
        unpacked |= changed
        why = "a loop changes it"
        carry = [packed.dequantized(x, why) if i in changed else x for i, x in enumerate(carry)]


def _while(rewriter: Rewriter, step: Step, inputs: list[Any]) -> list[Any]:
    params = step.params
    first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    test_consts, consts, carry = inputs[:first], inputs[first:second], inputs[second:]
    loops = rewriter.loops.within(None, first, len(consts))
    body, copies, carry = _loop_body(rewriter, params["body_jaxpr"], loops, consts, carry, [])
    consts = [*copies, *consts]
    if rewriter.groups_siblings:
        body, _ = stacks.read_in_place(body, len(jax.tree.leaves(consts)), [])
    test = rewriter.rewrite(params["cond_jaxpr"], [*test_consts, *carry])
    results = step.bind(
        *jax.tree.leaves((test_consts, consts, carry)),
        cond_jaxpr=test.closed,
        cond_nconsts=len(jax.tree.leaves(test_consts)),
        body_jaxpr=body.closed,
        body_nconsts=len(jax.tree.leaves(consts)),
    )
    return body.regrouped(results)


def _scan(rewriter: Rewriter, step: Step, inputs: list[Any]) -> list[Any]:
    params = step.params
    jaxpr, length = params["jaxpr"], params["length"]
    const_count, carry_count = compat.scan_counts(params)
    first_stack = const_count + carry_count
    consts, carry = inputs[:const_count], inputs[const_count:first_stack]
    scanned = list(map(_scannable, inputs[first_stack:]))
    slices = jax.tree.map(lambda leaf: mapped_aval(length, 0, jax.typeof(leaf)), scanned)
    types = jaxpr.in_avals[first_stack:]
    slices = [x if is_quantized(x) else aval for x, aval in zip(slices, types, strict=True)]
    loops = rewriter.loops.within(length, 0, const_count)
    body, copies, carry = _loop_body(rewriter, jaxpr, loops, consts, carry, slices)
    consts, carry, scanned = map(jax.tree.leaves, ([*copies, *consts], carry, scanned))
    whole: list[Any] = []
    if rewriter.groups_siblings:
        body, whole = stacks.read_in_place(body, len(consts), scanned)
    if whole:
        start, stride = (length - 1, -1) if params["reverse"] else (0, 1)
        body = _counting(body, len(consts), len(whole), stride)
        consts, carry = [*consts, *whole], [np.int32(start), *carry]
    closed, changes = body.closed, {}
    if closed.consts:
        consts = [*closed.consts, *consts]
        closed = compat.closed_form(compat.with_constants_as_inputs(closed))
    counts = len(consts), len(carry), len(scanned), len(closed.out_avals)
    if counts != (const_count, carry_count, len(inputs) - first_stack, len(step.outputs)):
        changes = compat.with_scan_counts(params, *counts)
    # `lax.scan` would trace the body once more, and rearrange it.
    results = step.bind(*consts, *carry, *scanned, jaxpr=closed, **changes)
    return body.regrouped(results[1:] if whole else results)


def _counting(body: Traced, const_count: int, stack_count: int, stride: int) -> Traced:
    """Its last inputs, the stacks and the index, become the last constants and the first carry.

    A scanned `arange` would be one more pointer that moves.
    """
    jaxpr = body.closed.jaxpr
    *others, index = jaxpr.invars
    own, whole = others[:-stack_count], others[-stack_count:]
    (add,) = jax.make_jaxpr(lambda x: lax.add(x, np.int32(stride)))(index.aval).eqns
    return body.edited(
        invars=[*own[:const_count], *whole, index, *own[const_count:]],
        outvars=[*add.outvars, *jaxpr.outvars],
        eqns=[*jaxpr.eqns, add.replace(invars=[index, *add.invars[1:]])],
    )


def _scannable(stack: Any) -> Any:
    why = packed.why_unscannable(stack)
    return packed.dequantized(stack, why) if why else stack


def _shard_map(rewriter: Rewriter, step: Step, inputs: list[Any]) -> list[Any]:
    """A QuantizedArray stays packed if its shards are whole.

    It binds the primitive, since `jax.shard_map` refuses some specs that gradients have.
    """
    params = step.params
    entering = functools.partial(for_shard_map, mesh=params["mesh"])
    args, in_specs = _with_specs(entering, inputs, params["in_specs"])
    leaves, tree = jax.tree.flatten(args)
    found: dict[str, Any] = {}

    def rewritten(*shards: Any) -> list[Any]:
        results = rewriter.rewrite(params["jaxpr"], shards)(*shards)
        results, found["specs"] = _with_specs(from_shard_map, results, params["out_specs"])
        return results

    # The body can be traced only in here, where the mesh axes are manual.
    def on_each_device(*shards: Any) -> Any:
        body = found["body"] = Traced.of(rewritten, jax.tree.unflatten(tree, shards))
        return compat.shard_map_body(step.eqn, body.closed, found["specs"])(*shards)

    bound = compat.shard_map_parameters(step.eqn, on_each_device, in_specs)
    results = list(step.eqn.primitive.bind(*leaves, **bound))
    return found["body"].regrouped(results)


def _with_specs(
    split: Callable[..., Any], values: Sequence[Any], specs: Sequence[jax.P]
) -> tuple[list[Any], tuple[jax.P, ...]]:
    """The values, and a spec for each of their leaves."""
    pairs = [_with_spec(split, value, spec) for value, spec in zip(values, specs, strict=True)]
    return [value for value, _ in pairs], tuple(spec for _, each in pairs for spec in each)


def _with_spec(split: Callable[..., Any], value: Any, spec: jax.P) -> tuple[Any, list[jax.P]]:
    if not is_quantized(value):
        return value, [spec]
    try:
        storage, by_field = split(value._storage(), spec=spec)
    except ValueError as error:
        return packed.dequantized(value, str(error)), [spec]
    array = QuantizedArray._from_storage(storage)
    return array, [by_field[field] for field in array._leaves]


RULES = {
    **dict.fromkeys(compat.PLAIN_CALLS, _plain_call),
    "jit": _jit,
    "remat2": _remat,
    "cond": _cond,
    "while": _while,
    "scan": _scan,
    "shard_map": _shard_map,
}
