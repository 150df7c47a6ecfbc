"""Quantization by hand, and by Flax."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

import jaxgemm
from benchmarks.programs import transformer
from benchmarks.programs.arrays import BF16, F32, Draws
from benchmarks.programs.decoding import decoding
from benchmarks.programs.definition import Setup, program
from benchmarks.programs.layers import rms_norm
from benchmarks.programs.training import gradients_with_input
from benchmarks.programs.transformer import layers_loss, random_layers, run_layers

Coded = tuple[Array, Array]  # codes and scales


def _encode(x: Array, dtype: Any = jnp.int8, axis: int = -2) -> Coded:
    scales = jnp.abs(x).max(axis, keepdims=True).astype(F32) / jnp.iinfo(dtype).max
    return jnp.round(x / scales).astype(dtype), scales.astype(BF16)


@program("decode-int8-by-hand", "As decode-8b on 6 layers, with `x @ (codes.astype(bf16) * scale)`")
def decode_int8_by_hand(small: bool) -> Setup:
    def dot(x: Array, w: Coded) -> Array:
        return x @ (w[0].astype(BF16) * w[1])

    return decoding(small, transformer.LLAMA_8B, 6, batch=1, store=_encode, dot=dot)


@program(
    "decode-int4-by-hand",
    "As decode-int8-by-hand for 8 sequences, with int4 codes in groups of 128",
    held_out=True,
)
def decode_int4_by_hand(small: bool) -> Setup:
    def store(w: Array) -> Coded:
        return _encode(w.reshape(-1, 128, w.shape[1]), jnp.int4)

    def dot(x: Array, w: Coded) -> Array:
        return x @ (w[0].astype(BF16) * w[1]).reshape(x.shape[-1], -1)

    return decoding(small, transformer.LLAMA_8B, 6, batch=8, store=store, dot=dot)


@program(
    "prefill-int8-by-hand",
    "2 x 2048 tokens through 3 layers of Llama 3 8B, with int8 weights and activations",
)
def prefill_int8_by_hand(small: bool) -> Setup:
    def dot(x: Array, w: Coded) -> Array:
        codes, scales = _encode(x, axis=-1)
        sums = jnp.matmul(codes, w[0], preferred_element_type=jnp.int32)
        return (sums.astype(F32) * scales * w[1]).astype(BF16)

    layers, x = random_layers(small, transformer.LLAMA_8B, 3, (2, 2048))
    layers = jax.tree.map(lambda w: _encode(w) if w.ndim == 2 else w, layers)
    return Setup(functools.partial(run_layers, dot=dot), (layers, x))


def _flax_fp8(small: bool, operation: str) -> Setup:
    import flax.linen as nn

    tokens, width, depth = (16, 32, 1) if small else (8192, 4096, 2)
    dense = functools.partial(nn.Dense, dtype=BF16, dot_general_cls=getattr(nn.fp8_ops, operation))

    class Blocks(nn.Module):
        @nn.compact
        def __call__(self, x: Array) -> Array:
            for _ in range(depth):
                x += dense(width)(nn.gelu(dense(4 * width)(rms_norm(x))))
            return x

    def loss(variables: Any, x: Array) -> Array:
        y: Any = Blocks().apply(variables, x)
        # A sum, since the scales start at 1, where a mean's cotangents would round to 0.
        return jnp.square(y.astype(F32)).sum()

    draw = Draws(BF16)
    x = draw.normal(tokens, width)
    return Setup(loss, (Blocks().init(draw.key(), x), x), gradients_with_input)


@program(
    "flax-fp8",
    "Gradients of 2 MLPs of 4096 x 16384 on 8192 tokens, with Flax's `Fp8DotGeneralOp`",
    needs=("flax",),
    tolerance=0.25,
)
def flax_fp8(small: bool) -> Setup:
    return _flax_fp8(small, "Fp8DotGeneralOp")


@program(
    "flax-fp8-direct",
    "As flax-fp8, with `Fp8DirectDotGeneralOp`",
    needs=("flax",),
    tolerance=0.25,
)
def flax_fp8_direct(small: bool) -> Setup:
    return _flax_fp8(small, "Fp8DirectDotGeneralOp")


def _fp8(x: Array, block: tuple[int, int]) -> jaxgemm.QuantizedArray:
    return jaxgemm.quantize(x, jnp.float8_e4m3fn, block=block)


@jax.custom_vjp
def _block_scaled_dot(x: Array, w: Array) -> Array:
    return _forward(x, w)[0]


def _forward(x: Array, w: Array) -> tuple[Array, Any]:
    rows, codes = x.reshape(-1, x.shape[-1]), _fp8(w, (128, 128))
    y = jaxgemm.gemm(_fp8(rows, (1, 128)), codes)
    return y.reshape(*x.shape[:-1], -1), (_fp8(rows, (128, 1)), codes)


def _backward(saved: Any, dy: Array) -> tuple[Array, Array]:
    (x, w), rows = saved, dy.reshape(-1, dy.shape[-1])
    dx = jaxgemm.gemm(_fp8(rows, (1, 128)), w.T)
    return dx.reshape(*dy.shape[:-1], -1), jaxgemm.gemm(x.T, _fp8(rows, (128, 1)))


_block_scaled_dot.defvjp(_forward, _backward)


@program(
    "train-8b-layers-fp8-by-hand",
    "As train-8b-layers, in block-scaled fp8 from `quantize` and `gemm`",
    baseline="plain jit in bf16",
    tolerance=0.25,
    target=1.26,
)
def train_8b_layers_fp8_by_hand(small: bool) -> Setup:
    args = random_layers(small, transformer.LLAMA_8B, 3, (4, 4096))
    loss = functools.partial(layers_loss, dot=_block_scaled_dot)
    return Setup(loss, args, gradients_with_input, plain_fn=layers_loss)
