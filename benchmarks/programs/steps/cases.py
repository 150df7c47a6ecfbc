"""The models' sizes, and their targets."""

import functools

from benchmarks.programs.definition import Function, Setup, program
from benchmarks.programs.steps import gpt2
from benchmarks.programs.steps.setups import Decoder, training
from examples import llama

GPT2_SMALL = gpt2.Config(layers=12, width=768, heads=12, vocabulary=50257, positions=1024)
LLAMA_1B = llama.Config(
    layers=4, width=2048, heads=32, kv_heads=8, mlp_width=8192, vocabulary=32768
)
LLAMA_8B = llama.Config(
    layers=8, width=4096, heads=32, kv_heads=8, mlp_width=14336, vocabulary=128256
)
_TINY_GPT2 = gpt2.Config(layers=1, width=32, heads=2, vocabulary=67, positions=16)
_TINY_LLAMA = llama.Config(layers=2, width=128, heads=4, kv_heads=2, mlp_width=256, vocabulary=64)
_BATCH, _LENGTH = 8, GPT2_SMALL.positions
_DECODER = Decoder(LLAMA_8B, _BATCH, cache_length=256)
_STEP = "Attention is `jax.nn.dot_product_attention`'s default, and both sides donate their state."
_TRAINING = (
    "The weights are f32, the compute bf16, and softmax and the loss f32; AdamW from optax. "
    + _STEP
)
_UNROLLED = "the unrolled bf16 step"


def _shape(config: llama.Config) -> str:
    return (
        f"{config.layers} Llama layers of width {config.width}, with {config.heads} heads, "
        f"{config.kv_heads} KV heads and an MLP of {config.mlp_width}"
    )


def _tokens(small: bool) -> tuple[int, int]:
    return (2, _TINY_GPT2.positions) if small else (_BATCH, _LENGTH)


@program(
    "gpt2-train",
    f"A training step of GPT-2 small on {_BATCH} x {_LENGTH} tokens",
    notes=f"It has {GPT2_SMALL.layers} layers of width {GPT2_SMALL.width}, a vocabulary of "
    f"{GPT2_SMALL.vocabulary}, tied embeddings and no dropout. {_TRAINING}",
    needs=("optax",),
    target=1.15,
    memory_growth=0.05,
)
def gpt2_train(small: bool) -> Setup:
    config = _TINY_GPT2 if small else GPT2_SMALL
    return training(
        functools.partial(gpt2.random_weights, config),
        functools.partial(gpt2.forward, config),
        config.vocabulary,
        *_tokens(small),
    )


@program(
    "llama-train",
    f"A training step of a Llama on {_BATCH} x {_LENGTH} tokens, with every size aligned",
    notes=f"It has {_shape(LLAMA_1B)}, a vocabulary of {LLAMA_1B.vocabulary} and an untied head. "
    f"{_TRAINING}",
    needs=("optax",),
    target=1.00,
)
def llama_train(small: bool) -> Setup:
    config = _TINY_LLAMA if small else LLAMA_1B
    return training(
        functools.partial(llama.random_weights, config),
        lambda weights, tokens: llama.forward(config, weights, tokens)[0],
        config.vocabulary,
        *_tokens(small),
    )


def _decoding(codes: str = "", scanned: bool = False) -> Function:
    def build(small: bool) -> Setup:
        decoder = Decoder(_TINY_LLAMA, 2, 8) if small else _DECODER
        return decoder.setup(codes=codes, scanned=scanned)

    return build


program(
    "llama-decode",
    f"A token for each of {_BATCH} sequences through layers of Llama 3 8B, unrolled",
    notes=f"It has {_shape(LLAMA_8B)}, in bf16. Each layer has its two RMSNorms, separate Q, K and "
    f"V projections, RoPE, the update of a KV cache of {_DECODER.cache_length} positions, "
    "attention over all of them, the output projection and SwiGLU. The embedding, the head and "
    f"sampling are left out. {_STEP}",
    target=1.05,
)(_decoding())
program(
    "llama-decode-scan",
    "The llama-decode step with stacked weights under `lax.scan`",
    notes="Both sides scan, and the cache is the loop's carry.",
    target=2.0,
)(_decoding(scanned=True))
program(
    "llama-decode-int4",
    "The llama-decode step with int4 weights in groups of 128",
    notes="Its matrices are `QuantizedArray`s. The plain side runs unrolled on the same weights, "
    "dequantized to bf16 beforehand.",
    target=2.0,
    baseline=_UNROLLED,
)(_decoding("int4"))
program(
    "llama-decode-int4-scan",
    "As llama-decode-int4, with the weights stacked under `lax.scan`",
    notes="The plain side stays unrolled.",
    baseline=_UNROLLED,
    held_out=True,
)(_decoding("int4", scanned=True))
program(
    "llama-decode-int8",
    "As llama-decode-int4, with int8 weights and a scale for each channel",
    held_out=True,
    baseline=_UNROLLED,
)(_decoding("int8"))
