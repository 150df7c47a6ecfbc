"""The interpreters whose rules follow from the table of the primitives' definitions."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxgemm._base import compat
from jaxgemm._interpreters.definitions import Definition, definitions
from jaxgemm._quant.decoding import dequantizes_p


def register_checkify(_: Any) -> None:
    """It looks for NaNs in the results, and so is the only one of these to run the kernels."""
    for primitive in definitions("other").keys() - {dequantizes_p}:
        compat.check_for_nans(primitive)


def register_sparse(transform: Any) -> None:
    sparsify = transform.sparsify_raw

    def rule(primitive: Any, environment: Any, *values: Any, **params: Any) -> Any:
        definition = definitions(jax.default_backend())[primitive]
        results, _ = sparsify(functools.partial(definition, **params))(environment, *values)
        return results

    for primitive in definitions("other"):
        own = functools.partial(rule, primitive)
        transform.sparse_rules_bcoo[primitive] = transform.sparse_rules_bcsr[primitive] = own


def register_roofline(module: Any) -> None:
    def rule(definition: Definition, ctx: Any, *shapes: Any, **params: Any) -> Any:
        measure = module.roofline(
            functools.partial(definition, **params),
            pin_lhs_in_vmem=ctx.pin_lhs_in_vmem,
            pin_rhs_in_vmem=ctx.pin_rhs_in_vmem,
        )
        with ctx.jaxpr_eqn_ctx.manager:
            return measure(*ctx.avals_in)[1]

    for primitive, definition in definitions("other").items():
        module.register_roofline(primitive)(functools.partial(rule, definition))


def register_pallas_costs(_: Any) -> None:
    for primitive, definition in definitions("other").items():
        compat.estimate_in_pallas(primitive, definition)


def _register_lowerings(register: Callable[..., None], platform: str, lowering: Any) -> None:
    """Inside a Pallas kernel a product is that kernel's own dot."""

    def as_bound(primitive: Any, definition: Definition) -> Callable[..., Any]:
        def function(*values: Any, **params: Any) -> Any:
            results = definition(*values, **params)
            return list(results) if primitive.multiple_results else results[0]

        return function

    for primitive, definition in definitions(platform).items():
        register(lowering, primitive, as_bound(primitive, definition))


register_triton = functools.partial(_register_lowerings, compat.lower_in_triton, "cuda")
register_tpu = functools.partial(_register_lowerings, compat.lower_in_mosaic, "tpu")
