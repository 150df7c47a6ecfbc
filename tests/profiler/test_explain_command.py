import re

import jax
import jax.numpy as jnp
import pytest

import jaxgemm


def test_it_names_the_kernel_that_the_api_picks(cli, native):
    outcome = cli("explain --m=512 --n=768 --k=256 --A=f16 --B=f16:column --device=h200")
    a, b = (jax.ShapeDtypeStruct((rows, 256), jnp.float16) for rows in (512, 768))
    (entry,) = jaxgemm.explain(
        lambda a, b: jaxgemm.gemm(a, b, transpose_b=True), a, b, device="H200"
    )
    assert outcome.status == 0
    assert f"kernel: {entry.kernel}\n" in outcome.out
    assert f"    {native.REFERENCE_KERNEL}: " in outcome.out.partition("rejected, simt:")[2]


def test_it_names_the_kernel_that_the_api_picks_for_quantized_weights(cli, native):
    outcome = cli("explain --m=16 --n=4096 --k=4096 --B=uint4:column --zero-points --device=H200")
    x, w = (jax.ShapeDtypeStruct((rows, 4096), jnp.bfloat16) for rows in (16, 4096))
    q = jax.eval_shape(lambda w: jaxgemm.quantize(w, jnp.uint4, block=(128,), symmetric=False), w)
    (entry,) = jaxgemm.explain(lambda x, q: x @ q.T, x, q, device="H200")
    assert (
        "B=u4:column C=bf16:row scale_block=128 scale_type=bf16 zero_points=true\n" in outcome.out
    )
    assert f"kernel: {entry.kernel}\n" in outcome.out


def test_it_says_when_xla_dequantizes(cli, native):
    outcome = cli("explain --B=s4 --scale_block=24 --device=H100")
    chosen, _, rejected = outcome.out.partition("rejected")
    assert "XLA dequantizes b" in chosen
    assert "needs blocks of a multiple of 32" in rejected


def test_it_gives_the_obstacle_that_a_family_met(cli, native):
    outcome = cli("explain --k=1001 --device=H100")
    assert "2002 bytes" in outcome.out.partition("rejected, wgmma:")[2]


def test_verbose_accounts_for_every_kernel(cli, native):
    outcome = cli("explain --verbose --device=H100")
    assert all(kernel.name in outcome.out for kernel in native.kernels())


def test_without_a_gpu_it_says_so_and_plans_for_an_h100(cli, native, without_gpu):
    outcome = cli("explain --A=s4")
    assert outcome.out.startswith("No GPU")
    assert "Planning for the H100" in outcome.out
    assert "kernel: xla\n  reason: no kernel multiplies int4" in outcome.out


@pytest.mark.parametrize(
    ("device", "dense", "mixed"),
    [
        ("T4", "with options(kernel='*'): sm75_mma_f16_", "sm75_mma_f16_"),
        ("A100", "with options(kernel='*'): sm80_mma_f16_", "sm80_mma_f16_"),
        ("L4", "with options(kernel='*'): sm80_mma_f16_", "sm80_mma_f16_"),
        ("H100", "kernel: sm90_wgmma_f16_", "sm90_wgmma_f16_"),
        ("H200", "kernel: sm90_wgmma_f16_", "sm90_wgmma_f16_"),
        ("b200", "with options(kernel='*'): sm80_mma_f16_", "sm80_mma_f16_"),
    ],
)
def test_it_plans_for_each_card(cli, native, device, dense, mixed):
    outcome = cli(f"explain --A=f16 --B=f16,s4 --scale_block=128 --device={device}")
    heading, of_dense, of_mixed = outcome.out.split("\n\n")
    assert heading == f"Planning for the {device.upper()}"
    assert dense in of_dense and ("kernel: xla" in of_dense) == ("options" in dense)
    assert f"kernel: {mixed}" in of_mixed


def test_it_leaves_out_the_narrower_loads(cli, native):
    outcome = cli("explain --A=s8 --device=H100")
    assert "kernel: sm90_wgmma_int8_" in outcome.out
    assert re.search(r"rejected, dp4a:\n    sm75_dp4a_\w+_align16: .*\n(?!    )", outcome.out)


def test_an_unknown_device_lists_the_known_ones(cli, native):
    assert cli("explain --device=Z9").is_one_line_error("--device", "Z9", "H100")


def test_it_gives_alignment_advice(cli, native):
    chosen = cli("explain --m=4096 --n=4096 --k=4092 --device=H100").out.partition("rejected")[0]
    assert "\n          the row pitch of a is 8184 bytes" in chosen
    assert "K = 4096" in chosen
    assert "misalignment costs" in chosen


def test_it_takes_split_k_and_batch_invariance(cli, native):
    deep = "explain --m=16 --n=64 --k=8192 --device=H100"
    assert "K is summed in 4 slices" in cli(f"{deep} --split_k_slices=4").out
    assert "K is summed in" in cli(deep).out
    assert "K is summed in" not in cli(f"{deep} --batch-invariant").out
    assert "not supported: options(batch_invariant" in cli(f"{deep} --A=s4 --batch-invariant").out
