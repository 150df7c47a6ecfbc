import dataclasses

import jax
import pytest

import jaxgemm
from jaxgemm._profiler.problems.conv import CONV_KINDS, ConvProblem, Span
from jaxgemm._profiler.running.workload import Workload

CONV = (
    "profile --operation=Conv2d --profiling-iterations=1 --warmup-iterations=0 "
    "--output=report.csv --n=2 --h=6 --c=8 --k=16"
)


def test_both_kinds_are_verified_and_count_no_inserted_zeros(cli, read_csv, handlers):
    outcome = cli(f"{CONV} --w=9 --s=1 --stride_h=2 --stride_w=3 --pad_w=0 --dilation_h=2")
    assert outcome.status == 0, outcome.out
    x, w, y = 2 * 2 * 6 * 9 * 8, 2 * 3 * 8 * 16, 2 * 2 * 3 * 3 * 16
    rows = read_csv()
    moved = {row["conv_kind"]: int(row["Bytes"]) for row in rows}
    assert moved == {"fprop": x // 3 + w + y, "dgrad": x + w + y}
    for row in rows:
        assert (row["Disposition"], row["Flops"]) == ("Passed", str(y * 3 * 8))
        assert (row["OperationKind"], row["pad_h"], row["dilation_w"]) == ("conv2d", "same", "2")
        assert f"_{row['conv_kind']}_" in row["Operation"]
        assert row["XlaRuntime"]


def test_a_glob_compares_tiles_on_one_problem(cli, read_csv, native, handlers):
    outcome = cli(f"{CONV} --Activation=f16:nhwc --kernels=_f16_*solo_dgrad*align8")
    assert outcome.status == 0, outcome.out
    rows = read_csv()
    assert len({row["Operation"] for row in rows}) == len(rows) > 1
    facts = {(row["Problem"], row["conv_kind"], row["Output"], row["Disposition"]) for row in rows}
    assert facts == {("1", "dgrad", "f16", "Passed")}


@pytest.mark.parametrize("kind", CONV_KINDS)
def test_a_wrong_window_or_pixel_is_caught(kind):
    problem = ConvProblem(kind, 2, 3, 5, (Span(6, 3, stride=2), Span(5, 2, stride=3, pad=1)))
    arrays = Workload(problem, set_count=1, seed=0)
    a, w = arrays.inputs[-1]
    right = jax.jit(problem.with_xla)(a, w)
    assert not arrays.describe_errors(right, strict=True)
    shifted = dataclasses.replace(problem, spans=(Span(6, 3, stride=2, pad=1), problem.spans[1]))
    last_pixel_off = right.at[-1, -1, -1].add(0.25)
    for wrong in (shifted.with_xla(a, w), problem.with_xla(a, w[::-1]), last_pixel_off):
        assert "are wrong" in arrays.describe_errors(wrong, strict=True)


def test_same_padding_is_jaxs():
    for size, taps, stride in [(56, 3, 2), (7, 3, 2), (224, 7, 2), (8, 1, 2), (2, 4, 1), (9, 2, 5)]:
        (expected,) = jax.lax.padtype_to_pads([size], [taps], [stride], "SAME")
        assert Span(size, taps, stride).padding == expected


def test_explain_names_the_kernel_of_conv_dgrad(cli, native):
    shapes = ConvProblem("dgrad", 128, 128, 128, (Span(28, 3),) * 2).input_shapes
    (entry,) = jaxgemm.explain(
        lambda dy, w: jaxgemm.conv_dgrad(dy, w, dy.shape), *shapes, device="H100"
    )
    outcome = cli("explain --operation=conv2d --conv_kind=dgrad --device=H100")
    assert "128x28x28x128>128 3x3" in outcome.out
    assert f"kernel: {entry.kernel}\n" in outcome.out
    assert "_dgrad_" in entry.kernel


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--r=7 --pad_h=0", "spans 7 along H"),
        ("--Activation=s8", "two f16 operands"),
        ("--Filter=bf16:column", "nhwc"),
        ("--conv_kind=dgrad --Output=f32", "operands' type"),
    ],
)
def test_what_no_kernel_takes_gets_a_reason(cli, read_csv, native, flags, reason):
    assert cli(f"{CONV} {flags}").status == 1
    assert {(x["Disposition"], reason in x["Reason"]) for x in read_csv()} == {
        ("Not supported", True)
    }


@pytest.mark.parametrize(
    ("flags", "parts"),
    [
        ("--conv_kind=wgrad", ["--conv_kind", "'wgrad'", "fprop, dgrad"]),
        ("--pad_h=-1", ["--pad_h", "from 0"]),
        ("--pad_h=0:2:0", ["--pad_h", "step of 0"]),
        ("--pad_w=valid", ["--pad_w", "same"]),
        ("--stride_w=0", ["--stride_w", "from 1"]),
        ("--m=8", ["--m", "--operation=Gemm"]),
        ("--operation=Gemm", ["no --c;", "--operation=Conv2d"]),
        ("--h=2000000000", ["2x2000000000x2000000000x8>16", "GiB"]),
    ],
)
def test_bad_flags_get_one_line(cli, native, flags, parts):
    outcome = cli(f"{CONV} {flags}")
    assert outcome.is_one_line_error(*parts), outcome.err
