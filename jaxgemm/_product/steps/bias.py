"""`sum + bias`."""

from collections.abc import Mapping

import jax

from jaxgemm._product.steps import Addend, Inputs


class Bias(Addend):
    order, name, arrays = 40, "bias", ("bias",)

    def term(self, inputs: Inputs) -> jax.Array:
        return inputs.spread("bias")

    def tangent(self, moving: Mapping[str, jax.Array], inputs: Inputs) -> jax.Array:
        return self.term(inputs.with_operands(moving))

    def cotangent(self, role: str, cotangent: jax.Array, inputs: Inputs) -> jax.Array:
        return cotangent
