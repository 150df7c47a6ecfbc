"""Flax and Equinox models: their layers fold, and their state is kept."""

import jax
import jax.numpy as jnp
import pytest
from support.accelerated import array, fused, int4, products
from support.models.stateful import assert_like_plain, state_of

from jaxgemm import accelerate
from tools.fuzz.oracles.bound import assert_as_accurate_as_plain, assert_result_as_accurate_as_plain

X = array(4, 32)
BF16 = jnp.bfloat16


@pytest.fixture
def make_model(nnx):
    class Model(nnx.Module):
        def __init__(self):
            rngs = nnx.Rngs(0)
            self.first = nnx.Linear(32, 32, dtype=BF16, rngs=rngs)
            self.norm = nnx.BatchNorm(32, dtype=BF16, momentum=0.5, rngs=rngs)
            self.dropout = nnx.Dropout(0.5, rngs=rngs)
            self.second = nnx.Linear(32, 32, dtype=BF16, rngs=rngs)
            self.second.kernel = self.first.kernel

        def __call__(self, x):
            return self.second(self.dropout(self.norm(nnx.gelu(self.first(x)))))

    return Model


def test_an_nnx_training_step_keeps_its_state(nnx, make_model):
    optax = pytest.importorskip("optax")
    descent = optax.sgd(0.1, momentum=0.9)

    def step(model, optimizer, x):
        def loss(model):
            y = model(x)
            return (y.astype("float32") - 1).var(), y

        grads, y = nnx.grad(loss, has_aux=True)(model)
        optimizer.update(model, grads)
        return y

    def train(step, model, x):
        optimizer = nnx.Optimizer(model, descent, wrt=nnx.Param)
        outputs = [step(model, optimizer, x) for _ in range(3)]
        assert model.first.kernel is model.second.kernel
        return outputs, state_of(nnx, model), optimizer.step[...]

    x = array(64, 32)
    got = train(nnx.jit(accelerate(step)), make_model(), x)
    assert_like_plain(nnx, got, lambda *args: train(nnx.jit(step), *args), make_model(), x)


def test_an_nnx_module_called_eagerly_keeps_its_state(nnx, make_model):
    model, plain = make_model(), make_model()
    assert fused(model, X) == ["bias gelu", "bias"]  # which changes nothing
    got = accelerate(model)(X), state_of(nnx, model)
    assert_like_plain(nnx, got, lambda model, x: (model(x), state_of(nnx, model)), plain, X)


def test_a_returned_module_has_the_same_variables(make_model):
    model = make_model()
    assert accelerate(lambda model: model)(model).first.kernel is model.first.kernel


@pytest.mark.filterwarnings("ignore:Using 'Module.sow")
@pytest.mark.parametrize("jitted", [False, True])
def test_new_variables_and_attributes_are_kept(nnx, make_model, jitted):
    def fn(model, x):
        model.eval()
        model.sow(nnx.Intermediate, "seen", model(x))

    def state_after(model, x):
        fn(model, x)
        return state_of(nnx, model)

    model, plain = make_model(), make_model()
    (nnx.jit(accelerate(fn)) if jitted else accelerate(fn))(model, X)
    assert model.dropout.deterministic and model.first.kernel is model.second.kernel
    assert_like_plain(nnx, state_of(nnx, model), state_after, plain, X)


def test_changes_that_flax_forbids_name_the_recipe(nnx, make_model):
    model = make_model()
    with pytest.raises(Exception, match=r"nnx\.split"):
        jax.jit(lambda x: accelerate(lambda model: model.eval())(model))(X)
    with pytest.raises(Exception, match=r"nnx\.split"):
        accelerate(lambda x: model(x))(X)
    with pytest.raises(Exception, match=r"nnx\.split"):
        jax.jit(accelerate(model))(X)


def test_a_quantized_nnx_embedding(nnx):
    embed = nnx.Embed(64, 32, dtype=BF16, rngs=nnx.Rngs(0))
    embed.embedding.set_value(int4(64, 32))

    def fn(embed, ids):
        return embed.attend(embed(ids))

    ids = jnp.arange(5)
    assert_result_as_accurate_as_plain(accelerate(fn, strict=True)(embed, ids), fn, embed, ids)


def test_linen():
    linen = pytest.importorskip("flax.linen")
    layers = [linen.DenseGeneral((4, 8), dtype=BF16), linen.gelu]
    model = linen.Sequential([*layers, linen.DenseGeneral(32, axis=(-2, -1), dtype=BF16)])
    parameters = model.init(jax.random.key(0), X)
    assert fused(model.apply, parameters, X) == ["bias gelu", "bias"]
    assert_as_accurate_as_plain(accelerate(model.apply), model.apply, parameters, X)


def test_equinox():
    eqx = pytest.importorskip("equinox")
    model = eqx.nn.MLP(32, 8, 32, depth=1, dtype=BF16, key=jax.random.key(0))

    @eqx.filter_value_and_grad
    def step(model, x):
        return jnp.square(jax.vmap(model)(x).astype("float32")).mean()

    assert fused(step, model, X)[:2] == ["bias relu", "bias"]
    weights, rest = eqx.partition(model, eqx.is_array)

    def of_weights(step):
        return lambda weights, x: eqx.filter_jit(step)(eqx.combine(weights, rest), x)

    assert_as_accurate_as_plain(of_weights(accelerate(step)), of_weights(step), weights, X)
    mapped = products(lambda model, x: jax.vmap(accelerate(model))(x), model, X)
    assert [entry.fused for entry in mapped] == [("bias", "relu"), ("bias",)]
