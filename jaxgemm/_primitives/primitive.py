"""The primitive that users' programs hold, for every kind of product. Bind it through `multiply`.

Its operands are whole arrays, not shards. It takes the parameters `product` and `out_sharding`, and
returns the product's `results`.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn, set_current_trace
from jax.interpreters import partial_eval
from jax.sharding import NamedSharding

from jaxgemm._base.compat import dce_rule
from jaxgemm._base.meshes import explicit_sharding, varying_alike
from jaxgemm._base.tracing import Arrays, compiled_primitive
from jaxgemm._primitives.sharding.unreduced import multiply_unreduced
from jaxgemm._product.encoding import TWINS
from jaxgemm._product.product import Product
from jaxgemm._route.reasons import Lack, Note, Reason

product_p = compiled_primitive("jaxgemm_product")


def multiply(
    product: Product, operands: Mapping[str, Any], out_sharding: NamedSharding | None
) -> jax.Array:
    """Binds `product` over those of its operands that are given."""
    return multiply_all(product, operands, out_sharding)[0]


def multiply_all(
    product: Product, operands: Mapping[str, Any], out_sharding: NamedSharding | None
) -> Arrays:
    """All of its results. What is bound has only steps that the kernels of its kind take."""
    product = product.restricted(operands)
    values = varying_alike(*product.ordered(operands))
    if out_sharding is not None and out_sharding.spec.unreduced:
        return (multiply_unreduced(product, values, out_sharding, multiply),)
    if not all(map(product.takes, product.steps)):
        bare = functools.partial(multiply, out_sharding=out_sharding)
        return product.in_two_passes(product.named(values), bare)
    return tuple(product_p.bind(*values, product=product, out_sharding=out_sharding))


def multiply_then_gate(
    product: Product,
    operands: Mapping[str, Any],
    out_sharding: NamedSharding | None,
    why: Reason,
    multiply_branch: Callable[..., jax.Array] = multiply,
) -> Arrays:
    """A gated product as two, or as its whole. Here `up` may differ from `b` in all but sizes."""
    if product.halves:
        whole = product.whole(operands).noting(Note.GATES_HALVES(why))
        return product.finish([multiply_branch(whole, operands, out_sharding)], operands)
    sums = []
    for role, branch in zip(("b", "up"), product.branches(operands), strict=True):
        summed = (product.as_rounded() or product.unfinished(branch)).noting(Note.TWO_PRODUCTS(why))
        summed = summed.relabelled({**summed.axes, "b": product.axes[role]})
        sums.append(multiply_branch(summed, branch, out_sharding))
        out_sharding = explicit_sharding(jax.typeof(sums[0]))
    return product.finish(varying_alike(*sums), operands)


def _abstract_eval(*avals: ShapedArray, product: Product, out_sharding: Any) -> list[ShapedArray]:
    output = product.output_type(product.named(avals), out_sharding)
    return [result.type_beside(output) for result in product.results]


def _split_known(trace: Any, *values: Any, **params: Any) -> Any:
    """Splits a gated product whose gate is known and whose `up` is not, as in a derivative rule.

    `act(x @ w_gate) * (x @ dw_up)` is linear in `dw_up`. As one product it could not be transposed,
    and what it saves of the gate would not be known in the forward pass.
    """
    if (product := params["product"]).gated:
        operands = product.named(map(trace.to_jaxpr_tracer, values))
        unknown = {role for role, tracer in operands.items() if not tracer.is_known()}
        if unknown and unknown <= TWINS.keys():
            with set_current_trace(trace):
                why = Lack.GATE_KNOWN_FIRST()
                return list(multiply_then_gate(product, operands, params["out_sharding"], why))
    return trace.default_process_primitive(product_p, values, params)


def without_dead_results(used: Sequence[bool], eqn: JaxprEqn) -> tuple[list[bool], JaxprEqn | None]:
    """The rule for dead-code elimination: a kernel does not store what nothing reads."""
    if not any(used):
        return [False] * len(eqn.invars), None
    product: Product = eqn.params["product"]
    if not any(used[1:]):
        product, outvars = product.without_added_results(), eqn.outvars[:1]
    elif not used[0] and product.branch_count == 1:
        product, outvars = product.linear(), eqn.outvars[1:]
    else:
        outvars = eqn.outvars
    kept = eqn.replace(params={**eqn.params, "product": product}, outvars=outvars)
    return [True] * len(eqn.invars), kept


product_p.def_abstract_eval(_abstract_eval)
partial_eval.custom_partial_eval_rules[product_p] = _split_known
partial_eval.dce_rules[product_p] = dce_rule(without_dead_results)
