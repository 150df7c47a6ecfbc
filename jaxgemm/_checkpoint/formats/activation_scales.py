"""AWQ's activation scales, which belong to the weight that follows the activation function.

AWQ multiplies a weight's inputs by scales before it rounds them, and divides the layer before by
the same. An activation function cannot absorb that, so there the scales are saved. Dividing the
weight's inputs by them gives the same product as dividing the activations.
"""

import dataclasses

from jaxgemm._checkpoint.inventory import Inventory, Weight
from jaxgemm._checkpoint.tensors import WIDE_FLOATS

# In BLOOM, Falcon, GPT-J, GPT-NeoX, MPT and StarCoder, one layer alone reads the activations.
_ACTIVATIONS = ("act", "gelu_impl")
_FOLLOWERS = ("c_proj", "dense_4h_to_h", "down_proj", "fc_out")


def attach(inventory: Inventory, weight: Weight, inputs: int) -> Weight:
    mlp, _, name = weight.key.removesuffix(".weight").rpartition(".")
    if name not in _FOLLOWERS:
        return weight
    for activation in _ACTIVATIONS:
        if scales := inventory.claim_if_present(f"{mlp}.{activation}.scales"):
            scales.expect_dtype(WIDE_FLOATS)
            scales.expect_shape((inputs,), f"{weight.key}, with {inputs} inputs,")
            return dataclasses.replace(weight, input_divisors=scales)
    return weight
