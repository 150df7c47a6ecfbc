"""Programs that are little more than their products."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from benchmarks.programs.arrays import BF16, F32, Draws
from benchmarks.programs.definition import Setup, program


def _gram(small: bool, dtype: Any, precision: str | None) -> Setup:
    x = Draws(dtype).normal(*((32, 64) if small else (6144, 10240)))
    return Setup(lambda x: jnp.matmul(x, x.T, precision=precision), (x,))


@program("gram-bf16", "`x @ x.T` for 6144 x 10240 in bf16")
def gram_bf16(small: bool) -> Setup:
    return _gram(small, BF16, None)


@program("gram-f32-highest", "`x @ x.T` for 6144 x 10240 in full f32", target=3.7)
def gram_f32_highest(small: bool) -> Setup:
    return _gram(small, F32, "highest")


def _complex_square(small: bool, precision: str | None) -> Setup:
    size, draw = 32 if small else 4096, Draws(jnp.complex64)
    args = draw.normal(size, size), draw.normal(size, size)
    return Setup(functools.partial(jnp.matmul, precision=precision), args)


@program("complex64", "A product of complex 4096 x 4096 matrices")
def complex64(small: bool) -> Setup:
    return _complex_square(small, None)


@program("complex64-highest", "As complex64, at full precision", held_out=True)
def complex64_highest(small: bool) -> Setup:
    return _complex_square(small, "highest")


@program("products-3x3", "`einsum('nij,njk->nik')` for a million 3 x 3 matrices")
def products_3x3(small: bool) -> Setup:
    draw, count = Draws(), 10 if small else 1_000_000
    args = draw.normal(count, 3, 3), draw.normal(count, 3, 3)
    return Setup(functools.partial(jnp.einsum, "nij,njk->nik"), args)


@program(
    "randomized-svd",
    "100 singular values of a 50000 x 4000 matrix, by 4 power steps",
    held_out=True,
)
def randomized_svd(small: bool) -> Setup:
    rows, columns, rank = (40, 24, 4) if small else (50_000, 4000, 100)

    def singular_values(a: Array, probes: Array) -> Array:
        probes = lax.fori_loop(0, 4, lambda _, q: jnp.linalg.qr(a.T @ (a @ q))[0], probes)
        sketch = a @ probes
        return jnp.sqrt(jnp.linalg.eigvalsh(sketch.T @ sketch)[-rank:])

    draw = Draws()
    return Setup(singular_values, (draw.matrix(rows, columns), draw.normal(columns, rank + 10)))


@program(
    "chebyshev-filter-f32-highest",
    "A Chebyshev filter of degree 24 on 256 vectors, for a symmetric 8192 x 8192 in full f32",
)
def chebyshev_filter_f32_highest(small: bool) -> Setup:
    """One step of filtered subspace iteration, which damps the eigenvalues within `bound`."""
    size, vectors, degree = (32, 4, 4) if small else (8192, 256, 24)
    matmul = functools.partial(jnp.matmul, precision="highest")

    def filtered(h: Array, block: Array, bound: Array) -> Array:
        def recur(_: int, pair: tuple[Array, Array]) -> tuple[Array, Array]:
            older, old = pair
            return old, 2 / bound * matmul(h, old) - older

        _, block = lax.fori_loop(1, degree, recur, (block, matmul(h, block) / bound))
        return block / jnp.linalg.norm(block, axis=0)

    draw = Draws()
    h = draw.matrix(size, size)
    return Setup(filtered, ((h + h.T) / 2**0.5, draw.normal(size, vectors), jnp.float32(1.95)))
