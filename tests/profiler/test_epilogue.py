import jax
import jax.numpy as jnp
import pytest

import jaxgemm
from benchmarks.suites import fused
from jaxgemm._profiler import kernels

SMALL = (
    "profile --profiling-iterations=1 --warmup-iterations=0 --output=report.csv "
    "--m=40 --n=48 --k=256"
)


@pytest.mark.parametrize(
    "flags",
    [
        "--bias --activation=none,relu,gelu,gelu_exact,silu",
        "--bias --activation=gelu --C=f32:column --alpha=0.125 --beta=2 --batch_count=2",
        "--bias --activation=silu --k=1",
        "--bias --activation=relu --B=s4 --scale_block=128",
        "--gated --activation=none,gelu --A=f16",
        "--gated --B=s4,s8:column --scale_block=128",
        "--gated --A=bf16 --B=s8",
    ],
)
def test_epilogues_pass_on_a_kernel_and_on_xla(cli, read_csv, handlers, flags):
    outcome = cli(f"{SMALL} {flags}")
    assert outcome.status == 0, outcome.out
    for row in read_csv():
        assert (row["Disposition"], row["Operation"][:5]) == ("Passed", "sm90_")
        assert row["XlaRuntime"]


def test_a_gate_is_silu_by_default_and_doubles_the_weights_and_the_work(cli, read_csv):
    cli(f"{SMALL} --gated=false,true --activation=none,silu --compare-xla=false")
    rows = read_csv()
    assert [(row["activation"], row["gated"]) for row in rows] == [
        ("", ""),
        ("silu", "true"),
        ("silu", ""),
    ]
    plain, gated, _ = rows
    assert int(gated["Flops"]) == 2 * int(plain["Flops"])
    assert int(gated["Bytes"]) == int(plain["Bytes"]) + 2 * 256 * 48


def rounded_before_the_activation(a, b, bias):
    return jax.nn.gelu((jax.lax.optimization_barrier(a @ b) + bias).astype(jnp.float32))


@pytest.mark.parametrize(
    "faulty",
    [
        lambda a, b, bias: jax.nn.gelu(a.astype(jnp.float32) @ b),
        lambda a, b, bias: jax.nn.gelu(a.astype(jnp.float32) @ b) + bias,
        lambda a, b, bias: jax.nn.gelu(a.astype(jnp.float32) @ b + bias, approximate=False),
        rounded_before_the_activation,
    ],
    ids=["no bias", "late bias", "the other GELU", "two roundings"],
)
def test_a_faulty_epilogue_is_incorrect(cli, read_csv, monkeypatch, faulty):
    gemm = jaxgemm.gemm

    def replaced(a, b, c, *, bias, **options):
        return faulty(a, b, bias).astype(gemm(a, b).dtype)

    monkeypatch.setattr(jaxgemm, "gemm", replaced)
    cli(f"{SMALL} --bias --activation=gelu --compare-xla=false")
    assert read_csv()[0]["Disposition"] == "Incorrect"


def test_swapped_gate_and_up_are_incorrect(cli, read_csv, monkeypatch):
    gated = jaxgemm.gated_gemm
    monkeypatch.setattr(jaxgemm, "gated_gemm", lambda x, gate, up, **k: gated(x, up, gate, **k))
    cli(f"{SMALL} --gated --compare-xla=false")
    assert read_csv()[0]["Disposition"] == "Incorrect"


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--activation=gelu --A=s8", "floating-point"),
        ("--gated --bias", "no alpha, beta or bias"),
        ("--gated --C=f32", "A's type"),
        ("--gated --B=bf16:column", "row-major"),
        ("--gated --act_order", "act-order"),
    ],
)
def test_an_epilogue_that_cannot_run_says_why(cli, read_csv, flags, reason):
    assert cli(f"{SMALL} {flags}").status == 1
    (row,) = read_csv()
    assert row["Disposition"] == "Not supported"
    assert reason in row["Reason"]


def test_an_unknown_activation_gets_one_line(cli):
    assert cli("explain --activation=swish").is_one_line_error("'swish'", "silu")


def test_explain_plans_for_the_epilogue(cli, native):
    outcome = cli("explain --m=8192 --n=2048 --k=1024 --gated --device=H100")
    assert "C=bf16:row activation=silu gated=true\n  kernel: sm90_wgmma_bf16" in outcome.out


@pytest.mark.parametrize("suite", fused.SUITES, ids=lambda suite: suite.name)
def test_a_sweep_of_the_fused_suites_has_the_planners_own_estimates(native, suite):
    for problem in suite.problems:
        plan = kernels.plan(problem, "H200")
        assert plan.pick.startswith("sm90_wgmma"), problem
        assert plan.estimates[plan.pick] == min(plan.estimates.values()), problem
