"""For tests of `quantize_model`, most of which need shapes alone."""

import jax
import jax.numpy as jnp

from jaxgemm import QuantizedArray, accelerate, explain, quantize_model


def shaped(*shape, dtype=jnp.bfloat16):
    return jax.ShapeDtypeStruct(shape, dtype)


def is_quantized(node):
    return isinstance(node, QuantizedArray)


def blocks_in(params):
    """Of the quantized leaves, by their paths."""
    return {
        jax.tree_util.keystr(path, simple=True, separator=".").removesuffix(".value"): leaf.block
        for path, leaf in jax.tree.leaves_with_path(params, is_quantized)
        if is_quantized(leaf)
    }


def packed_model(fn, params, *args, dtype=jnp.int4, **settings):
    """`quantize_model`, whose result `strict` must pass."""
    model = quantize_model(fn, params, *args, dtype=dtype, **settings)
    explanation = explain(accelerate(fn, strict=True), model, *args, device="H100")
    assert not explanation.dequantizations
    return model
