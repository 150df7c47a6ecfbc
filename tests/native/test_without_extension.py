"""The Python part alone, as on macOS or when a checkout shadows the installed package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import jaxgemm

PROGRAM = """
import jax, jax.numpy as jnp, jaxgemm

a = jnp.ones((8, 8), "bfloat16")
with jaxgemm.options(kernel="sm90_*", device="H100"):
    print(jax.grad(lambda a: jaxgemm.gemm(a, a, a).sum())(a)[0, 0])
print(jaxgemm.explain(jaxgemm.gemm, a, a)[0].kernel)
for needs_it in (
    lambda: jax.jit(jaxgemm.gemm).trace(a, a).lower(lowering_platforms=("cuda",)),
    lambda: jaxgemm.explain(jaxgemm.gemm, a, a, device="H100"),
):
    try:
        needs_it()
    except ImportError as error:
        print(str(error).splitlines()[0])
"""


def test_the_cpu_works_and_a_gpu_is_an_error_that_says_how_to_install(tmp_path):
    source = Path(jaxgemm.__file__).parent
    shutil.copytree(source, tmp_path / "jaxgemm", ignore=shutil.ignore_patterns("*.so"))
    # Without `site`, an editable install's import hook cannot supply the extension.
    path = os.pathsep.join([str(tmp_path), *sys.path])
    run = subprocess.run(
        [sys.executable, "-S", "-c", PROGRAM],
        cwd=tmp_path,
        env={**os.environ, "JAX_PLATFORMS": "cpu", "PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    gradient, kernel, *errors = run.stdout.splitlines()
    assert (gradient, kernel, len(errors)) == ("17", "xla", 2)
    for error in errors:
        assert str(tmp_path) in error
        assert "pip install" in error
        assert "shadowing" in error
