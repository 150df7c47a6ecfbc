"""The example's model, on its real weights, against transformers in f32."""

import functools

import generate
import jax
import jax.numpy as jnp
import llama
import numpy as np
import pytest
import torch
import transformers

import jaxgemm

QUESTION = "Why is the sky blue?"
ANSWER_TOKENS = 64


@pytest.fixture(scope="module")
def prompt():
    tokenizer = transformers.AutoTokenizer.from_pretrained(generate.REPOSITORY)
    chat = [{"role": "user", "content": QUESTION}]
    return tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]


def their_model(dtype=torch.float32):
    return transformers.AutoModelForCausalLM.from_pretrained(generate.REPOSITORY, dtype=dtype)


@pytest.fixture(scope="module")
def text(prompt):
    """The prompt and transformers' greedy answer."""
    tokens = their_model().generate(
        torch.tensor([prompt]), max_new_tokens=ANSWER_TOKENS, do_sample=False
    )
    return tokens.numpy()


@pytest.fixture(scope="module")
def expected(text):
    return their_logits(their_model(), text)


@pytest.fixture(scope="module")
def weights():
    return generate.load_weights()


def their_logits(model, text):
    with torch.no_grad():
        return model(torch.tensor(text)).logits[0].float().numpy()


def our_logits(weights, text):
    forward = jax.jit(jaxgemm.accelerate(functools.partial(llama.forward, generate.CONFIG)))
    return np.asarray(forward(weights, jnp.asarray(text))[0][0])


def in_f32(weights):
    return jax.tree.map(lambda x: x.astype(jnp.float32), weights)


def rms_error(label, logits, expected):
    """Also prints the other measures of the difference."""
    error = logits - expected
    p, q = jax.nn.log_softmax(expected), jax.nn.log_softmax(logits)
    divergence = (np.exp(p) * (p - q)).sum(-1).mean()
    same = (logits.argmax(-1) == expected.argmax(-1)).sum()
    rms = np.sqrt(np.mean(error**2))
    print(
        f"{label}: rms {rms:.3g}, largest {np.abs(error).max():.3g}, KL {divergence:.3g}, "
        f"the same top token at {same} of {len(logits)} positions"
    )
    return rms


def test_the_prompt_is_that_of_the_models_chat_template(prompt):
    assert generate.load_tokenizer().encode(generate.CHAT.format(QUESTION)).ids == prompt


def test_in_f32_the_logits_and_the_generated_text_are_the_same(weights, prompt, text, expected):
    assert rms_error("f32", our_logits(in_f32(weights), text), expected) < 1e-3
    answer = text[0, len(prompt) :]
    decode = jax.jit(jaxgemm.accelerate(functools.partial(generate.generate, limit=len(answer))))
    tokens, _ = decode(in_f32(weights), jnp.array(prompt), jnp.array(-1))
    np.testing.assert_array_equal(tokens, answer)


@pytest.mark.parametrize("name", generate.FORMATS)
def test_each_format_is_as_accurate_as_transformers_on_the_same_values(
    name, weights, text, expected
):
    """Quantization's own error is only printed; transformers gets the dequantized weights."""
    stored = generate.in_format(weights, name)
    model = their_model()
    with torch.no_grad():
        model.model.embed_tokens.weight.copy_(as_tensor(stored["embedding"]))
        for ours, theirs in generate.LAYER_KEYS.items():
            stack = as_tensor(stored["layers"][ours])
            for layer, values in zip(model.model.layers, stack, strict=True):
                layer.get_submodule(theirs).weight.copy_(values.t())
    exact = their_logits(model, text)
    in_bf16 = their_model(torch.bfloat16)
    in_bf16.load_state_dict(model.state_dict())

    logits = our_logits(stored, text)
    rms_error(f"{name}, against the unquantized model", logits, expected)
    ours = rms_error(f"{name}, against the same values", logits, exact)
    theirs = rms_error("transformers in bf16, likewise", their_logits(in_bf16, text), exact)
    assert ours < 2 * theirs


def as_tensor(array):
    values = array.astype(jnp.float32)
    is_quantized = isinstance(values, jaxgemm.QuantizedArray)
    return torch.tensor(np.asarray(values.dequantize() if is_quantized else values))
