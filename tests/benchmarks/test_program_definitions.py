"""The benchmark programs as plain JAX. All are traced, and only a few are compiled."""

import collections
import math
import re

import jax
import jax.extend
import jax.numpy as jnp
import pytest

from benchmarks.harness.trial import PLAIN
from benchmarks.programs.definition import programs
from benchmarks.programs.training import with_adam
from benchmarks.studies.programs import ProgramJob

pytestmark = pytest.mark.filterwarnings("ignore:The Fp8DotGeneralOp is deprecated")

PROGRAMS = programs()


def as_shapes(name, small):
    """The plain step and its arguments. A step that kept one of the tracers fails when traced."""
    trial = ProgramJob(name, small).trial()
    return trial.variants[PLAIN].fn, trial.inputs.shapes[PLAIN]


def products(jaxpr):
    for equation in jaxpr.eqns:
        if re.fullmatch("(ragged_)?dot_general|jaxgemm_product", equation.primitive.name):
            yield equation
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from products(inner)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_traces_from_shapes_and_holds_products(name):
    step, args = as_shapes(name, small=True)
    assert any(products(jax.make_jaxpr(step)(*args).jaxpr))
    assert sum(math.prod(x.shape) for x in jax.tree.leaves(args)) < 2**22


@pytest.mark.parametrize(
    ("name", "result"),
    [("products-3x3", (10**6, 3, 3)), ("loss-head", (1536, 151936)), ("decode-8b", (16, 1, 1))],
)
def test_a_full_size_needs_no_memory(name, result):
    before = jax.live_arrays()
    step, args = as_shapes(name, small=False)
    assert jax.tree.leaves(jax.eval_shape(step, *args))[-1].shape == result
    assert sum(x.nbytes for x in jax.live_arrays()) - sum(x.nbytes for x in before) < 2**20


def test_two_spellings_of_the_experts_agree_on_real_arrays():
    def result(name):
        setup = PROGRAMS[name].build(True)
        return setup.fn(*setup.args).astype(jnp.float32)

    summed, contracted = jax.jit(
        lambda: (result("experts-forward"), result("experts-einsum-combine"))
    )()
    assert jnp.linalg.norm(summed - contracted) < 0.01 * jnp.linalg.norm(summed)


def test_an_optimizers_step_is_compared_by_its_gradient():
    x = jnp.array([0.3, -0.4])
    setup = with_adam(jnp.vdot, jnp.ones(2), x)
    value, moment = setup.compared(jax.jit(setup.around(setup.fn))(*setup.args))
    assert value == pytest.approx(-0.1)
    assert moment.tolist() == pytest.approx([0.03, -0.04])


def test_a_third_are_held_out_over_the_subjects():
    subjects = collections.defaultdict(list)
    for program in PROGRAMS.values():
        subjects[program.build.__module__].append(program.held_out)
    assert sum(map(sum, subjects.values())) / len(PROGRAMS) == pytest.approx(1 / 3, abs=0.03)
    assert [name for name, held in subjects.items() if all(held) or not any(held)] == []
