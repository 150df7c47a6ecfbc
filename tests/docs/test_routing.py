"""docs/routing.md agrees with `explain`."""

import fnmatch
import functools
import re

import jax.numpy as jnp
import pytest
from support import manual
from support.programs import spec

import jaxgemm

MANUAL = "docs/routing.md"

pytestmark = pytest.mark.usefixtures("native")


def dense(a, b=None, *, size=2048, **settings):
    operands = (spec((size, size), dtype) for dtype in (a, b or a))
    return functools.partial(jaxgemm.gemm, **settings), *operands


def ragged(dtype):
    shapes = {(512, 256): dtype, (4, 256, 256): dtype, (4,): jnp.int32}
    return jaxgemm.ragged_dot, *map(spec, shapes, shapes.values())


def convolution(image):
    def call(x, w):
        layout = image, "HWIO", image
        return jaxgemm.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=layout)

    return call, spec((8, 128, 128, 128), jnp.bfloat16), spec((3, 3, 128, 128), jnp.bfloat16)


# By the words that start a row of the table.
EXAMPLES = {
    "f16 or bf16 |": dense(jnp.bfloat16),
    "f16 at": dense(jnp.float16, precision="F16_F16_F16"),
    "f32, or unlike": dense(jnp.float32),
    "f32 at": dense(jnp.float32, precision="highest"),
    "f16 or bf16 with": dense(jnp.float16, jnp.int8),
    "Two fp8": dense(jnp.float8_e4m3fn),
    "Two 8-bit integers": dense(jnp.int8, jnp.uint8),
    "Those where": dense(jnp.float32, size=32),
    "Ragged: f16": ragged(jnp.bfloat16),
    "Ragged: f32": ragged(jnp.float32),
    "A 2-D NHWC": convolution("NHWC"),
    "Other convolutions": convolution("NCHW"),
    "f64, complex": dense(jnp.complex64),
}


@pytest.mark.parametrize("start", EXAMPLES)
def test_the_table_of_what_runs_where(start):
    lines = (manual.ROOT / MANUAL).read_text().splitlines()
    (row,) = (line for line in lines if line.startswith(f"| {start}"))
    for device, cell in zip(("H100", "A100"), row.split("|")[2:4], strict=True):
        (entry,) = jaxgemm.explain(*EXAMPLES[start], device=device)
        if globs := re.findall(r"`(sm.*?)`", cell):
            assert any(fnmatch.fnmatch(entry.kernel, glob) for glob in globs), device
        else:
            assert (entry.kernel, entry.on_purpose) == ("xla", "XLA\\*" in cell), device


def test_the_example_prints_what_is_shown(capsys):
    names = manual.run(manual.snippets(MANUAL))
    (shown,) = re.findall(
        r"^```\n(#  product.*?)^```", (manual.ROOT / MANUAL).read_text(), re.S | re.M
    )
    pattern = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("..."))
    assert re.match(pattern, " ".join(capsys.readouterr().out.split()))
    assert names["on_a100"].kernel == "xla"
