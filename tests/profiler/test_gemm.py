import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import jaxgemm
from jaxgemm._cli import profile
from jaxgemm._profiler.running import hardware
from jaxgemm._profiler.running.contenders import JaxContender

QUICK = "profile --profiling-iterations=1 --warmup-iterations=0"
SMALL = f"{QUICK} --m=16 --n=24 --k=32 --output=report.csv"
REFERENCE = "sm75_simt_reference_align1"


def test_without_arguments_or_a_gpu_it_profiles_the_cpu_path(cli, without_gpu):
    outcome = cli(QUICK)
    assert outcome.status == 0
    assert outcome.out.startswith("No GPU")
    assert outcome.out.count(" Passed        xla") == 3


def test_csv_figures_follow_from_the_time(cli, read_csv, monkeypatch):
    monkeypatch.setattr(hardware, "device_name", lambda: "NVIDIA H200")
    assert cli(f"{SMALL} --A=Float16:N --C=F32 --beta=-0.5 --batch-count=3").status == 0
    (row,) = read_csv()
    assert [row[name] for name in ("m", "n", "k", "beta")] == ["16", "24", "32", "-0.5"]
    assert [row[name] for name in "ABC"] == ["f16:column", "f16:row", "f32:row"]
    assert row["Disposition"] == "Passed"
    flops, traffic = 3 * 2 * 16 * 24 * 32, 3 * (2 * 16 * 32 + 2 * 32 * 24 + 2 * 4 * 16 * 24)
    seconds = float(row["Runtime"]) / 1e3
    expected = {
        "Flops": flops,
        "Bytes": traffic,
        "GFLOPs": flops / seconds / 1e9,
        "GB/s": traffic / seconds / 1e9,
        "FloorFraction": traffic / 4.3e12 / seconds,
        "SpeedupOverXla": float(row["XlaRuntime"]) / 1e3 / seconds,
    }
    assert {name: float(row[name]) for name in expected} == pytest.approx(expected, rel=1e-5)


def test_a_wrong_result_is_incorrect_untimed_and_fails_the_command(cli, read_csv, monkeypatch):
    gemm = jaxgemm.gemm
    monkeypatch.setattr(jaxgemm, "gemm", lambda *a, **k: gemm(*a, **k).at[3, 5].add(0.5))
    outcome = cli(SMALL)
    (row,) = read_csv()
    assert outcome.status == 1
    assert (row["Disposition"], row["Runtime"]) == ("Incorrect", "")
    assert "Incorrect" in outcome.out
    assert "1 of 384 elements are wrong; the first, at [3, 5]" in row["Reason"]

    assert cli(f"{SMALL} --overwrite --verification-enabled=false").status == 0
    assert read_csv()[0]["Disposition"] == "Not verified"


def test_a_launch_that_raises_is_a_failed_row_and_the_sweep_goes_on(cli, read_csv, monkeypatch):
    launch, faults = JaxContender.launch, ["INTERNAL: illegal address"]

    def fail_once(contender):
        if faults:
            raise jax.errors.JaxRuntimeError(faults.pop())
        launch(contender)

    monkeypatch.setattr(JaxContender, "launch", fail_once)
    assert cli(f"{SMALL} --alpha=1,2").status == 1
    rows = [(row["Disposition"], row["Reason"]) for row in read_csv()]
    assert rows[0] == ("Failed", "INTERNAL: illegal address")
    assert [disposition for disposition, _ in rows[1:]] == ["Passed"]


def test_a_result_of_the_wrong_type_is_incorrect(cli, read_csv, monkeypatch):
    gemm = jaxgemm.gemm
    monkeypatch.setattr(jaxgemm, "gemm", lambda *a, **k: gemm(*a, **k).astype(jnp.float16))
    assert cli(SMALL).status == 1
    assert "float16[16,24], not bfloat16" in read_csv()[0]["Reason"]


@pytest.mark.parametrize("result_layout", ["row", "column"])
def test_each_kernel_gets_its_own_type_and_layout(cli, read_csv, native, handlers, result_layout):
    wanted = [k for k in native.kernels() if k.dtype == "float16" and k.layout == "mn"][:1]
    wanted += [k for k in native.kernels() if k.dtype == "bfloat16" and k.layout == "kn"][:1]
    names = [kernel.name for kernel in wanted]
    line = f"{SMALL} --C=*:{result_layout} --kernels={','.join(names)} --compare-xla=false"
    assert cli(line).status == 0
    rows = {row["Operation"]: (row["A"], row["B"], row["Disposition"]) for row in read_csv()}
    assert rows == {
        names[0]: ("f16:column", "f16:row", "Passed"),
        names[1]: (f"bf16:{result_layout}", f"bf16:{result_layout}", "Passed"),
    }


def test_the_planners_pick_is_marked_with_what_it_lost(cli, read_csv, handlers):
    operands = jnp.ones((16, 32), jnp.bfloat16), jnp.ones((32, 24), jnp.bfloat16)
    pick = jaxgemm.explain(jaxgemm.gemm, *operands)[0].kernel
    outcome = cli(f"{SMALL} --kernels={pick},reference")
    rows = {row["Operation"]: row for row in read_csv()}
    assert {name: row["PlannerPick"] for name, row in rows.items()} == {pick: "1", REFERENCE: "0"}
    best = min(float(row["Runtime"]) for row in rows.values())
    loss = float(rows[pick]["Runtime"]) / best - 1
    assert float(rows[pick]["LossToBest"]) == pytest.approx(loss, abs=1e-4)
    assert f"{pick}  <- planner's pick" in outcome.out


def test_kernels_that_cannot_run_say_why(cli, read_csv, handlers):
    outcome = cli(f"{SMALL} --k=33 --A=bf16:row --B=bf16:row --kernels=bf16*_kn_align8,reference")
    first, *refused = read_csv()
    assert outcome.status == 0
    assert (first["Operation"], first["Disposition"]) == (REFERENCE, "Passed")
    assert {row["Disposition"] for row in refused} == {"Not supported"}
    assert all("66 bytes" in row["Reason"] for row in refused)
    assert f"{len(refused)} kernels: " in outcome.out


def test_types_without_a_kernel_are_verified_on_xla(cli, read_csv, handlers):
    assert cli(f"{SMALL} --A=u4:column --B=s8:row --C=f32:row --kernels=reference").status == 0
    on_xla, refused = read_csv()
    assert (on_xla["Operation"], on_xla["Disposition"]) == ("xla", "Passed")
    assert (refused["Operation"], refused["Disposition"]) == (REFERENCE, "Not supported")
    assert "int8" in refused["Reason"]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [("--C=s32", "s32"), ("--A=s8 --alpha=0.5", "s32"), ("--B=e4m3 --zero_points", "not e4m3")],
)
def test_a_problem_that_nothing_can_run_says_why(cli, read_csv, flags, reason):
    assert cli(f"{SMALL} {flags}").status == 1
    (row,) = read_csv()
    assert row["Disposition"] == "Not supported"
    assert reason in row["Reason"]


def test_split_k_slices_reach_the_handler(cli, read_csv, handlers, monkeypatch):
    asked, lower = [], jax.ffi.ffi_lowering

    def recording(target):
        def rule(ctx, *values, product0):
            asked.append(product0["split_k"])
            return lower(target)(ctx, *values, product0=product0)

        return rule

    monkeypatch.setattr(jax.ffi, "ffi_lowering", recording)
    assert cli(f"{SMALL} --k=520 --split_k_slices=0,1,3 --compare-xla=false").status == 0
    rows = [(row["split_k_slices"], row["Disposition"]) for row in read_csv()]
    assert rows == [("0", "Passed"), ("1", "Passed"), ("3", "Passed")]
    assert asked == [0, 1, 3]


def test_a_split_of_a_type_without_kernels_is_not_supported(cli, read_csv, handlers):
    assert cli(f"{SMALL} --A=s4 --split_k_slices=4").status == 1
    (row,) = read_csv()
    assert row["Disposition"] == "Not supported"
    assert "split_k=4" in row["Reason"]


def test_enumerate_lists_the_matches(cli, native):
    outcome = cli(
        "profile --mode=enumerate --kernels=*wgmma*align8 --ignore-kernels=_f16_,pingpong"
    )
    aligned = [x for x in native.kernels() if x.alignment_bytes == 16 and x.family == "wgmma"]
    names = [kernel.name for kernel in aligned if kernel.dtype == "bfloat16"]
    assert outcome.out.split() == [name for name in names if "pingpong" not in name]


def test_an_interrupted_sweep_keeps_its_rows_and_plot(cli, read_csv, monkeypatch, tmp_path):
    profile_case = profile.profile_case

    def interrupt_the_second(case, *arguments):
        if case.problem.m == 32:
            assert len(read_csv()) == 1
            raise KeyboardInterrupt
        return profile_case(case, *arguments)

    monkeypatch.setattr(profile, "profile_case", interrupt_the_second)
    assert cli(f"{SMALL} --m=16:48:16 --plot").status == 130
    assert [row["m"] for row in read_csv()] == ["16"]
    assert (tmp_path / "profile.png").read_bytes().startswith(b"\x89PNG")


def test_an_existing_report_is_kept_unless_asked(cli, read_csv):
    line = f"{SMALL} --C=s32"
    cli(f"{line} --tags=run:first")
    assert cli(f"{line} --tags=run:second").is_one_line_error("report.csv", "--append")
    cli(f"{line} --tags=run:second --append")
    assert [row["run"] for row in read_csv()] == ["first", "second"]
    cli(f"{line} --tags=run:third --overwrite=true")
    assert [row["run"] for row in read_csv()] == ["third"]


def test_tags_stay_text_in_a_spreadsheet(cli, read_csv):
    cli(f"{SMALL} --C=s32 --tags=@who:=1+1")
    assert read_csv()[0]["'@who"] == "'=1+1"


@pytest.mark.parametrize(
    ("flags", "parts"),
    [
        ("--mm=3", ["--mm"]),
        ("--operation=Conv9d", ["--operation", "Conv9d"]),
        ("--m=big", ["--m", "'big'", "512:4096:512"]),
        ("--n=0", ["--n", "'0'", "from 1"]),
        ("--k=2147483648", ["--k", "2147483647"]),
        ("--split_k_slices=-1", ["--split_k_slices", "'-1'"]),
        ("--m=8:4", ["--m", "start:end:step"]),
        ("--m=8:16:0", ["--m", "from 1"]),
        ("--m=1:2000000000", ["--m", "larger step"]),
        ("--m=1:999 --n=1:999", ["999 of m", "998,001"]),
        ("--A=f64", ["--A", "'f64'", "bf16"]),
        ("--B=f16:diagonal", ["--B", "f16:column"]),
        ("--A=s8:tk32", ["--A", "'s8:tk32'", "s8:nk32"]),
        ("--C=s32:nk32", ["--C", "s32:column"]),
        ("--accum=bf16", ["--accum", "'bf16'", "s32"]),
        ("--C=s4", ["--C", "s32"]),
        ("--B=ue8m0", ["--B", "e2m1"]),
        ("--scale_block=group", ["--scale_block", "'group'", "128x128"]),
        ("--scale_block=128x0", ["--scale_block", "'128x0'", "from 1"]),
        ("--scale_type=s8", ["--scale_type", "'s8'", "ue8m0"]),
        ("--zero_points=maybe", ["--zero_points", "'maybe'", "true"]),
        ("--act_order=", ["--act_order", "true"]),
        ("--A=f16 --B=f16 --scale_block=128", ["--scale_block", "--B=f16", "--B=s4"]),
        ("--A=f32 --B=s4 --act_order", ["--act_order", "--A=f32", "bf16"]),
        ("--scale_block=none --zero_points", ["--zero_points", "none", "128"]),
        ("--alpha=nan", ["--alpha", "finite"]),
        ("--beta=1e39", ["--beta", "finite"]),
        ("--verification-enabled=maybe", ["--verification-enabled", "maybe"]),
        ("--profiling-iterations=-1", ["--profiling-iterations", "-1"]),
        ("--kernels=simt,zgemm", ["'zgemm'", "enumerate"]),
        ("--kernels=", ["--kernels", "empty"]),
        ("--ignore-kernels=*", ["--ignore-kernels", "no kernel"]),
        ("--m=16,2000000 --n=2000000", ["2000000x2000000x32", "GiB"]),
        ("--output=missing/report.csv", ["--output", "no folder"]),
        ("--output=.", ["--output", "folder"]),
        ("--plot=sweep.txt", ["--plot", ".png"]),
        ("--plot=a.png --output=a.png", ["--plot", "two files"]),
        ("--tags=m:3", ["--tags", "'m'"]),
        ("--tags=plain", ["--tags", "column:text"]),
    ],
)
def test_bad_flags_get_one_line_before_any_work(cli, native, tmp_path, flags, parts):
    outcome = cli(f"{SMALL} {flags}")
    assert outcome.is_one_line_error(*parts), outcome.err
    assert (outcome.status, outcome.out, list(tmp_path.iterdir())) == (2, "", [])


def test_the_module_runs_and_the_package_stays_light():
    script = (
        "import runpy, sys, jaxgemm\n"
        "assert not {'click', 'rich', 'matplotlib', 'torch'} & set(sys.modules)\n"
        "runpy.run_module('jaxgemm', run_name='__main__')"
    )
    command = [sys.executable, "-c", script, "profile", "--m=0"]
    folder = Path(jaxgemm.__file__).parent.parent
    finished = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert finished.returncode == 2, finished.stderr
    assert finished.stderr.startswith("error: Invalid value for '--m'")
