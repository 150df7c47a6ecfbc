"""`jaxgemm profile` and `explain` on fp8, 8-bit integers, tf32 and f32."""

import jax.numpy as jnp
import numpy as np
import pytest

from jaxgemm._profiler.problems.arrays import TYPES, Scaling, Tensor
from jaxgemm._profiler.problems.gemm import GemmProblem
from jaxgemm._profiler.running.workload import Workload

SMALL = (
    "profile --profiling-iterations=1 --warmup-iterations=0 --output=report.csv "
    "--m=24 --n=144 --k=272"
)
E4M3, F32 = Tensor(TYPES["e4m3"]), Tensor(TYPES["f32"])


def errors(workload, values, strict=True):
    return workload.describe_errors(jnp.asarray(values, jnp.float32), strict=strict)


@pytest.mark.parametrize(
    ("flags", "glob", "columns"),
    [
        ("--A=e5m2 --B=e4m3 --accum=fast", "*_fp8_*_fastacc_*", "e5m2:row e4m3:row bf16:row fast"),
        (
            "--scale_block=128/128x128 --B=*:column --C=f32:column --batch_count=2",
            "*_fp8_*",
            "e4m3:row e4m3:column f32:column f32 128/128x128",
        ),
        (
            "--A=u8:column --B=s8 --scale_block=channel --scale_type=bf16 --bias",
            "*_int8_*",
            "u8:column s8:row bf16:row s32 channel/channel",
        ),
        (
            "--A=s8 --scale_block=none/tensor --C=f32",
            "*_int8_*",
            "s8:row s8:row f32:row s32 none/tensor",
        ),
        ("--kernels=1x1_cooperative_split", "*_f32_*", "f32:row f32:column f32:row f32"),
    ],
)
def test_each_mode_reaches_its_kernel_and_is_verified(verified_row, flags, glob, columns):
    row = verified_row(f"{SMALL} {flags}", f"sm90_wgmma{glob}")
    assert " ".join(row[x] for x in ("A", "B", "C", "accum", "scale_block")).strip() == columns


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--A=u8", "kernel: sm90_wgmma_int8_"),
        ("--A=tf32", "kernel: sm90_wgmma_tf32_"),
        ("--A=f32", "kernel: sm90_wgmma_f32_"),
        ("--scale_block=128/128", "kernel: sm90_wgmma_fp8_"),
        ("--scale_block=32/32", "multiple of 128"),
        ("--A=s8 --accum=fast", "summed in s32, not fast"),
        ("--A=s8 --scale_block=tensor/tensor --C=s32", "need a floating-point result"),
        ("--scale_block=128/128 --act_order", "act-order is for"),
    ],
)
def test_explain_names_the_kernel_or_the_obstacle(cli, native, flags, said):
    assert said in cli(f"explain --m=4096 --n=4096 --k=4096 --device=H100 {flags}").out


def test_short_fp8_sums_pass_only_where_they_were_asked_for():
    def short_sum(a, b):
        """Each product is cut to 13 bits after the leading one of the sum, or of a larger term."""
        total = np.zeros((len(a), b.shape[1]))
        for start in range(0, len(b), 32):
            products = a[:, start : start + 32, None] * b[start : start + 32]
            terms = np.concatenate([total[:, None], products], axis=1)
            step = np.ldexp(1.0, np.frexp(np.abs(terms).max(1))[1] - 14)
            total = np.trunc(terms / step[:, None]).sum(1) * step
        return total

    k = 65536
    promoted, fast = (
        Workload(GemmProblem(8, 8, k, E4M3, E4M3, F32, accum=accum), set_count=1, seed=0)
        for accum in (None, TYPES["fast"])
    )
    a, b = (np.asarray(x, np.float64) for x in fast.inputs[-1])
    unpromoted = short_sum(a, b)
    assert errors(fast, unpromoted) == errors(promoted, unpromoted, strict=False) == ""
    assert errors(promoted, unpromoted)
    steps = (short_sum(a[:, x : x + 128], b[x : x + 128]) for x in range(0, k, 128))
    assert errors(promoted, sum(steps)) == ""


def test_the_check_catches_a_misplaced_scale():
    scalings = tuple(Scaling(block, TYPES["f32"]) for block in [(128, 1), (128, 128)])
    workload = Workload(GemmProblem(12, 140, 300, E4M3, E4M3, F32, pair_scalings=scalings), 1, 0)
    a, b = workload.inputs[-1]
    codes = [np.asarray(x.qvalue, np.float64) for x in (a, b)]

    def product(a_groups, b_groups, columns):
        of_a, of_b = np.asarray(a.scale)[:, a_groups], np.asarray(b.scale)[b_groups][:, columns]
        return (codes[0] * of_a) @ (codes[1] * of_b)

    groups, columns = np.arange(300) // 128, np.arange(140) // 128
    assert errors(workload, product(groups, groups, columns)) == ""
    assert errors(workload, product(groups.clip(max=1), groups, columns))
    assert errors(workload, product(groups, groups, 0 * columns))


def test_split_f32_needs_all_three_products():
    workload = Workload(GemmProblem(12, 20, 1024, F32, F32, F32), set_count=1, seed=0)

    def split(x):
        high = np.asarray(x).astype(np.float16).astype(np.float64)
        return high, (np.asarray(x) - high).astype(np.float16).astype(np.float64)

    (a, a_low), (b, b_low) = map(split, workload.inputs[-1])
    assert errors(workload, a @ b + a @ b_low + a_low @ b) == ""
    assert errors(workload, a @ b + a @ b_low)
