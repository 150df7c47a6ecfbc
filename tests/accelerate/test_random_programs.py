"""The fuzzer's programs, on XLA's own ops."""

import pytest
from support.accelerated import dense, products

from jaxgemm import explain
from tools.fuzz.cases import Dice, Limits
from tools.fuzz.oracles.bound import assert_as_accurate_as_plain
from tools.fuzz.programs import WRAPPERS, Program


@pytest.mark.parametrize(("seed", "wrapper"), list(enumerate(WRAPPERS)))
def test_a_random_program(seed, wrapper):
    program = Program.drawn(Dice(seed, Limits(longest=16)), WRAPPERS[wrapper])
    args = program.arguments
    assert_as_accurate_as_plain(program.ours, program.plain, *args)
    assert len(products(program.ours, *args)) <= len(explain(program.plain, *dense(args)))
