"""Reads lowered and compiled programs."""

import collections
import math
import re

import jax
import jax.numpy as jnp

COLLECTIVES = "all-reduce|reduce-scatter|all-gather|all-to-all|collective-permute"


def spec(shape, dtype="bfloat16"):
    return jax.ShapeDtypeStruct(shape, jnp.dtype(dtype))


def cuda_text(fn, *args):
    """The StableHLO that a GPU would be given. It takes no GPU."""
    return jax.jit(fn).trace(*args).lower(lowering_platforms=("cuda",)).as_text()


def cuda_ops(fn, *args):
    """How often each op appears in `cuda_text`. A custom call counts under its target's name."""
    names = re.findall(r"(?:stablehlo|sdy)\.(?:custom_call @)?(\w+)", cuda_text(fn, *args))
    return collections.Counter(names)


def collectives(compiled):
    """How often each collective runs. XLA merges some, so a tuple counts once an element."""
    counts = collections.Counter()
    for types, op in re.findall(rf"= (.*?) ({COLLECTIVES})(?:-start)?\(", compiled.as_text()):
        counts[op] += 1 if op == "all-to-all" else types.count("[")
    return counts


def communication(compiled):
    """On CPUs XLA leaves a reduce-scatter as an all-reduce and a slice, so they count alike."""
    counts = collectives(compiled)
    counts["all-reduce"] += counts.pop("reduce-scatter", 0)
    return +counts


def elements_sent(compiled):
    """For each collective and element type, how many elements a device gets from it."""
    sent = collections.Counter()
    for types, op in re.findall(rf"= (.*?) ({COLLECTIVES})(?:-start)?\(", compiled.as_text()):
        for dtype, shape in re.findall(r"(\w+)\[([\d,]*)\]", types):
            sent[op, dtype] += math.prod(map(int, re.findall(r"\d+", shape)))
    return sent


def scatters_of_rows(fn, *args):
    """The result types of the scatters in its StableHLO, apart from those of int32 indices."""
    text = jax.jit(fn).lower(*args).as_text()
    found = re.findall(r'"stablehlo\.scatter".*?\}\) : \([^)]*\) -> tensor<(\w+)>', text, re.DOTALL)
    return [x for x in found if not x.endswith("xi32")]
