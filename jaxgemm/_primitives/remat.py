"""Makes `jax.checkpoint` ask its policy about our products as it would about JAX's own."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.ad_checkpoint import Offloadable, Recompute, Saveable, checkpoint_name
from jax.extend.core import JaxprEqn, Primitive, Var, primitives
from jax.interpreters.partial_eval import partial_eval_jaxpr_custom_rules

from jaxgemm._base.compat import INLINE_WHILE_TRACING
from jaxgemm._primitives.primitive import multiply, multiply_all, product_p
from jaxgemm._product.arrays import convert
from jaxgemm._product.curves import apply_curves
from jaxgemm._product.names import Name
from jaxgemm._product.product import Product
from jaxgemm._product.steps import Curve

Split = tuple[JaxprEqn | None, JaxprEqn | None, list[bool], list[bool], list[Any]]


def _split(
    ask: Callable[..., Any],
    policy: Callable[..., Any],
    unknown: Sequence[bool],
    present: Sequence[bool],
    eqn: JaxprEqn,
) -> Split:
    """The equations of the forward and the backward pass, and the values that pass between them.

    The lists of flags say, for each output, whether only the backward pass has it, and whether
    that pass has it at all. `unknown` and `present` say the same of the inputs.
    """
    yes, no = [True] * len(eqn.outvars), [False] * len(eqn.outvars)
    needed = _absent(eqn, present)
    if any(unknown):
        return None, eqn, yes, yes, needed
    verdict = ask(policy, eqn)
    if isinstance(verdict, Offloadable):
        forward, backward = _offloaded(eqn, verdict)
        return forward, backward, no, yes, list(backward.invars)
    if verdict is True or verdict is Saveable:
        return eqn, None, no, no, []
    return eqn, eqn, no, yes, needed


def _absent(eqn: JaxprEqn, present: Sequence[bool]) -> list[Any]:
    return [x for x, has in zip(eqn.invars, present, strict=True) if not has]


def _split_product(
    policy: Callable[..., Any], unknown: Sequence[bool], present: Sequence[bool], eqn: JaxprEqn
) -> Split:
    """The policy is asked about the names within a product too, unless it keeps all of that."""
    product: Product = eqn.params["product"]
    kept = [] if any(unknown) else _kept_names(policy, eqn)
    if not kept or _keeps(_verdict(policy, eqn)):
        return _split(_verdict, policy, unknown, present, eqn)

    argument = product.argument_type(product.named(atom.aval for atom in eqn.invars))
    is_stored = argument == product.dtype and not product.is_linear
    if is_stored and all(name.dtype.itemsize >= argument.itemsize for name, _ in kept):
        forward, backward = _keeping_arguments(eqn, list({x[0].branch: x for x in kept}.values()))
        copies, count = backward.invars[: -len(eqn.invars)], len(eqn.outvars)
        return forward, backward, [False] * count, [True] * count, [*copies, *_absent(eqn, present)]

    def unfused(*values: jax.Array) -> Any:
        bare = functools.partial(multiply, out_sharding=eqn.params["out_sharding"])
        return product.in_two_passes(product.named(values), bare)

    return split_as(unfused, policy, unknown, present, eqn)


def _keeps(verdict: Any) -> bool:
    return verdict is not False and verdict is not Recompute


def _kept_names(policy: Callable[..., Any], eqn: JaxprEqn) -> list[tuple[Name, Any]]:
    """Each with its verdict."""
    result: Any = eqn.outvars[0].aval
    verdicts = [
        (name, policy(primitives.name_p, result.update(dtype=name.dtype), name=name.text))
        for name in eqn.params["product"].names
    ]
    return [(name, verdict) for name, verdict in verdicts if _keeps(verdict)]


def _keeping_arguments(
    eqn: JaxprEqn, kept: Sequence[tuple[Name, Any]]
) -> tuple[JaxprEqn, JaxprEqn]:
    """The kernel writes the curves' arguments, which stand for the names of their branches.

    The backward pass multiplies only for a branch that has none, and XLA applies the curves.
    """
    product: Product = eqn.params["product"]
    sharding, count = eqn.params["out_sharding"], len(eqn.outvars)

    def product_and_copies(*values: jax.Array) -> list[jax.Array]:
        results = multiply_all(product.saving(), product.named(values), sharding)
        copies = [_stored(checkpoint_name(results[1 + x.branch], x.text), how) for x, how in kept]
        return [*results[:count], *copies]

    def from_copies(*values: jax.Array) -> Any:
        operands, linear = product.named(values[len(kept) :]), product.linear().naming(())
        again = [multiply(linear, x, sharding) for x in product.branches(operands)]
        sums = list(product.by_branch(again))  # dead where a copy takes their place
        for (name, how), copy in zip(kept, values, strict=False):
            sums[name.branch] = _reloaded(copy, how)
        wide = tuple(convert(x, product.wide_type(operands)) for x in sums)
        return apply_curves(product.steps_of(Curve), product.dtype, None, wide)[:count]

    return _with_copies(eqn, product_and_copies, from_copies, eqn.invars)


def _verdict(policy: Callable[..., Any], eqn: JaxprEqn) -> Any:
    product: Product = eqn.params["product"]
    operands = product.named(atom.aval for atom in eqn.invars)
    primitive, params = product.as_lax(operands, eqn.params["out_sharding"])
    return policy(primitive, operands["a"], operands["b"], **params)


def _offloaded(eqn: JaxprEqn, verdict: Offloadable) -> tuple[JaxprEqn, JaxprEqn]:
    """A rule gives one equation a pass, so the product and its copy share a call."""

    def product_and_copy(*operands: jax.Array) -> list[jax.Array]:
        results = eqn.primitive.bind(*operands, **eqn.params)
        return [*results, *_stored(results, verdict)]

    return _with_copies(eqn, product_and_copy, lambda *copies: _reloaded(copies, verdict), [])


def _stored(values: Any, verdict: Any) -> Any:
    is_moved = isinstance(verdict, Offloadable)
    return jax.device_put(values, _space(verdict.dst)) if is_moved else values


def _reloaded(values: Any, verdict: Any) -> Any:
    is_moved = isinstance(verdict, Offloadable)
    return jax.device_put(values, _space(verdict.src)) if is_moved else values


def _with_copies(
    eqn: JaxprEqn, forward: Callable[..., Any], backward: Callable[..., Any], others: Sequence[Any]
) -> tuple[JaxprEqn, JaxprEqn]:
    """`forward` gives the results and copies; `backward` the results, from copies and `others`."""
    first = as_call(eqn, forward, eqn.invars)
    copies = [Var(var.aval) for var in first.outvars[len(eqn.outvars) :]]
    second = as_call(eqn, backward, [*copies, *others]).replace(outvars=eqn.outvars)
    inlined = first.params | {"inline": INLINE_WHILE_TRACING}  # so that a residual shows its name
    return first.replace(outvars=[*eqn.outvars, *copies], params=inlined), second


def split_as(fn: Callable[..., Any], *arguments: Any) -> Split:
    """Splits a call of `fn` in place of the equation, which is the last of a rule's `arguments`."""
    *settings, eqn = arguments
    call = as_call(eqn, fn, eqn.invars).replace(outvars=eqn.outvars)
    rule: Any = partial_eval_jaxpr_custom_rules[call.primitive]
    return rule(*settings, call)


def as_call(eqn: JaxprEqn, fn: Callable[..., Any], inputs: Sequence[Any]) -> JaxprEqn:
    """One equation that applies `fn` to these variables, in the context of `eqn`."""
    with eqn.ctx.manager:
        (call,) = jax.make_jaxpr(jax.jit(fn))(*(atom.aval for atom in inputs)).eqns
    return call.replace(invars=list(inputs), source_info=eqn.source_info)


def _space(memory_kind: str) -> Any:
    return jax.memory.Space.Device if memory_kind == "device" else jax.memory.Space.Host


def register(primitive: Primitive, ask: Callable[..., Any]) -> None:
    """`ask(policy, eqn)` gives the policy's answer for the JAX primitive that it stands for."""
    partial_eval_jaxpr_custom_rules[primitive] = functools.partial(_split, ask)


partial_eval_jaxpr_custom_rules[product_p] = _split_product
