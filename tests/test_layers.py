"""The order of imports in jaxgemm/. Those inside functions or for type checkers count too."""

import ast
import graphlib
from pathlib import Path

import pytest

import jaxgemm

PACKAGE = Path(jaxgemm.__file__).parent
PUBLIC = "__init__"
LAYERS = [
    *("_native", "_base", "_quant", "_product", "_route", "_primitives", "_kinds", "_ops"),
    *("_explain", "_accelerate", "_model", "_interpreters", "_checkpoint", "_timer", "_compare"),
    *(PUBLIC, "_profiler", "_cli", "__main__"),
]
# Any other package may import from all that come before it.
ONLY_FROM = {
    "_checkpoint": {"_base", "_quant"},
    "_timer": set(),
    "_profiler": {PUBLIC, "_native", "_base", "_quant", "_explain", "_timer"},
    "_cli": {PUBLIC, "_native", "_base", "_quant", "_explain", "_timer", "_profiler"},
}
# `q @ x` is `gemm`, which takes QuantizedArrays.
EXCEPTION = ("_quant.array", "_ops")


def read_imports(package):
    """Each module, named within the package, with the package's modules that it imports."""
    paths = {
        ".".join(path.relative_to(package).with_suffix("").parts).removesuffix(".__init__"): path
        for path in package.rglob("*.py*")
        if path.suffix in (".py", ".pyi")
    }

    def modules_in(path):
        for node in ast.walk(ast.parse(path.read_text())):
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            assert not getattr(node, "level", 0), f"{path}:{node.lineno} is a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                top, _, name = (prefix + alias.name).partition(".")
                if top == "jaxgemm":
                    yield name if name in paths else name.rpartition(".")[0] or PUBLIC

    return {
        module: {x for x in modules_in(path) if (module, layer_of(x)) != EXCEPTION}
        for module, path in paths.items()
    }


def layer_of(module):
    return module.partition(".")[0]


def against_the_order(imports):
    def may_import(layer):
        return {layer, *ONLY_FROM.get(layer, LAYERS[: LAYERS.index(layer)])}

    return sorted(
        f"{module} imports {other}"
        for module, others in imports.items()
        for other in others
        if layer_of(other) not in may_import(layer_of(module))
    )


def find_cycle(imports):
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        return " imports ".join(reversed(error.args[1]))
    return None


@pytest.fixture(scope="module")
def imports():
    return read_imports(PACKAGE)


def test_every_module_is_in_a_layer(imports):
    assert set(map(layer_of, imports)) == set(LAYERS)
    assert sorted(path.stem for path in PACKAGE.glob("*.py")) == ["__init__", "__main__"]


def test_a_package_imports_only_from_those_before_it(imports):
    assert not (faults := against_the_order(imports)), "\n".join(faults)


def test_no_modules_import_each_other(imports):
    assert find_cycle(imports) is None


def test_these_checks_see_a_deferred_import(tmp_path):
    for name, text in {
        "_base/low.py": "def f():\n    from jaxgemm._ops.high import g",
        "_ops/high.py": "from jaxgemm._base import low",
        "_checkpoint/load.py": "import jaxgemm._ops.high",
    }.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    imports = read_imports(tmp_path)
    assert against_the_order(imports) == [
        "_base.low imports _ops.high",
        "_checkpoint.load imports _ops.high",
    ]
    assert "_base.low imports _ops.high" in find_cycle(imports)
