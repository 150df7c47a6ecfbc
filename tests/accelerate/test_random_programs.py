"""The fuzzer's programs, on XLA's own ops."""

import pytest
from support.accelerated import dense

from jaxgemm import explain
from tools.fuzz import decoders
from tools.fuzz.cases import Dice, Limits
from tools.fuzz.oracles.bound import assert_as_accurate_as_plain
from tools.fuzz.programs import WRAPPERS, Program


@pytest.mark.parametrize(("seed", "wrapper"), list(enumerate(WRAPPERS)))
def test_a_random_program(seed, wrapper):
    program = Program.drawn(Dice(seed, Limits(longest=16)), WRAPPERS[wrapper])
    args = program.arguments
    assert_as_accurate_as_plain(program.ours, program.plain, *args)
    explanation = explain(program.ours, *args, device="H100")
    assert explanation.taken
    assert len(explanation) <= len(explain(program.plain, *dense(args)))


def test_random_decoders():
    read = 0
    for seed in range(8):
        program = decoders.drawn(Dice(seed, Limits()))
        assert_as_accurate_as_plain(program.ours, program.plain, *program.arguments)
        first, *_ = explain(program.ours, *program.arguments, device="H100")
        read += program.arguments[1].dtype in first.dtypes
    assert read
