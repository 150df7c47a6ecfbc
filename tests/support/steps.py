"""Any steps after any kind of product, and the same in plain JAX."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxgemm
from jaxgemm._base import compat
from jaxgemm._interpreters.definitions import evaluate
from jaxgemm._primitives.primitive import multiply_all, product_p
from jaxgemm._product.encoding import TWINS
from jaxgemm._product.steps.activation import Activation
from jaxgemm._product.steps.alpha import Alpha
from jaxgemm._product.steps.bias import Bias
from jaxgemm._product.steps.gate import Gate
from jaxgemm._product.steps.residual import Residual
from jaxgemm._product.steps.save import Save
from jaxgemm._product.steps.scale import Scale
from support.accelerated import array, int4
from support.fused import ACTIVATIONS
from tools.fuzz.oracles.bound import is_quantized

SIZES = np.array([7, 0, 12, 3], np.int32)  # which leave two rows in no group


class Kind(NamedTuple):
    ours: Callable
    plain: Callable
    operands: Callable


def ragged(a, b):
    return jaxgemm.ragged_dot(a, b, SIZES)


def plain_ragged(a, b):
    """`lax.ragged_dot` has too few rules."""
    row, ends = np.arange(len(a))[:, None], np.cumsum(SIZES)
    masks = ((end - size <= row) & (row < end) for size, end in zip(SIZES, ends, strict=True))
    return sum(jnp.where(mask, a @ b[group], 0) for group, mask in enumerate(masks))


def convolution(convolve):
    return lambda a, b: convolve(a, b, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


KINDS = {
    "dense": Kind(jaxgemm.gemm, jnp.matmul, lambda: (array(24, 64), array(64, 48, seed=1))),
    "quantized": Kind(jaxgemm.gemm, jnp.matmul, lambda: (array(24, 64), int4(64, 48))),
    "ragged": Kind(ragged, plain_ragged, lambda: (array(24, 64), array(4, 64, 48, seed=1))),
    "ragged_quantized": Kind(
        ragged, plain_ragged, lambda: (array(24, 64), int4(4, 64, 48, block=(1, 32, 1)))
    ),
    "conv": Kind(
        convolution(jaxgemm.conv_general_dilated),
        convolution(lax.conv_general_dilated),
        lambda: (array(4, 3, 3, 8), array(3, 3, 8, 16, seed=1)),
    ),
}


class Chain(NamedTuple):
    steps: list
    plain: Callable  # of the sum, and then of the operands
    operands: dict = {}  # noqa: RUF012  for each role, the result's axes that it has; None for all


def with_gelu(z):
    return jax.nn.gelu(z), z


CHAINS = {
    "alpha": Chain([Alpha(-0.3)], lambda z: -0.3 * z),
    "columns": Chain([Scale()], lambda z, scale: scale * z, {"d_scale": [-1]}),
    "rows": Chain([Alpha(2), Scale()], lambda z, scale: 2 * scale * z, {"d_scale": [0]}),
    "bias": Chain([Bias()], lambda z, bias: z + bias, {"bias": [-1]}),
    "c": Chain([Residual(0.5)], lambda z, c: z + 0.5 * c, {"c": None}),
    "scalars": Chain(
        [Alpha(), Residual()],
        lambda z, alpha, c, beta: alpha * z + beta * c,
        {"alpha": [], "c": [0], "beta": []},
    ),
    **{name: Chain([Activation(name)], function) for name, function in ACTIVATIONS.items()},
    "gate": Chain([Activation("silu"), Gate()], lambda z: jax.nn.silu(z) * z),
    "saved": Chain([Activation("relu"), Save()], lambda z: (jax.nn.relu(z), z)),
    "all": Chain(
        [Alpha(0.5), Scale(), Residual(), Bias(), Activation("gelu"), Save()],
        lambda z, scale, c, bias: with_gelu(0.5 * scale * z + c + bias),
        {"d_scale": [-1], "c": None, "bias": [-1]},
    ),
}


class Stepped:
    """`ours` and `plain` take `args`: `a`, `b`, and the steps' operands by role."""

    def __init__(self, kind, chain):
        self.kind, self.chain = KINDS[kind], CHAINS[chain]
        a, b = self.kind.operands()
        self.shape = jax.eval_shape(self.kind.ours, a, b).shape
        every = tuple(range(len(self.shape)))
        self.labels = {
            role: every if axes is None else tuple(every[axis] for axis in axes)
            for role, axes in self.chain.operands.items()
        }
        given = {
            role: array(*(self.shape[x] for x in labels), seed=2 + index)
            for index, (role, labels) in enumerate(self.labels.items())
        }
        self.args = a, b, given

    def plain(self, a, b, given):
        def spread(role):
            return lax.broadcast_in_dim(given[role], self.shape, self.labels[role])

        return jax.tree.leaves(self.chain.plain(self.kind.plain(a, b), *map(spread, self.labels)))

    def ours(self, a, b, given):
        """The public function's own product, with the steps added. A gate's `up` is `b` again."""
        results = []

        def apply(eqn, *values):
            if eqn.primitive is not product_p:
                return compat.bind(eqn, *values)
            product = eqn.params["product"]
            operands, labels = product.named(values), dict(self.labels)
            operands |= {x: y if labels[x] else y.astype("float32") for x, y in given.items()}
            for twin, own in TWINS.items() if Gate() in self.chain.steps else ():
                if own in operands:
                    operands[twin], labels[twin] = operands[own], product.axes[own]
            for step in self.chain.steps:
                product = product.then(step, **{x: labels[x] for x in step.roles if x in labels})
            results.extend(multiply_all(product, operands, eqn.params["out_sharding"]))
            return results[:1]

        traced = jax.make_jaxpr(self.kind.ours)(a, b)
        evaluate(traced, jax.tree.leaves((a, b)), apply)
        return results

    def with_moving(self, transform):
        """`ours` and `plain`, where `transform(fn, moving)` applies `fn` to all but the codes."""
        is_constant = is_quantized(self.args[1])

        def transformed(fn):
            def apply(a, b, given):
                moving = {"a": a, "given": given, **({} if is_constant else {"b": b})}
                return transform(lambda x: fn(x["a"], x.get("b", b), x["given"]), moving)

            return apply

        return transformed(self.ours), transformed(self.plain)
