"""Command lines written for `cutlass_profiler`."""

import pytest

from jaxgemm._cli import profile
from jaxgemm._profiler.running.measure import Disposition
from jaxgemm._profiler.sweep import Row


@pytest.fixture
def asked(cli, native, monkeypatch):
    """What a command line would measure: each case, with the settings and whether XLA is timed."""

    def run(flags):
        calls = []
        monkeypatch.setattr(profile, "profile_case", lambda *call: calls.append(call) or row(call))
        outcome = cli(f"profile {flags}")
        assert outcome.status == 0, outcome.err
        return calls

    def row(call):
        return [Row(call[0].problem, "kernel", Disposition.PASSED, seconds=1.0)]

    return run


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("--A=fe4m3:t --B=FE5M2:col", "--A=e4m3:row --B=e5m2:column"),
        ("--function=gemm --problem-size::m=8 --epilogue::beta=2", "--m=8 --beta=2"),
        ("--gemm_kind=batched --batch_count=4 --device=0 --min_cc=80", "--batch_count=4"),
        ("--providers=cutlass", "--compare-xla=false"),
        ("--providers=cutlass,cuBLAS --verification-providers=cublas", ""),
        ("--verification-providers=none", "--verification-enabled=false"),
        ("--C=void --D=f32:column", "--C=f32:column"),
        ("--C=f16:n --D=f16:column --raster_order=heuristic", "--C=f16:column"),
        ("--split_k_mode=serial", "--split_k_slices=1"),
        ("--k=8 --enable-best-kernel-for-fixed-shape", "--k=8 --kernels=*"),
        ("--k=8 --kernels=gemm", "--k=8 --kernels=*"),
        ("--k=8 --kernels=sgemm", "--k=8 --kernels=simt_f32"),
        ("--k=8 --op_class=simt", "--k=8 --kernels=simt,dp4a"),
        ("--k=8 --opcode-class=wmma", "--k=8 --kernels=_wmma_"),
        ("--k=8 --op_class=tensorop", "--k=8 --kernels=_wgmma_,_mma_"),
        ("--k=8 --cta_m=128 --cta_n=192 --cluster_m=2", "--k=8 --kernels=_128x192x*_2x1_"),
        ("--operation=grouped_gemm --alpha=1 --split_k_slices=1", "--operation=GroupedGemm"),
        (
            "--kernels=tensorop*fprop --input_h=8 --filter_r=1 --g=1 --conv_mode=cross --beta=0 "
            "--accumulator-type=f32 --split_k_mode=serial",
            "--operation=Conv2d --kernels=fprop --h=8 --r=1",
        ),
    ],
)
def test_a_flag_has_its_meaning(asked, theirs, ours):
    assert asked(theirs) == asked(ours)


def test_kernels_come_from_a_file_too(asked, tmp_path):
    (tmp_path / "names.txt").write_bytes(b"\xef\xbb\xbfdp4a\r\n\r\nreference")
    from_file = asked("--k=8 --kernels=wmma --kernels-file=names.txt")
    assert from_file == asked("--k=8 --kernels=wmma,dp4a,reference")


def test_sorting_ranks_the_rows_of_all_problems(asked, cli):
    asked("--m=8")  # every row takes a second
    out = cli("profile --m=8,32,16 --sort-results-flops-per-sec").out
    ranking = out.partition("By TFLOP/s")[2].splitlines()[2:5]
    assert [line.partition("x")[0] for line in ranking] == ["32", "16", "8"]
    assert cli("profile --m=8 --verbose=false").out == ""


@pytest.mark.parametrize(
    ("flags", "parts"),
    [
        ("--stages=3 --warps_m=4 --dist=uniform", ["--stages=3 --warps_m=4", "--cta_m", "normal"]),
        ("--gemm_kind=planar_complex", ["planar_complex", "universal"]),
        ("--providers=cublas", ["--providers=cublas", "cutlass,cublas"]),
        ("--verification-providers=numpy", ["numpy", "f64"]),
        ("--C=f16 --D=f32", ["--D=f32", "only --C"]),
        ("--C=void --beta=1", ["--C=void", "--beta"]),
        ("--split_k_mode=parallel --split-k-slices=4", ["--split_k_mode", "planner"]),
        ("--device=1", ["--device=1", "CUDA_VISIBLE_DEVICES"]),
        ("--mode=dry_run", ["dry_run", "jaxgemm explain"]),
        ("--num_groups=4", ["--num_groups", "--group_sizes"]),
        ("--op_class=sptensorop", ["--op_class", "simt, tensorop"]),
        ("--op_class=simt --cta_m=256", ["--cta_m=256", "64, 128"]),
        ("--h=8 --alpha=2", ["Conv2d has no --alpha"]),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_what_would_do(cli, native, flags, parts):
    outcome = cli(f"profile {flags}")
    assert outcome.is_one_line_error(*parts), outcome.err
    assert (outcome.status, outcome.out) == (2, "")
