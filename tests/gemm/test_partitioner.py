"""A program on Auto mesh axes is the same in every process, so it is cached and it exports."""

import dataclasses
import functools
import json
import os
import subprocess
import sys
import types

import jax
import numpy as np
import pytest
from jax import export, lax
from support import assert_exact, f64, integers
from support.meshes import AUTO, cpu_mesh, put
from support.programs import collectives, spec

import jaxgemm
from jaxgemm import gemm
from jaxgemm._base import compat
from jaxgemm._base.options import Options
from jaxgemm._base.tracing import nested_equations
from jaxgemm._primitives.sharding import partitioner, serial

STEPS = """
import json, sys
import jax, numpy as np, jaxgemm
from jaxgemm._base.options import cpu_test_handlers

jax.config.update("jax_compilation_cache_dir", sys.argv[1])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
events = []
jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
mesh = jax.make_mesh((2,), ("x",), (jax.sharding.AxisType.Auto,))
a = jax.device_put(np.ones((8, 8), "float16"), jax.NamedSharding(mesh, jax.P(None, "x")))
results = []
with cpu_test_handlers():
    for alpha, activation in [(-2, None), (-3, None), (-2, "relu")]:
        step = jax.jit(lambda a: jaxgemm.gemm(a, a.T, alpha=alpha, activation=activation))
        results.append(float(np.asarray(step(a))[0, 0]))
print(json.dumps([results, events.count("/jax/compilation_cache/cache_hits")]))
"""


def test_a_second_process_finds_each_program_in_the_cache(native, tmp_path):
    """The three have one name and one shape, and differ only in what the partitioner reads."""

    def results_and_hits(seed):
        settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2", "PYTHONHASHSEED": seed}
        command = [sys.executable, "-c", STEPS, str(tmp_path)]
        return json.loads(subprocess.check_output(command, env=os.environ | settings))

    assert results_and_hits("1") == [[-16, -24, 0], 0]
    assert results_and_hits("2") == [[-16, -24, 0], 3]


def allowing(*targets):
    return [export.DisabledSafetyCheck.custom_call(f"jaxgemm_{x}") for x in targets]


def test_an_exported_program_runs_on_its_shards(on_kernels, launched):
    mesh, a, b = cpu_mesh([AUTO] * 2), integers((16, 32), "float16"), integers((32, 8), "float16")
    arguments = put(mesh, a, "x", "y"), put(mesh, b, "y")
    fn = jax.jit(functools.partial(gemm, alpha=2))
    exported = export.export(fn, platforms=["cpu", "cuda"], disabled_checks=allowing("partitioned"))
    compiled = jax.jit(exported(*arguments).call).lower(*arguments).compile()
    assert collectives(compiled) == {"all-reduce": 1}
    assert_exact(compiled(*arguments), 2 * f64(a) @ f64(b))
    assert len(launched.names) == mesh.size


@pytest.mark.parametrize("kernel", [None, "*"])
def test_symbolic_sizes_export_too(on_kernels, launched, kernel):
    mesh, a, b = cpu_mesh([AUTO], x=2), integers((16, 8), "float16"), integers((8, 8), "float16")
    arguments = put(mesh, a, "x"), put(mesh, b)
    rows = spec(export.symbolic_shape("2*m, 8"), a.dtype).update(sharding=arguments[0].sharding)
    with jaxgemm.options(kernel=kernel):
        exported = export.export(jax.jit(gemm), platforms=["cpu"], disabled_checks=allowing("gemm"))
        call = exported(rows, arguments[1]).call
    assert_exact(jax.jit(call)(*arguments), f64(a) @ f64(b))
    assert bool(launched.names) == bool(kernel)


def test_what_is_set_while_compiling_does_not_change_the_program(on_xla):
    mesh, sizes = cpu_mesh([AUTO], x=2), np.int32([3, 5])
    with jax.enable_x64(True):
        a, b = np.full((8, 4), 1 + 2.0**-40), np.ones((2, 4, 4))
        arguments = put(mesh, a, "x"), put(mesh, b)
        lowered = jax.jit(lambda a, b: jaxgemm.ragged_dot(a, b, sizes)).lower(*arguments)
    with jax.default_matmul_precision("BF16_BF16_F32"):
        compiled = lowered.compile()
    with jax.enable_x64(True):
        assert_exact(compiled(*arguments), 4 + 2.0**-38)


def products_of_every_kind():
    def everything(x, w, image):
        q = jaxgemm.quantize(w, "int4", block=(32, 1), symmetric=False)
        algorithm = lax.DotAlgorithm("bfloat16", "bfloat16", "float32")
        with jaxgemm.options(kernel="sm90_*", split_k=1, batch_invariant=True, device="H200"):
            gemm(x, q, x, alpha=0.1, beta=-1, bias=w[0], scale=w[1], activation="gelu")
        gemm(x.astype("complex64"), w, alpha=1j, precision="highest")
        jaxgemm.gated_gemm(x, w, w)
        jaxgemm.dot_general(x, w, (((1,), (0,)), ((), ())), algorithm)
        jaxgemm.ragged_dot(x, w[None], np.int32([8]), "BF16_BF16_F32", group_offset=0)
        jaxgemm.conv_dgrad(image, w[None, None], image.shape)
        return jaxgemm.accelerate(lambda x, w: jax.nn.silu(x @ w * w[0] + w[1]))(x, w)

    traced = jax.make_jaxpr(everything)(spec((8, 64)), spec((64, 64)), spec((1, 4, 4, 64)))
    found = []
    for eqn in nested_equations(traced.jaxpr):
        found += [x.product for x in eqn.params.get("members", ())]
        found += [eqn.params["product"]] if "product" in eqn.params else []
    return found


def test_the_call_holds_the_whole_product(native):
    products = products_of_every_kind()
    assert len(products) == 7
    for product in products:
        job = partitioner.Job(product, "cuda", 8, False, ((2, True), (4, False)))
        read = partitioner.Job.from_config(job.as_config().encode())
        assert read == dataclasses.replace(job, product=dataclasses.replace(product, notes=()))


@pytest.mark.parametrize(
    "data",
    [
        ["jaxgemm._base.options:Options", {"of_a_later_version": True}],
        ["jaxgemm._base.options:current_options", {}],  # a function
        ["jaxgemm._base.options:Iterator", {}],  # a class that it only imports
        ["fractions:Fraction", {}],
    ],
)
def test_only_known_settings_are_read(data):
    with pytest.raises(ValueError, match=r"cannot read a product.*Export the program again"):
        partitioner.Job.from_config(f"build {json.dumps(data)}".encode())


def test_a_setting_that_could_not_be_read_is_not_written():
    with pytest.raises(TypeError, match="A dict cannot be among the settings"):
        serial.dumps(Options(kernel={}))


@pytest.mark.parametrize("is_found_yet", [False, True])
def test_a_plugin_gets_the_partitioner(monkeypatch, is_found_yet):
    from jax._src import xla_bridge
    from jax._src.lib import xla_client

    calls, plugin = [], types.SimpleNamespace(c_api="cuda's")
    monkeypatch.setattr(
        xla_client,
        "register_custom_call_partitioner",
        lambda target, *_, c_api=None: calls.append((target, c_api)),
    )
    monkeypatch.setattr(xla_bridge, "_backend_factories", {"cuda": plugin})
    monkeypatch.setattr(xla_bridge, "_plugin_callbacks", [])
    monkeypatch.setattr(xla_bridge, "_plugins_registered", is_found_yet)
    monkeypatch.setattr(xla_bridge, "discover_pjrt_plugins", lambda: None)
    compat.register_partitioner("target", None, None)
    xla_bridge._discover_and_register_pjrt_plugins()
    assert calls == [("target", None), ("target", "cuda's")]
