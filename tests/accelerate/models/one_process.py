"""One of the processes that test_processes.py starts: `one_process.py ADDRESS COUNT INDEX`."""

import sys

import jax
import jax.numpy as jnp
from support.models.comparison import assert_alike, assert_alike_but_packed, forward, training
from support.models.transformer import Transformer

from jaxgemm._base.options import cpu_test_handlers, ignoring_time

# Not 2: on a 2 x 2 mesh XLA gathers the plain model's weights twice, and ours once.
DEVICES_EACH = 4


def compare(model, check):
    with jax.set_mesh(model.mesh), cpu_test_handlers(), ignoring_time():
        assert model.mesh.is_multi_process
        ours = check(model)
    assert ours.kernel_calls
    print(model, *sorted(ours.counts))


def training_step(model):
    weights, _ = model.weights()
    ours = training(model, weights, "inside")
    assert_alike(model, ours, training(model, weights))
    return ours


def quantized_forward(model):
    packed, plain = model.weights("int4")
    ours = forward(model, packed)
    assert_alike_but_packed(model, packed, ours, forward(model, plain, accelerated=False))
    return ours


def main(address, count, index):
    jax.config.update("jax_num_cpu_devices", DEVICES_EACH)
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.distributed.initialize(
        address,
        int(count),
        int(index),
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
    )
    # The weights' shards lie on both processes; then the tensor-parallel sums cross between them.
    compare(Transformer("mixed", "constrained", dtype=jnp.bfloat16), training_step)
    compare(Transformer("fsdp", "explicit"), quantized_forward)
    compare(Transformer("tensor", "auto"), quantized_forward)
    jax.distributed.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
