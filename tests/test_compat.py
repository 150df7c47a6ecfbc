"""Private JAX names are in one file, and one that moves costs only the feature that needs it."""

import ast
import importlib
import re
import subprocess
import sys
import types
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from support import assert_exact

import jaxgemm
from jaxgemm._accelerate.rewriter import NESTED_RULES
from jaxgemm._base import compat
from jaxgemm._explain.bodies import DEFINED, REMAT3

PACKAGE = Path(jaxgemm.__file__).parent
PRIVATE = re.compile(
    r"\bjax(lib)?\._[a-z]|from jax(lib)? import _|\bjaxlib\.\w"  # modules
    r"|jax\.__version(_info__|__ *[<>=.])|(has|get)attr\((jax|lax|jnp|mlir)[\w.]*, \""  # versions
    r"|get_bind_params|subfuns|ShardingContext|['\"](_prim|ft_in|consts)['\"]"  # parameters, state
)
OF_PYTHON = {"_asdict", "_exit", "_fields", "_replace"}


def private_uses(sources):
    """`PRIVATE`, and any `x._name` whose name these sources do not define themselves."""
    nodes = [(path, x) for path, text in sources.items() for x in ast.walk(ast.parse(text))]
    own = OF_PYTHON | {x.name for _, x in nodes if isinstance(x, ast.FunctionDef)}
    stored = [x for _, x in nodes if isinstance(getattr(x, "ctx", None), ast.Store)]
    own |= {getattr(x, "id", None) for x in stored}
    own |= {
        x.attr for x in stored if isinstance(x, ast.Attribute) and ast.unparse(x.value) == "self"
    }
    found = [f"{path}: {x[0]}" for path, text in sources.items() for x in PRIVATE.finditer(text)]
    return found + [
        f"{path}: {x.attr}"
        for path, x in nodes
        if isinstance(x, ast.Attribute) and re.match("_[a-z]", x.attr) and x.attr not in own
    ]


def test_only_one_file_has_private_names():
    sources = {str(x.relative_to(PACKAGE)): x.read_text() for x in PACKAGE.rglob("*.py")}
    in_compat = private_uses({"compat": sources.pop("_base/compat.py")})
    assert {"compat: jax._s", "compat: _trace", "compat: jax.__version_info__"} <= set(in_compat)
    assert private_uses(sources) == []


def test_explain_knows_which_calls_accelerate_rewrites():
    assert {*compat.KNOWN_CALLS, DEFINED, REMAT3} == {*NESTED_RULES, *compat.PLAIN_CALLS}


def test_without_any_private_module_it_imports_and_multiplies():
    script = """
import builtins, warnings

def without_private_modules(name, globals=None, *rest, real=builtins.__import__, **more):
    if name.startswith("jax._") and globals["__name__"].startswith("jaxgemm"):
        raise ModuleNotFoundError(f"No module named {name!r}")
    return real(name, globals, *rest, **more)

builtins.__import__ = without_private_modules
import jax, jaxgemm
a = jax.numpy.ones((8, 8), "bfloat16")
q = jaxgemm.quantize(a, "int8", block=(None, 1))
print(jax.grad(lambda a: jaxgemm.gemm(a @ q, a).sum())(a).shape)
with warnings.catch_warnings(record=True) as caught:
    from jax.experimental import checkify
print(caught[0].message)
try:
    jaxgemm.accelerate(jax.numpy.matmul)(a, a)
except RuntimeError as error:
    print(error)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    shape, warning, error = run.stdout.splitlines()
    assert shape == "(8, 8)"
    assert re.search("in jax.experimental.checkify needs .*'jax._src.checkify'", warning)
    assert re.match(r"accelerate needs .*'jax._src.\w+'", error)


def closing_over(x, w):
    scaled = jax.custom_jvp(lambda y: y)
    scaled.defjvps(lambda tangent, *_: tangent * x[0, 0])
    return scaled(x @ w)


def accelerated(fn):
    return lambda x, w: jaxgemm.accelerate(lambda x, w: fn(x, w))(x, w)


PLAIN = accelerated(jnp.matmul)
# The module, its name, the feature that needs it, a use of that, and a use that needs no such name.
NAMES = [
    ("core", "trace_ctx", "accelerate", PLAIN, jaxgemm.gemm),
    ("core", "Trace", "accelerate", accelerated(closing_over), PLAIN),
    ("interpreters.partial_eval", "DynamicJaxprTrace", "accelerate", PLAIN, jaxgemm.gemm),
    ("sharding_impls", "UNSPECIFIED", "accelerate", accelerated(jax.jit(jnp.dot)), jaxgemm.gemm),
    (
        "interpreters.partial_eval",
        "convert_constvars_jaxpr",
        "accelerate over a jax.checkpoint",
        accelerated(jax.checkpoint(jnp.matmul)),
        PLAIN,
    ),
    ("interpreters.batching", "BatchTracer", "accelerate", PLAIN, jaxgemm.gemm),
    ("interpreters.mlir", "_lowerings", "explain", lambda *x: jaxgemm.explain(jnp.dot, *x), PLAIN),
]


@pytest.mark.parametrize(("module", "name", "feature", "needy", "other"), NAMES)
def test_a_name_that_has_moved_fails_its_feature(
    monkeypatch, on_xla, module, name, feature, needy, other
):
    """Only new imports miss the name. JAX's own modules have it already."""
    real = importlib.import_module(f"jax._src.{module}")
    without = types.ModuleType(real.__name__)
    vars(without).update(vars(real))
    delattr(without, name)
    monkeypatch.setitem(sys.modules, real.__name__, without)

    x = jnp.ones((8, 8), "bfloat16")
    message = f"^{feature}.* jax {jax.__version__} .*'{name}'.* install jax<={compat.NEWEST_KNOWN}"
    with pytest.raises(RuntimeError, match=message):
        needy(x, x)
    assert_exact(other(x, x), 8)


def test_a_parameter_or_a_method_that_has_moved_is_named():
    with pytest.raises(RuntimeError, match=r"accelerate over a scan .*no parameter 'ft_in'"):
        compat.scan_counts({})
    with pytest.raises(RuntimeError, match=r"Auto mesh axes.*'is_tiled'"):
        compat.tile_of_each_device(object(), 2, 8)
