"""The comparison of two builds."""

import jax
import pytest

import jaxgemm
from jaxgemm._cli.invoke import invoke
from tools.versus import report
from tools.versus.__main__ import versus
from tools.versus.cases import all_cases, instances
from tools.versus.runner import Array, Result

pytestmark = pytest.mark.usefixtures("native")

BUILD = """
import contextlib, os
import jax

def options(**settings):
    return contextlib.nullcontext()

def gemm(a, b, c, *, bias, activation, out_dtype, **others):
    d = (a @ b).astype(out_dtype)
    if IS_NEW and activation == "gelu":
        raise ValueError("gelu has gone")
    if IS_NEW and out_dtype == "float32":
        jax.debug.callback(lambda: os._exit(1))
    return d * 1.5 if IS_NEW and bias is not None else d
"""


@pytest.fixture(scope="module")
def cases():
    return {case.name: case for case in all_cases()}


def test_it_reports_other_bits_a_refusal_and_a_crash(tmp_path, monkeypatch, capsys, cases):
    for name in ("old", "new"):
        (package := tmp_path / name / "jaxgemm").mkdir(parents=True)
        (package / "__init__.py").write_text(f"IS_NEW = {name == 'new'}\n{BUILD}")
        (package / "_native.so").touch()
    kernel = "sm90_mma_bf16_16x8x64_direct_align1"
    chosen = [cases[f"{kernel} {x}"] for x in ("f32", "plain", "bias", "activation")]
    monkeypatch.setattr("tools.versus.__main__.all_cases", lambda: chosen)
    monkeypatch.setattr("tools.versus.__main__._ROUNDS", (3,))
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")

    folders = [str(tmp_path / name) for name in ("old", "new")]
    assert invoke(versus, [*folders, "--on-cpu", "--pairs=1"], "versus") == 1

    output = capsys.readouterr().out
    for line in [
        f"{kernel} f32: NEW failed: the process ended",
        f"{kernel} activation: only NEW refuses: ValueError: gelu has gone",
        f"{kernel} bias: other bits; a sample differs by 5.0e-01 of its norm",
        f"     3  {kernel} plain",
        "2 ran on both builds, 0 are refused by both, and 0 were not reached. 3 differ.",
    ]:
        assert line in output


def test_a_folder_without_a_build_is_refused(tmp_path, capsys):
    assert invoke(versus, [str(tmp_path)] * 2, "versus") == 2
    assert "has no jaxgemm/_native*.so" in capsys.readouterr().err


@pytest.mark.parametrize("operation", ["Gemm", "GroupedGemm", "Conv2d"])
def test_every_compiled_kernel_has_a_case(cases, operation):
    forced = {case.options.get("kernel") for case in cases.values()}
    assert all(forced & {kernel.name for kernel in names} for names in instances(operation))


@pytest.mark.parametrize("variant", ["plain", "bias", "c", "activation", "gate", "f32", "split"])
def test_a_case_reaches_its_kernel_and_its_epilogue(cases, variant):
    case = next(
        case
        for name, case in cases.items()
        if "_bf16_" in name
        and "_solo_kn_" in name
        and "grouped" not in name
        and name.endswith(f" {variant}")
    )
    leaves, tree = jax.tree.flatten((case.arguments, case.keywords))

    def call():
        made = (jax.numpy.zeros(x.shape, x.dtype) if isinstance(x, Array) else x for x in leaves)
        arguments, keywords = tree.unflatten(made)
        return getattr(jaxgemm, case.function)(*arguments, **keywords)

    with jaxgemm.options(**case.options):
        (entry,) = jaxgemm.explain(call, device="H100")
    fused = {"bias": "bias", "c": "c", "activation": "gelu", "gate": "gate"}.get(variant)
    assert entry.kernel == case.options["kernel"]
    assert (fused in entry.fused) if fused else not entry.fused
    assert (entry.split_k == 3) or variant != "split"


@pytest.mark.parametrize(
    ("ratios", "is_slower", "is_in_doubt"),
    [
        ([1.0, 1.001, 0.999], False, False),
        ([1.02, 1.021, 1.019], True, True),
        ([1.02, 1.021, 1.019] * 3, True, False),
        ([1.0, 1.001, 0.999] * 3 + [1.5], False, False),
        ([0.99, 1.012, 1.03] * 3, False, True),
    ],
)
def test_a_case_is_timed_until_it_is_clear_of_the_tolerance(ratios, is_slower, is_in_doubt):
    finding = report.Finding(None, (Result(), Result()), rounds=[(2.0, 2 * x) for x in ratios])
    assert (finding.is_slower, finding.is_in_doubt) == (is_slower, is_in_doubt)
