"""The kernels that quantize to fp8, bit for bit against NumPy.

The handler has no fallback, so a program that calls it has run a kernel.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.fp8_reference import E4M3, E5M2, TARGET, assert_equals_reference, awkward_values

import jaxgemm

pytestmark = pytest.mark.gpu

RUNS, TILES = [(1, 128), (1, None)], [(128, 1), (128, 128)]
BLOCKS = RUNS + TILES


def run_on_kernel(fn, *args, calls=1):
    compiled = jax.jit(fn).lower(*args).compile()
    assert compiled.as_text().count(f'custom_call_target="{TARGET}"') >= calls
    return compiled(*args)


def check(x, cases, skipped=0):
    """Each `(code type, block)`, in one program, with `x` so many elements past alignment.

    XLA hands the handler such a slice where it lies.
    """

    def each_case(flat):
        sliced = flat[skipped:].reshape(x.shape)
        return [jaxgemm.quantize(sliced, code_type, block=block) for code_type, block in cases]

    results = run_on_kernel(each_case, np.append(x.flat[:skipped], x), calls=len(cases))
    for q, (_, block) in zip(results, cases, strict=True):
        assert_equals_reference(q, x, block)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize(
    ("shape", "blocks", "skipped"),
    [
        pytest.param((256, 384), BLOCKS, 0, id="whole"),
        pytest.param((2, 130, 272), BLOCKS, 0, id="ragged"),
        pytest.param((2, 131, 301), TILES, 0, id="odd rows"),
        pytest.param((2, 131, 304), RUNS, 1, id="odd address"),
    ],
)
def test_every_block_and_type(shape, blocks, skipped, dtype):
    cases = [(code_type, block) for code_type in (E4M3, E5M2) for block in blocks]
    check(awkward_values(shape, dtype), cases, skipped)


@pytest.mark.parametrize(
    ("dtype", "columns", "skipped"), [("bfloat16", 32768, 0), ("float32", 32752, 1)]
)
def test_runs_of_every_team_size(dtype, columns, skipped):
    lengths = (32, 48, 64, 256, 1024, 1040, 5120, None)
    check(awkward_values((7, columns), dtype), [(E4M3, (length,)) for length in lengths], skipped)


def test_every_bfloat16_of_twenty_binades_under_every_largest_value():
    """Some are so near a tie that a bare product with the reciprocal would round the wrong way."""
    values = np.arange(108 << 7, 128 << 7, dtype=np.uint16).view(jnp.bfloat16)
    x = np.minimum(values, values[-128:, None])
    check(x, [(E4M3, (1, None)), (E5M2, (1, None))])


def test_subnormal_values_are_kept():
    x = np.arange(128 * 256, dtype=np.uint16).reshape(128, 256) % 127
    check(x.view(jnp.bfloat16), [(E4M3, block) for block in BLOCKS])


def test_layers_that_a_scan_takes_from_a_stack():
    """XLA may hand over each where it lies, at an odd address."""
    x = awkward_values((3, 33, 131), "bfloat16")

    def by_layer(x):
        return jax.lax.map(lambda x: [jaxgemm.quantize(x, E4M3, block=b) for b in TILES], x)

    for q, block in zip(run_on_kernel(by_layer, x), TILES, strict=True):
        assert_equals_reference(q, x, block)


def test_more_than_2_to_the_31_elements():
    rows, columns = 2**18 + 128, 8192
    last = awkward_values((128, columns), "bfloat16")
    x = jax.jit(lambda last: jnp.pad(last, ((rows - 128, 0), (0, 0))))(last)
    for block in ((1, 128), (128, 1)):
        q = run_on_kernel(lambda x, block=block: jaxgemm.quantize(x, E4M3, block=block), x)
        tail = jax.tree.map(lambda leaf: leaf[-(len(leaf) * 128 // rows) :], q)
        del q
        assert_equals_reference(tail, last, block)
