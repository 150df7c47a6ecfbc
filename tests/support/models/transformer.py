"""A small transformer in plain JAX, written in each of the ways that users shard one."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import P, lax
from jax.sharding import Mesh, NamedSharding

import jaxgemm
from support.accelerated import dense, is_quantized, run
from support.meshes import AUTO, EXPLICIT

# An eighth of a weight must hold whole groups of 32, the smallest that the kernels take.
VOCABULARY, WIDTH, HIDDEN, HEAD, GROUP, LAYERS = 128, 256, 256, 16, 2, 2
BATCH, LENGTH = 16, 6

# The share of the devices that splits the model, and whether the rest split its weights too.
STRATEGIES = {"data": (0, False), "fsdp": (0, True), "tensor": (1, False), "mixed": (0.5, True)}
STYLES = "auto", "anchored", "constrained", "explicit", "shard_map"

COLUMNS, ROWS = ("fsdp", "model"), ("model", "fsdp")
LAYER = {
    "q": ((WIDTH, WIDTH), COLUMNS),
    "k": ((WIDTH, WIDTH // GROUP), COLUMNS),
    "v": ((WIDTH, WIDTH // GROUP), COLUMNS),
    "out": ((WIDTH, WIDTH), ROWS),
    "first": ((WIDTH, HIDDEN), COLUMNS),
    "first_bias": ((HIDDEN,), ("model",)),
    "second": ((HIDDEN, WIDTH), ROWS),
    "second_bias": ((WIDTH,), (None,)),
    "gate": ((WIDTH, HIDDEN), COLUMNS),
    "up": ((WIDTH, HIDDEN), COLUMNS),
    "down": ((HIDDEN, WIDTH), ROWS),
}
ENDS = {"embedding": ((VOCABULARY, WIDTH), (None, "fsdp")), "head": ((WIDTH, VOCABULARY), COLUMNS)}
QUANTIZERS = {
    "int4": functools.partial(jaxgemm.quantize, dtype="int4", block=(32, 1), symmetric=False),
    "int8": functools.partial(jaxgemm.quantize, dtype="int8", block=(None, 1)),
}


@functools.cache
def _weight(name, shape, dtype, codes):
    """On the host: as it is stored, and the array that this stands for."""
    random = np.random.default_rng(list(name.encode()))
    values = (random.standard_normal(shape) / np.sqrt(WIDTH)).astype(dtype)
    if codes is None:
        return values, values
    with jax.set_mesh(None):
        return jax.tree.map(np.asarray, run(_with_values(codes), values))


@functools.cache
def _with_values(codes):
    return lambda values: (packed := QUANTIZERS[codes](values), dense(packed))


@dataclasses.dataclass(frozen=True)
class Transformer:
    strategy: str
    style: str
    scanned: bool = False
    dtype: type = jnp.float16

    @functools.cached_property
    def mesh(self):
        devices = np.array(jax.devices("cpu"))
        columns = max(1, int(devices.size * STRATEGIES[self.strategy][0]))
        kind = EXPLICIT if self.style == "explicit" else AUTO
        return Mesh(devices.reshape(-1, columns), ("data", "model"), axis_types=(kind, kind))

    @property
    def gathers_weights(self):
        """Left to itself, XLA keeps these activations split as the embedding is, and sums them."""
        return self.axis("fsdp") is not None and self.style != "auto"

    def axis(self, role):
        name = {"fsdp": "data" if STRATEGIES[self.strategy][1] else None}.get(role, role)
        return name if name and self.mesh.shape[name] > 1 else None

    def spec(self, *roles):
        return P(*map(self.axis, roles))

    def _tree(self, leaf):
        """`leaf(name, shape, roles, stack)` for each weight."""

        def of(table, stack=()):
            return {name: leaf(name, *entry, stack) for name, entry in table.items()}

        if self.scanned:
            return of(ENDS) | {"layers": of(LAYER, (LAYERS,))}
        return of(ENDS) | {"layers": [of(LAYER)]}

    @property
    def specs(self):
        return self._tree(lambda _, __, roles, stack: self.spec(*[None] * len(stack), *roles))

    def weights(self, codes=None, embedding_codes=None):
        """Ours, with QuantizedArrays for matrices if there are `codes`, and the plain model's."""

        def made(name, shape, _, stack):
            own = embedding_codes if name == "embedding" else codes if len(shape) > 1 else None
            return _weight(name, (*stack, *shape), self.dtype, own)

        def placed(which, spec, pair):
            value, sharding = pair[which], NamedSharding(self.mesh, spec)
            return value.shard(sharding) if is_quantized(value) else jax.device_put(value, sharding)

        pairs = self._tree(made)
        return [jax.tree.map(functools.partial(placed, x), self.specs, pairs) for x in (0, 1)]

    def tokens(self):
        values = np.random.default_rng(0).integers(VOCABULARY, size=(BATCH, LENGTH), dtype="i4")
        return jax.device_put(values, NamedSharding(self.mesh, self.spec("data")))

    def logits(self, weights, tokens):
        if self.style != "shard_map":
            return self._logits(weights, tokens)
        in_specs, out_specs = (self.specs, self.spec("data")), self.spec("data", None, "model")
        return jax.shard_map(self._logits, in_specs=in_specs, out_specs=out_specs)(weights, tokens)

    def loss(self, weights, tokens):
        logits = self.logits(weights, tokens).astype("float32")
        targets = jax.nn.one_hot(jnp.roll(tokens, -1, axis=1), VOCABULARY)
        return -(jax.nn.log_softmax(logits) * targets).sum() / BATCH

    def __str__(self):
        return f"{self.strategy}-{self.style}-{'scanned' if self.scanned else 'unrolled'}"

    def _logits(self, weights, tokens):
        table = self._whole(weights["embedding"], ENDS["embedding"][1])
        x = self._placed(table.at[tokens].get, None)
        if self.style == "anchored":  # the residual stream alone is constrained, and only here
            x = lax.with_sharding_constraint(x, self.spec("data"))
        if self.scanned:
            x, _ = lax.scan(lambda x, layer: (self._block(x, layer), None), x, weights["layers"])
        else:
            x = functools.reduce(self._block, weights["layers"], x)
        return self._columns(_normalized(x), weights["head"])

    def _block(self, x, layer):
        y = _normalized(x)
        heads = (self._columns(y, layer[name]) for name in "qkv")
        x += self._rows(_attention(*heads), layer["out"])
        y = jax.nn.gelu(self._columns(_normalized(x), layer["first"]) + layer["first_bias"])
        x += self._rows(y, layer["second"]) + layer["second_bias"]
        y = _normalized(x)
        y = jax.nn.silu(self._columns(y, layer["gate"])) * self._columns(y, layer["up"])
        return x + self._rows(y, layer["down"])

    def _columns(self, x, w):
        return self._placed(functools.partial(jnp.matmul, x, self._whole(w, COLUMNS)), "model")

    def _rows(self, x, w):
        y = self._placed(functools.partial(jnp.matmul, x, self._whole(w, ROWS)), None)
        return lax.psum(y, "model") if self.style == "shard_map" and self.axis("model") else y

    def _whole(self, w, roles):
        if self.style == "shard_map" and self.axis("fsdp"):
            return lax.all_gather(w, "data", axis=roles.index("fsdp"), tiled=True)
        return w

    def _placed(self, make, features):
        spec = self.spec("data", None, features)
        if self.style == "explicit":
            return make(out_sharding=spec)
        return lax.with_sharding_constraint(make(), spec) if self.style == "constrained" else make()


def _normalized(x):
    wide = x.astype("float32")
    return (wide * lax.rsqrt(jnp.square(wide).mean(-1, keepdims=True) + 1e-6)).astype(x.dtype)


def _attention(q, k, v):
    batch, length, _ = q.shape
    q = q.reshape(batch, length, -1, GROUP, HEAD)
    k, v = (x.reshape(batch, length, -1, HEAD) for x in (k, v))
    scores = jnp.einsum("bqhgd,bkhd->bhgqk", q, k) * HEAD**-0.5
    scores = jnp.where(np.tri(length, dtype=bool), scores.astype("float32"), -jnp.inf)
    mixed = jnp.einsum("bhgqk,bkhd->bqhgd", jax.nn.softmax(scores).astype(v.dtype), v)
    return mixed.reshape(batch, length, -1)
