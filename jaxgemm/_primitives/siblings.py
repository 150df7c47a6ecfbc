"""One or more short products as one FFI call, in the form that starts soonest.

A product of a few microseconds is mostly the wait for its launch and its first data. Siblings wait
together, each on its share of the GPU. And where an operand is a layer of a stack, the kernel takes
the stack and the index: a pointer that moved would make XLA record its CUDA graph again.

`siblings_p` means just its members' products. A stack only repeats what the operand holds, so every
transformation takes the members apart and forgets the stacks. Lowering reads one of the two.

A lone member may instead be handed the terms of a presplit operand, which also only repeat it.
Those stay with any product that a transformation still gives that very operand.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir, partial_eval
from jax.sharding import NamedSharding

from jaxgemm._base.compat import dce_rule
from jaxgemm._base.places import Place
from jaxgemm._base.tracing import compiled_primitive, devices_sharing, register_lowering
from jaxgemm._primitives.primitive import product_p, without_dead_results
from jaxgemm._primitives.remat import split_as
from jaxgemm._product.product import Product
from jaxgemm._route.call import INDEX, PRESPLIT, Call, Stacks, bind_calls
from jaxgemm._route.shares import presplit_call, shares_side_by_side, sibling_call

T = TypeVar("T")

siblings_p = compiled_primitive("jaxgemm_siblings")


@dataclasses.dataclass(frozen=True)
class Member:
    """Its inputs are the product's operands; then any stacks and their index, or any terms."""

    product: Product
    out_sharding: NamedSharding | None
    place: Place = dataclasses.field(repr=False)  # in the user's source, for `explain`
    stacked: tuple[str, ...] = ()  # the roles whose operand is `stack[index]`, reshaped
    is_counted: bool = dataclasses.field(default=False, repr=False)  # the index is a loop's counter
    presplit: str = ""  # the role whose terms it is handed

    @classmethod
    def of(cls, eqn: JaxprEqn) -> Member:
        return cls(**eqn.params, place=Place.of(eqn.source_info))

    @property
    def input_count(self) -> int:
        return len(self.product.labels) + len(self.stacked) + bool(self.stacked or self.presplit)

    def operands(self, inputs: Sequence[T]) -> list[T]:
        return list(inputs[: len(self.product.labels)])

    def stacks(self, inputs: Sequence[T]) -> dict[str, T]:
        return dict(zip(self.stacked, inputs[len(self.product.labels) : -1], strict=True))

    def padded(self, of_operands: Sequence[Any], filler: Any) -> list[Any]:
        return [*of_operands, *[filler] * (self.input_count - len(of_operands))]

    @property
    def params(self) -> dict[str, Any]:
        return {"product": self.product, "out_sharding": self.out_sharding}


Members = tuple[Member, ...]


def _cut(values: Sequence[T], counts: Sequence[int]) -> list[list[T]]:
    rest = iter(values)
    return [list(itertools.islice(rest, count)) for count in counts]


def _inputs(members: Members, values: Sequence[T]) -> list[list[T]]:
    return _cut(values, [member.input_count for member in members])


def _outputs(members: Members, values: Sequence[T]) -> list[list[T]]:
    return _cut(values, [len(member.product.results) for member in members])


def _each(members: Members, *inputs: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    """Each member, and from each of these lists the entries for its operands."""
    for member, *own in zip(members, *(_inputs(members, x) for x in inputs), strict=True):
        yield member, *map(member.operands, own)


def _joined(parts: Any) -> list[Any]:
    return list(itertools.chain.from_iterable(parts))


def can_be_member(eqn: JaxprEqn) -> bool:
    """Only the dense handler takes several products, or a stack."""
    return eqn.primitive is product_p and type(eqn.params["product"]) is Product


def member_equations(eqn: JaxprEqn) -> list[JaxprEqn]:
    """The products, without their stacks."""
    members: Members = eqn.params["members"]
    parts = zip(_each(members, eqn.invars), _outputs(members, eqn.outvars), strict=True)
    return [
        eqn.replace(primitive=product_p, params=member.params, invars=ins, outvars=outs)
        for (member, ins), outs in parts
    ]


def as_siblings(eqns: Sequence[JaxprEqn], members: Members) -> JaxprEqn:
    return eqns[0].replace(
        primitive=siblings_p,
        params={"members": members},
        invars=_joined(eqn.invars for eqn in eqns),
        outvars=_joined(eqn.outvars for eqn in eqns),
    )


def handing_terms(fn: Callable[[Any], T], role: str, operand: Any, terms: jax.Array) -> T:
    """`fn(operand)`, in which each product that has it in that role is also handed its terms."""
    outputs: list[Any] = []

    def only_arrays(operand: Any, _: jax.Array) -> list[jax.Array]:
        leaves, tree = jax.tree.flatten(fn(operand), lambda x: isinstance(x, ad.Zero))
        outputs[:] = tree, [None if isinstance(x, jax.Array) else x for x in leaves]
        return [x for x in leaves if isinstance(x, jax.Array)]

    def handed(eqn: JaxprEqn) -> JaxprEqn:
        if not can_be_member(eqn) or eqn.params["product"].named(eqn.invars)[role] is not own:
            return eqn
        member = dataclasses.replace(Member.of(eqn), presplit=role)
        return as_siblings([eqn.replace(invars=[*eqn.invars, given])], (member,))

    closed = jax.make_jaxpr(only_arrays)(operand, terms)
    (own, given), (tree, others) = closed.jaxpr.invars, outputs
    jaxpr = closed.jaxpr.replace(eqns=list(map(handed, closed.jaxpr.eqns)))
    arrays = iter(jaxpr_as_fun(ClosedJaxpr(jaxpr, closed.consts))(operand, terms))
    return tree.unflatten(next(arrays) if x is None else x for x in others)


def calls_of(members: Members, avals: Sequence[Any], platform: str) -> list[Call | None]:
    """How each member runs on one device; None for one that runs as any product does."""
    products = [(x.product, x.product.named(own)) for x, own in _each(members, avals)]
    if members[0].presplit:
        return [presplit_call(*products[0], platform, members[0].presplit)]
    shares = shares_side_by_side(products, platform) or [1] * len(members)
    calls = []
    for member, own, share in zip(members, _inputs(members, avals), shares, strict=True):
        stacks = Stacks(member.stacked, own[-2].shape[0] if member.stacked else 0)
        types = member.product.named(member.operands(own))
        calls.append(sibling_call(member.product, types, platform, share, stacks))
    return calls


def _in_one_call(*values: Any, members: Members, calls: Sequence[Call]) -> Sequence[Any]:
    operands = []
    for member, own, call in zip(members, _inputs(members, values), calls, strict=True):
        named, stacks = member.product.named(member.operands(own)), call.stacks
        if stacks.roles:
            for role, stack in member.stacks(own).items():
                named[role] = stack.reshape(stacks.shape(role, named[role].shape))
            named[INDEX] = own[-1] if member.is_counted else _clamped(own[-1], stacks.length)
        if call.presplit:
            named[PRESPLIT] = own[-1]
        operands.append(named)
    return bind_calls(calls, operands)


def _clamped(index: jax.Array, length: int) -> jax.Array:
    """As int32, and in a buffer of its own: a scanned index is itself a pointer that moves."""
    return jnp.clip(index, 0, min(length - 1, jnp.iinfo(index.dtype).max)).astype(jnp.int32)


def _one_by_one(*values: Any, members: Members) -> list[Any]:
    parts = zip(members, _inputs(members, values), strict=True)
    return _joined(siblings_p.bind(*own, members=(member,)) for member, own in parts)


def apart(*values: Any, members: Members) -> list[Any]:
    return _joined(product_p.bind(*own, **x.params) for x, own in _each(members, values))


def _abstract_eval(*avals: Any, members: Members) -> list[Any]:
    return _joined(product_p.abstract_eval(*own, **x.params)[0] for x, own in _each(members, avals))


def _lower(platform: str, ctx: mlir.LoweringRuleContext, *values: Any, members: Members) -> Any:
    found = calls_of(members, ctx.avals_in, platform) if devices_sharing(ctx) == 1 else []
    calls = [call for call in found if call]
    multiply: Any = functools.partial(_in_one_call, calls=calls)
    if not calls:
        multiply = apart
    elif len(members) > 1 and calls[0].share == 1:
        multiply = _one_by_one
    return mlir.lower_fun(functools.partial(multiply, members=members))(ctx, *values)


def _by_rule(rule: Any, *inputs: Sequence[Any], members: Members) -> tuple[Any, ...]:
    """A product's rule for `jvp` or `vmap` on each member: those take and give two lists."""
    if role := members[0].presplit:
        (values, *rest), at = inputs, list(members[0].product.axes).index(role)
        alone = (dataclasses.replace(members[0], presplit=""),)

        def on_operand(operand: jax.Array) -> tuple[Any, ...]:
            own = [*values[:at], operand, *values[at + 1 :]]
            return _by_rule(rule, own, *rest, members=alone)

        return handing_terms(on_operand, role, values[at], values[-1])
    parts = [rule(*own, **x.params) for x, *own in _each(members, *inputs)]
    return tuple(map(_joined, zip(*parts, strict=True)))


def _jvp(*inputs: Any, members: Members) -> tuple[Any, ...]:
    return _by_rule(ad.primitive_jvps[product_p], *inputs, members=members)


def _batch(axis_data: Any, values: Any, axes: Any, *, members: Members) -> tuple[Any, ...]:
    first = members[0]
    if first.presplit and {axes[-1], first.product.named(axes[:-1])[first.presplit]} != {None}:
        members = (dataclasses.replace(first, presplit=""),)
    rule = functools.partial(batching.fancy_primitive_batchers[product_p], axis_data)
    return _by_rule(rule, values, axes, members=members)


def _transpose(cotangents: Sequence[Any], *values: Any, members: Members) -> list[Any]:
    parts = zip(_each(members, values), _outputs(members, cotangents), strict=True)
    return _joined(
        x.padded(ad.primitive_transposes[product_p](given, *own, **x.params), None)
        for (x, own), given in parts
    )


def _split_known(trace: Any, *tracers: Any, members: Members) -> list[Any]:
    """One member's unknown operand must not make the others' results unknown."""
    if members[0].presplit:
        return trace.default_process_primitive(siblings_p, tracers, {"members": members})
    return _joined(
        trace.default_process_primitive(product_p, own, x.params)
        for x, own in _each(members, tracers)
    )


def _split_for_checkpoint(*arguments: Any) -> Any:
    """As a call that holds the products, so that the policy is asked about each."""
    return split_as(functools.partial(apart, **arguments[-1].params), *arguments)


@dce_rule
def _drop_unused(used: Sequence[bool], eqn: JaxprEqn) -> tuple[list[bool], JaxprEqn | None]:
    members: Members = eqn.params["members"]
    needed, eqns, kept = [], [], []
    parts = member_equations(eqn), _inputs(members, eqn.invars), _outputs(members, used)
    for member, own, inputs, is_used in zip(members, *parts, strict=True):
        needed += [any(is_used)] * len(inputs)
        if any(is_used):
            _, live = without_dead_results(is_used, own)
            assert live is not None
            eqns.append(live.replace(invars=inputs))
            kept.append(dataclasses.replace(member, product=live.params["product"]))
    return needed, as_siblings(eqns, tuple(kept)) if kept else None


siblings_p.def_abstract_eval(_abstract_eval)
register_lowering(siblings_p, _lower)
ad.primitive_jvps[siblings_p] = _jvp
ad.primitive_transposes[siblings_p] = _transpose
batching.fancy_primitive_batchers[siblings_p] = _batch
partial_eval.custom_partial_eval_rules[siblings_p] = _split_known
partial_eval.partial_eval_jaxpr_custom_rules[siblings_p] = _split_for_checkpoint
partial_eval.dce_rules[siblings_p] = _drop_unused
