"""Remedies for dequantizations, which `accelerate` leaves in a trace that is to be explained."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jax.extend.core import Jaxpr, Primitive

from jaxgemm._base.tracing import nested_equations
from jaxgemm._explain.report import Dequantization


class Advice(NamedTuple):
    text: str
    code_type: np.dtype
    sizes: frozenset[int]  # of the weight, and of its layers and slices

    def is_about(self, found: Dequantization) -> bool:
        return any(dtype == self.code_type and size in self.sizes for dtype, size in found._codes)


# It has no operands and no results. Its `advise()` gives some `Advice`.
advises_p = Primitive("jaxgemm_advises")
advises_p.multiple_results = True
advises_p.def_impl(lambda **_: [])
advises_p.def_abstract_eval(lambda **_: [])


def with_advice(found: Sequence[Dequantization], jaxpr: Jaxpr) -> list[Dequantization]:
    if not found:
        return []
    offers = (eqn.params["advise"] for eqn in nested_equations(jaxpr) if eqn.primitive is advises_p)
    advice = [each for advise in offers for each in advise()]

    def advised(one: Dequantization) -> Dequantization:
        texts = dict.fromkeys(each.text for each in advice if each.is_about(one))
        return dataclasses.replace(one, reason="; ".join([one.reason, *texts]))

    return list(map(advised, found))
