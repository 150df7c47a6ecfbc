"""Tells the short products in a loop's body which stacks their operands are layers of."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var

from jaxgemm._accelerate.fold.fusion import kernel_takes
from jaxgemm._accelerate.fold.names import is_name
from jaxgemm._accelerate.fold.views import is_reshape, long_axes
from jaxgemm._accelerate.graph import Atom, Step, variables
from jaxgemm._accelerate.launch.siblings import is_short
from jaxgemm._accelerate.traced import Traced
from jaxgemm._primitives import siblings
from jaxgemm._product.encoding import TWINS

_READS = ("dynamic_slice", "slice", "gather")
_UPDATES = ("dynamic_update_slice", "scatter", "scatter-add")
_INDEX_ARITHMETIC = ("add", "sub", "mul", "lt", "select_n", "convert_element_type", "jit")


@dataclasses.dataclass(frozen=True)
class Layer:
    stack: Atom
    index: Atom


def read_in_place(
    body: Traced, const_count: int, scanned: Sequence[Any]
) -> tuple[Traced, list[Any]]:
    """The new body, and those of the `scanned` arrays that it reads whole.

    The old body's last inputs are their layers. If the new one reads any, it takes them after its
    other inputs, and then the layers' index as int32.
    """
    jaxpr = body.closed.jaxpr
    if any(_is_on_a_mesh(var.aval) for var in jaxpr.invars):
        return body, []
    counter: Atom = Var(ShapedArray((), np.dtype(np.int32)))
    arrays = {Var(jax.typeof(array)): array for array in scanned}
    slices = jaxpr.invars[len(jaxpr.invars) - len(scanned) :]
    given = {var: Layer(stack, counter) for var, stack in zip(slices, arrays, strict=True)}
    layers = _layers(jaxpr, const_count, given)
    eqns = [_with_stacks(eqn, layers, counter) for eqn in jaxpr.eqns]
    used = {var for eqn in eqns for var in variables(eqn.invars)}
    whole = [var for var in arrays if var in used]
    if not whole:
        return body.edited(eqns=eqns), []
    invars, names = [*jaxpr.invars, *whole, counter], jaxpr.debug_info.with_unknown_names()
    return body.edited(eqns=eqns, invars=invars, debug_info=names), [arrays[x] for x in whole]


def _is_on_a_mesh(aval: Any) -> bool:
    return isinstance(aval, ShapedArray) and aval.sharding.mesh.size > 1


def _layers(jaxpr: Jaxpr, const_count: int, given: Mapping[Var, Layer]) -> dict[Var, Layer]:
    """The values that hold one layer of a stack, with its elements in their order."""
    layers = {var: layer for var, layer in given.items() if _has_layers(layer.stack)}
    stacks, originals = _lasting(jaxpr, const_count) - set(given), _originals(jaxpr)
    for eqn in jaxpr.eqns:
        if not eqn.invars or isinstance(eqn.invars[0], Literal):
            continue
        source: Atom = eqn.invars[0]
        if source in layers and _moves_nothing(eqn):
            layers[eqn.outvars[0]] = layers[source]
        elif source in stacks and eqn.primitive.name == "dynamic_slice" and _has_layers(source):
            index = eqn.invars[1]
            is_layer = tuple(eqn.params["slice_sizes"]) == (1, *source.aval.shape[1:])
            if is_layer and not isinstance(index, Literal):
                layers[eqn.outvars[0]] = Layer(source, originals.get(index, index))
    return layers


def _has_layers(stack: Atom) -> bool:
    """More than one, and in device memory."""
    aval = stack.aval
    if not isinstance(aval, ShapedArray) or aval.memory_space != jax.memory.Space.Device:
        return False
    return all(isinstance(x, int) for x in aval.shape) and aval.ndim > 0 and aval.shape[0] > 1


def _lasting(jaxpr: Jaxpr, const_count: int) -> set[Var]:
    """The arrays that lie whole in memory anyway, and that nothing in the body overwrites.

    To read any other late, XLA would have to compute or copy all of its layers in every turn.
    """
    changing = set(jaxpr.invars[const_count:])
    changing.update(eqn.outvars[0] for eqn in jaxpr.eqns if eqn.primitive.name in _UPDATES)
    for eqn in jaxpr.eqns:
        if eqn.primitive.name not in _READS:
            changing.difference_update(variables(eqn.invars))
    return {*jaxpr.constvars, *jaxpr.invars[:const_count], *changing}


def _originals(jaxpr: Jaxpr) -> dict[Var, Var]:
    """For each scalar, the first that is computed alike: every `w[i]` wraps `i` around anew."""
    originals: dict[Var, Var] = {}
    first: dict[Any, Var] = {}

    def name(atom: Atom) -> Any:
        if isinstance(atom, Literal):
            return atom.aval, np.asarray(atom.val).tobytes()
        return originals.get(atom, atom)

    for eqn in jaxpr.eqns:
        results: list[Atom] = list(eqn.outvars)
        is_pure = eqn.primitive.name in _INDEX_ARITHMETIC and not eqn.effects
        if is_pure and [getattr(x.aval, "shape", None) for x in results] == [()]:
            key = eqn.primitive, tuple(eqn.params.items()), tuple(map(name, eqn.invars))
            originals[results[0]] = first.setdefault(key, results[0])
    return originals


def _moves_nothing(eqn: JaxprEqn) -> bool:
    step = Step(eqn, eqn.invars, eqn.outvars)
    source = step.inputs[0].aval
    if step.name == "convert_element_type":
        return source.dtype == step.outputs[0].aval.dtype
    if step.name == "transpose":
        long = long_axes(source.shape)
        return [axis for axis in step.params["permutation"] if axis in long] == long
    return is_reshape(step) or is_name(step)


def _with_stacks(eqn: JaxprEqn, layers: Mapping[Var, Layer], counter: Var) -> JaxprEqn:
    if siblings.can_be_member(eqn):
        members, products = [siblings.Member.of(eqn)], [eqn]
    elif eqn.primitive is siblings.siblings_p and not eqn.params["members"][0].presplit:
        members, products = list(eqn.params["members"]), siblings.member_equations(eqn)
    else:
        return eqn
    found = [_stacked_operands(*x, layers) for x in zip(members, products, strict=True)]
    if not any(found):
        return eqn
    for i, own in enumerate(found):
        indices = list({layer.index for layer in own.values()})  # one, or none
        inputs = [*products[i].invars, *(layer.stack for layer in own.values()), *indices]
        products[i] = products[i].replace(invars=inputs)
        members[i] = dataclasses.replace(
            members[i], stacked=tuple(own), is_counted=counter in indices
        )
    return siblings.as_siblings(products, tuple(members))


def _stacked_operands(
    member: siblings.Member, eqn: JaxprEqn, layers: Mapping[Var, Layer]
) -> dict[str, Layer]:
    """By role. A kernel takes one index and one length, so the most elements decide which."""
    product = member.product
    atoms: dict[str, Atom] = product.named(eqn.invars)
    avals = {role: atom.aval for role, atom in atoms.items()}
    if not is_short(product.sizes(avals).values()) or any(map(_is_on_a_mesh, avals.values())):
        return {}
    if not kernel_takes(product, avals["a"].dtype, avals["b"].dtype, product.dtype):
        return {}
    groups: dict[Any, dict[str, Layer]] = collections.defaultdict(dict)
    scalars = {role for step in product.steps for role in step.scalars}  # no kernel stacks those
    for role, atom in atoms.items():
        if role not in scalars and not isinstance(atom, Literal) and (layer := layers.get(atom)):
            groups[layer.index, layer.stack.aval.shape[0]][role] = layer
    for group in groups.values():
        for twin, own in TWINS.items():
            if twin in atoms and (twin in group) != (own in group):
                del group[twin if twin in group else own]
    return max(groups.values(), key=lambda x: sum(avals[role].size for role in x), default={})
