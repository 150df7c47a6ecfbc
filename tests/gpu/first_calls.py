"""For test_loading.py, in a fresh process: what each call runs and loads, as one line of JSON."""

import json

import jax
import jax.numpy as jnp
from support.launches import Launches

import jaxgemm
from jaxgemm import gemm
from jaxgemm._base.extension import native
from jaxgemm._base.options import ignoring_time


def ones(*shape, dtype="bfloat16"):
    return jnp.ones(shape, dtype)


def int4(k, n, scale_dtype):
    scales = ones(k // 128, n, dtype=scale_dtype)
    return jaxgemm.QuantizedArray(ones(k, n, dtype="int4"), scales, block=(128, 1))


def forced(a, b, precision=None, **options):
    with jaxgemm.options(**options):
        return gemm(a, b, precision=precision)


def at_moving_addresses(xs, w):
    """XLA hands each turn a pointer into `xs`, and prepares the call inside a fusion."""
    return jax.lax.map(lambda x: forced(x, w, kernel="sm90_wgmma_*"), xs)


def siblings():
    weights = [ones(1024, 512, dtype="float16"), int4(1024, 512, "float16")]
    project = jaxgemm.accelerate(lambda x, weights: [x @ w for w in weights])
    return jax.jit(project)(ones(8, 1024, dtype="float16"), weights)


def convolution():
    layout = "NHWC", "HWIO", "NHWC"
    x, w = ones(2, 16, 16, 8), ones(3, 3, 8, 16)
    with jaxgemm.options(kernel="*"):
        return jaxgemm.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=layout)


def grouped():
    with jaxgemm.options(kernel="*"):
        return jaxgemm.ragged_dot(ones(96, 64), ones(3, 64, 128), jnp.array([40, 0, 56]))


def squares(size, dtype):
    return [ones(size, size, dtype=dtype)] * 2


CALLS = {
    "bf16": lambda: forced(*squares(512, "bfloat16"), kernel="sm90_wgmma_*"),
    "bf16, padded": lambda: forced(*squares(131, "bfloat16"), kernel="*_padded_*"),
    "bf16, in slices": lambda: forced(ones(8, 1024), ones(1024, 8), kernel="*_solo_*", split_k=16),
    "bf16, direct": lambda: forced(*squares(16, "bfloat16"), kernel="*_direct_*"),
    "bf16, portable": lambda: forced(*squares(64, "bfloat16"), kernel="sm80_*"),
    "bf16, reference": lambda: forced(*squares(8, "bfloat16"), kernel=native().REFERENCE_KERNEL),
    "bf16, in a loop": lambda: jax.jit(at_moving_addresses)(ones(8, 67, 131), ones(131, 64)),
    "siblings": siblings,
    "int4": lambda: forced(ones(8, 256), int4(256, 128, "bfloat16"), kernel="*_packed_*"),
    "split f32": lambda: forced(*squares(256, "float32"), "highest", kernel="*_split_*"),
    "int8": lambda: forced(*squares(256, "int8"), kernel="*_cooperative_padded_*"),
    "fp8": lambda: forced(*squares(256, "float8_e4m3fn"), kernel="sm90_*"),
    "grouped": grouped,
    "convolution": convolution,
    "quantize": lambda: jaxgemm.quantize(ones(64, 256), jnp.float8_e4m3fn, block=(1, 128)),
}


def report(call):
    launched, before = Launches(native()), native().kernel_loads()
    jax.block_until_ready(call())
    ahead, at_launch = (x - y for x, y in zip(native().kernel_loads(), before, strict=True))
    return {"kernels": launched.names, "ahead": ahead, "at_launch": at_launch}


if __name__ == "__main__":
    with jax.default_device(jax.local_devices()[-1]), ignoring_time():
        print(json.dumps({name: report(call) for name, call in CALLS.items()}))
