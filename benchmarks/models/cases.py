"""The whole-model cases, and their targets."""

import functools

from benchmarks.models import gpt2, steps
from benchmarks.models.steps import Decoder
from benchmarks.models.study import Case
from examples import llama

GPT2_SMALL = gpt2.Config(layers=12, width=768, heads=12, vocabulary=50257, positions=1024)
LLAMA_1B = llama.Config(
    layers=4, width=2048, heads=32, kv_heads=8, mlp_width=8192, vocabulary=32768
)
LLAMA_8B = llama.Config(
    layers=8, width=4096, heads=32, kv_heads=8, mlp_width=14336, vocabulary=128256
)
_TRAINING = "The weights are f32, the compute bf16, and softmax and the loss f32; AdamW from optax."
_UNROLLED = "the unrolled bf16 step"


def build(small: gpt2.Config, aligned: llama.Config, decoder: Decoder, batch: int) -> list[Case]:
    """Both training steps take `batch` sequences as long as `small` allows."""
    tokens = f"{batch} x {small.positions} tokens"
    gpt2_step = steps.training(
        functools.partial(gpt2.random_weights, small),
        functools.partial(gpt2.forward, small),
        small.vocabulary,
        batch,
        small.positions,
    )
    llama_step = steps.training(
        functools.partial(llama.random_weights, aligned),
        lambda weights, tokens: llama.forward(aligned, weights, tokens)[0],
        aligned.vocabulary,
        batch,
        small.positions,
    )
    return [
        Case(
            "gpt2-train",
            f"A training step of GPT-2 small on {tokens}",
            notes=f"It has {small.layers} layers of width {small.width}, a vocabulary of "
            f"{small.vocabulary}, tied embeddings and no dropout. {_TRAINING}",
            step=gpt2_step,
            target=1.15,
            memory_growth=0.05,
        ),
        Case(
            "llama-train",
            f"A training step of a Llama on {tokens}, with every size aligned",
            notes=f"It has {_shape(aligned)}, a vocabulary of {aligned.vocabulary} and an untied "
            f"head. {_TRAINING}",
            step=llama_step,
            target=1.00,
        ),
        Case(
            "llama-decode",
            f"A token for each of {decoder.batch} sequences through layers of Llama 3 8B, unrolled",
            notes=f"It has {_shape(decoder.config)}, in bf16. Each layer has its two RMSNorms, "
            "separate Q, K and V projections, RoPE, the update of a KV cache of "
            f"{decoder.cache_length} positions, attention over all of them, the output projection "
            "and SwiGLU. The embedding, the head and sampling are left out.",
            step=decoder.step(),
            target=1.05,
        ),
        Case(
            "llama-decode-scan",
            "The llama-decode step with stacked weights under `lax.scan`",
            notes="Both sides scan, and the cache is the loop's carry.",
            step=decoder.step(scanned=True),
            target=2.0,
            baseline="the plain scan",
        ),
        Case(
            "llama-decode-int4",
            "The llama-decode step with int4 weights in groups of 128",
            notes="Its matrices are `QuantizedArray`s. The plain side runs unrolled on the same "
            "weights, dequantized to bf16 beforehand.",
            step=decoder.step(codes="int4"),
            target=2.0,
            baseline=_UNROLLED,
        ),
        Case(
            "llama-decode-int4-scan",
            "As llama-decode-int4, with the weights stacked under `lax.scan`",
            notes="The plain side stays unrolled.",
            step=decoder.step(codes="int4", scanned=True),
            baseline=_UNROLLED,
        ),
        Case(
            "llama-decode-int8",
            "As llama-decode-int4, with int8 weights and a scale for each channel",
            step=decoder.step(codes="int8"),
            baseline=_UNROLLED,
        ),
    ]


def _shape(config: llama.Config) -> str:
    return (
        f"{config.layers} Llama layers of width {config.width}, with {config.heads} heads, "
        f"{config.kv_heads} KV heads and an MLP of {config.mlp_width}"
    )


CASES = build(GPT2_SMALL, LLAMA_1B, Decoder(LLAMA_8B, batch=8, cache_length=256), batch=8)
