"""Every primitive has its rules, and no interpreter is imported for their sake."""

import importlib
import subprocess
import sys

import pytest
from jax.experimental import jet
from jax.extend.core import Primitive

from jaxgemm._interpreters.definitions import definitions
from jaxgemm._interpreters.imports import when_imported


def test_no_primitive_is_forgotten():
    modules = [x for name, x in sys.modules.items() if name.startswith("jaxgemm.")]
    found = [x for module in modules for x in vars(module).values() if isinstance(x, Primitive)]
    ours = {x for x in found if x.name.startswith("jaxgemm_")}

    def missing(table):
        # These two are bound only during lowering.
        return {x.name for x in ours.difference(table)} - {"jaxgemm_call", "jaxgemm_per_device"}

    assert missing(jet.jet_rules) == set()
    assert missing(definitions("cpu")) == set()


def test_importing_jaxgemm_imports_no_interpreter_but_each_gets_its_rules():
    script = """
import sys, jaxgemm
assert not [x for x in ("jet", "sparse", "pallas") if f"jax.experimental.{x}" in sys.modules]
from jax.experimental import jet
assert "jaxgemm_product" in [x.name for x in jet.jet_rules]
"""
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", script], check=True)


@pytest.fixture
def interpreter(tmp_path, monkeypatch, request):
    """The name of a module that has not been imported."""
    name = request.node.name.removeprefix("test_")
    (tmp_path / f"{name}.py").write_text("rules = {}")
    monkeypatch.syspath_prepend(tmp_path)
    yield name
    del sys.modules[name]


def test_rules_wait_for_the_import_and_leave_no_trace_on_the_module(interpreter):
    when_imported(interpreter, lambda module: module.rules.update(ours=1))
    assert importlib.util.find_spec(interpreter) and interpreter not in sys.modules
    module = importlib.import_module(interpreter)
    assert module.rules == {"ours": 1}
    assert type(module.__loader__) is importlib.machinery.SourceFileLoader


def test_a_name_that_has_moved_costs_only_that_interpreters_rules(interpreter):
    when_imported(interpreter, lambda module: module.table.update(ours=1))
    with pytest.warns(UserWarning, match=f"in {interpreter} needs a private name.*'table'"):
        assert importlib.import_module(interpreter).rules == {}
