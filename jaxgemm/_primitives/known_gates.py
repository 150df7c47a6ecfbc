"""Splits a gated product whose gate is known and whose `up` is not, as in a derivative rule.

`act(x @ w_gate) * (x @ dw_up)` is linear in `dw_up`. As one product it could not be transposed,
and what it saves of the gate would not be known in the forward pass.
"""

from typing import Any

from jax.extend.core import set_current_trace
from jax.interpreters.partial_eval import custom_partial_eval_rules

from jaxgemm._primitives.outer import fused_p
from jaxgemm._primitives.unfused import multiply_then_gate
from jaxgemm._product.encoding import TWINS


def _partial_eval(trace: Any, *values: Any, **params: Any) -> Any:
    product = params["product"]
    operands = product.named(map(trace.to_jaxpr_tracer, values))
    unknown = {role for role, tracer in operands.items() if not tracer.is_known()}
    if not unknown or not unknown <= TWINS.keys():
        return trace.default_process_primitive(fused_p, values, params)
    with set_current_trace(trace):
        why = "the gate is known before the other factor"
        return list(multiply_then_gate(product, operands, params["out_sharding"], why))


custom_partial_eval_rules[fused_p] = _partial_eval
