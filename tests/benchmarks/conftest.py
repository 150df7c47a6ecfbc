"""The benchmarks run on the profiler, and their tests on its fixtures."""

import pytest
from profiler.conftest import cli, handlers, pretend_gpu, read_csv, without_gpu  # noqa: F401

from jaxgemm._cli.invoke import invoke


@pytest.fixture
def bench(cli):  # noqa: F811
    from benchmarks.__main__ import benchmarks

    return lambda line: cli(line, lambda arguments: invoke(benchmarks, arguments, "benchmarks"))
