"""The reader of compiled programs. A CPU's have the same syntax as a GPU's."""

import jax
import jax.numpy as jnp
from jax import lax
from support.programs import spec

from jaxgemm._cli.invoke import invoke
from tools.passes.__main__ import passes
from tools.passes.hlo import kernels_of


def test_a_pass_counts_its_bytes_for_each_turn_of_its_loop(on_xla):
    def fn(x, w):
        return lax.fori_loop(0, 5, lambda _, x: jnp.sin(lax.optimization_barrier(x @ w)), x)

    compiled = jax.jit(fn).lower(spec((64, 32), "float32"), spec((32, 32), "float32")).compile()
    counts = kernels_of(compiled.as_text())
    assert [(counts[x], x.moved_bytes) for x in counts if "sin" in x.text] == [(5, 2 * 64 * 32 * 4)]
    assert [counts[x] for x in counts if x.is_product] == [5]


def test_an_unknown_name_is_refused(native, capsys):
    assert invoke(passes, ["gpt3-*"], "tool") == 2
    assert "'gpt3-*' matches no program; use one of" in capsys.readouterr().err
