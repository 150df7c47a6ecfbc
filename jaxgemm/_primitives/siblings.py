"""Short products that run side by side, each on its share of the GPU, in one FFI call.

A product of a few microseconds is mostly the wait for its launch and its first data, and siblings
wait together. `siblings_p` means just its members, and every transformation takes them apart.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import ad, batching, mlir, partial_eval, xla
from jax.sharding import NamedSharding

from jaxgemm._primitives import routing
from jaxgemm._primitives.lowering import devices_sharing
from jaxgemm._primitives.outer import primitive_for
from jaxgemm._primitives.per_device import call_handler, register_lowering
from jaxgemm._primitives.product import Product

T = TypeVar("T")

siblings_p = Primitive("jaxgemm_siblings")
siblings_p.multiple_results = True


@dataclasses.dataclass(frozen=True)
class Member:
    product: Product
    out_sharding: NamedSharding | None
    place: str = dataclasses.field(repr=False)  # in the user's source, for `explain`

    @property
    def primitive(self) -> Primitive:
        return primitive_for(self.product)

    @property
    def params(self) -> dict[str, Any]:
        return {"product": self.product, "out_sharding": self.out_sharding}


Members = tuple[Member, ...]


def _cut(values: Sequence[T], counts: Sequence[int]) -> list[list[T]]:
    rest = iter(values)
    return [list(itertools.islice(rest, count)) for count in counts]


def _inputs(members: Members, values: Sequence[T]) -> list[list[T]]:
    return _cut(values, [len(member.product.labels) for member in members])


def _outputs(members: Members, values: Sequence[T]) -> list[list[T]]:
    return _cut(values, [member.product.result_count for member in members])


def _each(members: Members, *inputs: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    return zip(members, *(_inputs(members, values) for values in inputs), strict=True)


def _joined(parts: Any) -> list[Any]:
    return list(itertools.chain.from_iterable(parts))


def member_equations(eqn: JaxprEqn) -> list[JaxprEqn]:
    members: Members = eqn.params["members"]
    parts = zip(members, _inputs(members, eqn.invars), _outputs(members, eqn.outvars), strict=True)
    return [
        eqn.replace(primitive=member.primitive, params=member.params, invars=ins, outvars=outs)
        for member, ins, outs in parts
    ]


def as_siblings(eqns: Sequence[JaxprEqn], members: Members) -> JaxprEqn:
    return eqns[0].replace(
        primitive=siblings_p,
        params={"members": members},
        invars=_joined(eqn.invars for eqn in eqns),
        outvars=_joined(eqn.outvars for eqn in eqns),
    )


def shares_of(members: Members, avals: Sequence[Any], platform: str) -> list[float] | None:
    """Each member's share of the GPU, or None if they run one after another."""
    products = [(x.product, x.product.named(own)) for x, own in _each(members, avals)]
    return routing.shares_side_by_side(products, platform)


def _apart(*values: Any, members: Members) -> list[Any]:
    return _joined(x.primitive.bind(*own, **x.params) for x, own in _each(members, values))


def _abstract_eval(*avals: Any, members: Members) -> list[Any]:
    return _joined(
        x.primitive.abstract_eval(*own, **x.params)[0] for x, own in _each(members, avals)
    )


def _lower(platform: str, ctx: mlir.LoweringRuleContext, *values: Any, members: Members) -> Any:
    if devices_sharing(ctx) == 1 and (shares := shares_of(members, ctx.avals_in, platform)):
        return call_handler(ctx, values, [member.product for member in members], shares)
    apart = functools.partial(_apart, members=members)
    return mlir.lower_fun(apart, multiple_results=True)(ctx, *values)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, members: Members) -> tuple[Any, ...]:
    parts = [
        ad.primitive_jvps[x.primitive](*own, **x.params)
        for x, *own in _each(members, primals, tangents)
    ]
    return tuple(map(_joined, zip(*parts, strict=True)))


def _batch(
    axis_data: Any, values: Sequence[Any], mapped: Sequence[int | None], *, members: Members
) -> tuple[Any, ...]:
    parts = [
        batching.fancy_primitive_batchers[x.primitive](axis_data, *own, **x.params)
        for x, *own in _each(members, values, mapped)
    ]
    return tuple(map(_joined, zip(*parts, strict=True)))


def _transpose(cotangents: Sequence[Any], *values: Any, members: Members) -> list[Any]:
    parts = zip(_each(members, values), _outputs(members, cotangents), strict=True)
    return _joined(
        ad.primitive_transposes[x.primitive](given, *own, **x.params) for (x, own), given in parts
    )


def _split_known(trace: Any, *tracers: Any, members: Members) -> list[Any]:
    """One member's unknown operand must not make the others' results unknown."""
    return _joined(
        trace.default_process_primitive(x.primitive, own, x.params)
        for x, own in _each(members, tracers)
    )


def _drop_unused(used: Sequence[bool], *rest: Any) -> tuple[list[bool], JaxprEqn | None]:
    eqn: JaxprEqn = rest[-1]  # jax 0.12 passes the live inputs before it
    members: Members = eqn.params["members"]
    live, eqns = list(map(any, _outputs(members, used))), member_equations(eqn)
    inputs = _joined([is_live] * len(x.invars) for is_live, x in zip(live, eqns, strict=True))
    kept = list(itertools.compress(eqns, live))
    return inputs, as_siblings(kept, tuple(itertools.compress(members, live))) if kept else None


siblings_p.def_abstract_eval(_abstract_eval)
siblings_p.def_impl(functools.partial(xla.apply_primitive, siblings_p))
register_lowering(siblings_p, _lower)
ad.primitive_jvps[siblings_p] = _jvp
ad.primitive_transposes[siblings_p] = _transpose
batching.fancy_primitive_batchers[siblings_p] = _batch
partial_eval.custom_partial_eval_rules[siblings_p] = _split_known
partial_eval.dce_rules[siblings_p] = _drop_unused
