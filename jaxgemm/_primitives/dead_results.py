"""The rule for dead-code elimination: a kernel does not store what nothing reads."""

from collections.abc import Sequence

from jax.extend.core import JaxprEqn
from jax.interpreters import partial_eval

from jaxgemm._base.compat import dce_rule
from jaxgemm._primitives.outer import fused_p, primitive_for
from jaxgemm._product.product import Product


@dce_rule
def _drop_unused(used: Sequence[bool], eqn: JaxprEqn) -> tuple[list[bool], JaxprEqn | None]:
    if not any(used):
        return [False] * len(eqn.invars), None
    product: Product = eqn.params["product"]
    if not any(used[1:]):
        product, outvars = product.without_added_results(), eqn.outvars[:1]
    elif not used[0] and not product.gated:
        product, outvars = product.linear(), eqn.outvars[1:]
    else:
        outvars = eqn.outvars
    params = {**eqn.params, "product": product}
    kept = eqn.replace(primitive=primitive_for(product), params=params, outvars=outvars)
    return [True] * len(eqn.invars), kept


partial_eval.dce_rules[fused_p] = _drop_unused
