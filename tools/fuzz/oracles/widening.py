"""The float64 twin of a traced program, whatever types it casts to or closes over."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from jaxgemm._interpreters.definitions import definitions
from jaxgemm._kinds.ragged.product import RaggedProduct
from jaxgemm._product.product import Product

WIDER = {
    **dict.fromkeys(map(jnp.dtype, ("bfloat16", "float16", "float32")), np.dtype("float64")),
    np.dtype("complex64"): np.dtype("complex128"),
}
# Their meaning depends on the width, so they keep their types, between casts.
NARROW_PRIMITIVES = ("bitcast_convert_type", "nextafter", "pure_callback", "io_callback")


def widened(closed: Any) -> Any:
    """Of a `ClosedJaxpr`. Build it and run it under `jax.enable_x64`."""
    consts = [widened_value(x) if x.dtype in WIDER else x for x in closed.consts]
    return core.ClosedJaxpr(_jaxpr(closed.jaxpr), consts)


def widened_value(x: Any) -> np.ndarray:
    return np.asarray(x).astype(WIDER[x.dtype])


def _jaxpr(jaxpr: Any) -> Any:
    twins: dict[Any, Any] = {}

    def twin(atom: Any) -> Any:
        if isinstance(atom, core.Literal):
            aval: Any = atom.aval
            if aval.dtype not in WIDER:
                return atom
            value = widened_value(np.asarray(atom.val, aval.dtype))
            return core.Literal(value, _aval(aval))
        if atom not in twins:
            twins[atom] = type(atom)(_aval(atom.aval)) if atom.aval != _aval(atom.aval) else atom
        return twins[atom]

    def effects(each: Any) -> frozenset[Any]:
        """Those on a ref may name its variable."""
        named = (x for x in each if isinstance(getattr(x, "input", None), core.Var))
        renamed = {x: x.replace(twin(x.input)) for x in named}
        return frozenset(renamed.get(x, x) for x in each)

    eqns = []
    for eqn in map(_on_jax_primitives, jaxpr.eqns):
        inputs, outputs = list(map(twin, eqn.invars)), list(map(twin, eqn.outvars))
        if eqn.primitive.name in NARROW_PRIMITIVES:
            eqns += _between_casts(eqn, inputs, outputs)
        else:
            changes: dict[str, Any] = {"params": _params(eqn), "effects": effects(eqn.effects)}
            eqns.append(eqn.replace(invars=inputs, outvars=outputs, **changes))
    variables = {x: list(map(twin, getattr(jaxpr, x))) for x in ("constvars", "invars", "outvars")}
    return jaxpr.replace(eqns=eqns, effects=effects(jaxpr.effects), **variables)


def _on_jax_primitives(eqn: core.JaxprEqn) -> core.JaxprEqn:
    """A direct call of ours keeps its types out of sight, so it gives way to its definition."""
    definition = _definitions().get(eqn.primitive)
    if definition is None or isinstance(eqn.params.get("product"), RaggedProduct):
        return eqn
    call = jax.jit(lambda *operands: definition(*operands, **eqn.params))
    with eqn.ctx.manager:
        (defined,) = jax.make_jaxpr(call)(*(atom.aval for atom in eqn.invars)).eqns
    return defined.replace(invars=eqn.invars, outvars=eqn.outvars)


@functools.cache
def _definitions() -> dict[core.Primitive, Any]:
    return definitions("cpu")


def _aval(aval: Any) -> Any:
    if hasattr(aval, "inner_aval"):  # of a ref
        return aval.update(inner_aval=_aval(aval.inner_aval))
    return aval.update(dtype=WIDER[aval.dtype]) if getattr(aval, "dtype", None) in WIDER else aval


def _params(eqn: core.JaxprEqn) -> dict[str, Any]:
    params = {name: _param(value) for name, value in eqn.params.items()}
    if isinstance(params.get("precision"), lax.DotAlgorithm | lax.DotAlgorithmPreset):
        params["precision"] = None
    if eqn.primitive is lax.reduce_precision_p:
        bits = params["exponent_bits"], params["mantissa_bits"]
        if bits in [(x.nexp, x.nmant) for x in map(jnp.finfo, WIDER)]:
            params.update(exponent_bits=11, mantissa_bits=52)
    return params


def _param(value: Any) -> Any:
    if isinstance(value, core.ClosedJaxpr):
        return widened(value)
    if isinstance(value, core.Jaxpr):
        return _jaxpr(value)
    if isinstance(value, jax.core.ShapedArray):
        return _aval(value)
    if isinstance(value, Product):  # a ragged one, which has no definition
        return value.writing(dtype=_param(value.dtype), finished_as=None)
    if isinstance(value, np.dtype):
        return WIDER.get(value, value)
    if isinstance(value, tuple):
        items = list(map(_param, value))
        if any(new is not old for new, old in zip(items, value, strict=True)):
            return getattr(value, "_make", tuple)(items)
    return value


def _between_casts(
    eqn: core.JaxprEqn, inputs: list[Any], outputs: list[Any]
) -> list[core.JaxprEqn]:
    def cast(source: Any, target: Any) -> core.JaxprEqn:
        params = {"new_dtype": target.aval.dtype, "weak_type": False, "sharding": None}
        primitive = lax.convert_element_type_p
        return eqn.replace(
            primitive=primitive, invars=[source], outvars=[target], params=params, effects=set()
        )

    narrow_in: list[Any] = [core.Var(x.aval) for x in eqn.invars]
    narrow_out = [core.Var(x.aval) for x in eqn.outvars]
    narrow = eqn.replace(invars=narrow_in, outvars=narrow_out)
    return [*map(cast, inputs, narrow_in), narrow, *map(cast, narrow_out, outputs)]
