"""`options` forces kernels, fixes the order of summation and names the card to plan for."""

import concurrent.futures
import fnmatch
import re

import jax
import numpy as np
import pytest
from support import assert_exact, f64, integers, normal
from support.programs import cuda_ops, cuda_text, spec
from support.special_values import full, gemm_to_f32

import jaxgemm
from jaxgemm import gemm, options
from jaxgemm._base.options import ignoring_time

SQUARE = spec((128, 128))


def test_the_kernel_is_part_of_the_jit_cache_key(on_kernels, launched, native):
    a, jitted = integers((128, 128), "bfloat16"), jax.jit(gemm)
    for fn in (jitted, gemm):
        for glob in ("sm90_wgmma_*", native.REFERENCE_KERNEL, "sm90_wgmma_*"):
            launched.clear()
            with options(kernel=glob):
                assert_exact(fn(a, a), f64(a) @ f64(a))
            assert launched.names_match(glob)


def test_the_kernel_reaches_a_backward_pass_traced_outside_the_block(on_kernels, launched, native):
    def loss(a, b):
        with options(kernel=native.REFERENCE_KERNEL):
            return gemm(a, b).sum()

    a = integers((128, 128), "bfloat16")
    jax.block_until_ready(jax.jit(jax.value_and_grad(loss, (0, 1)))(a, a))
    assert launched.names == [native.REFERENCE_KERNEL] * 3


def test_a_forced_kernel_that_cannot_run_gives_the_reason_of_each_match(native):
    glob = "sm90_wgmma_bf16_*_kn_align8"
    with options(kernel=glob, device="H100"), pytest.raises(ValueError) as error:
        cuda_text(gemm, spec((128, 67)), spec((67, 128)))
    matches = [x.name for x in native.kernels() if fnmatch.fnmatchcase(x.name, glob)]
    assert matches
    assert all(name in str(error.value) for name in matches)


def test_a_glob_that_matches_nothing_is_an_error_on_the_gpu(native):
    with options(kernel="no_such_*"), pytest.raises(ValueError, match="no_such_"):
        cuda_text(gemm, SQUARE, SQUARE)


@pytest.mark.parametrize("setting", [("kernel", "*"), ("split_k", 2), ("batch_invariant", True)])
def test_a_setting_that_xla_cannot_follow_is_an_error_for_a_type_without_kernels(native, setting):
    wide, message = spec((128, 128), "int32"), re.escape("{}={!r}".format(*setting))
    with options(**dict([setting])), pytest.raises(ValueError, match=f"{message}.*int32 by"):
        cuda_text(gemm, wide, wide)


def test_forbidding_a_split_leaves_other_types_to_xla(native):
    wide = spec((128, 128), "int32")
    with options(split_k=1):
        assert cuda_ops(gemm, wide, wide) == {"dot_general": 1}


def summation_settings(fn):
    """`split_k` and `batch_invariant` of each call to the handler."""
    calls = re.findall(r"batch_invariant = (\w+).*split_k = (\d+)", cuda_text(fn, SQUARE, SQUARE))
    return [(int(split_k), invariant == "true") for invariant, split_k in calls]


def test_summation_settings_nest_and_are_part_of_the_jit_cache_key(for_h100):
    jitted = jax.jit(gemm)
    assert summation_settings(jitted) == [(0, False)]
    with options(split_k=2):
        assert summation_settings(jitted) == [(2, False)]
        with options(batch_invariant=True):
            assert summation_settings(jitted) == [(2, True)]
            with options(split_k=1):
                assert summation_settings(jitted) == [(1, True)]
    assert summation_settings(jitted) == [(0, False)]


def test_summation_settings_reach_a_backward_pass_traced_outside_the_block(for_h100):
    def loss(a, b):
        with options(split_k=2, batch_invariant=True):
            return gemm(a, b).sum()

    assert summation_settings(jax.value_and_grad(loss, (0, 1))) == [(2, True)] * 3


@pytest.mark.parametrize(("asked", "slices"), [(1, 1), (2, 2), (5, 5), (2**31 - 1, 10)])
def test_split_k_gives_at_most_one_slice_a_step(for_h100, asked, slices):
    with options(split_k=asked):
        assert jaxgemm.explain(gemm, spec((256, 640)), spec((640, 256)))[0].split_k == slices


def test_off_the_gpu_nothing_changes(on_xla):
    a = integers((8, 8), "float32")
    with options(kernel="no_such_*", split_k=4, batch_invariant=True, device="A100"):
        assert_exact(gemm(a, a), f64(a) @ f64(a))


def test_other_gpus_keep_xla_unless_a_kernel_is_forced(native):
    with options(device="A100"):
        assert cuda_ops(gemm, SQUARE, SQUARE) == {"dot_general": 1}
        with options(kernel=native.REFERENCE_KERNEL):
            assert cuda_ops(gemm, SQUARE, SQUARE) == {"jaxgemm_gemm": 1}
        with options(kernel="sm90_*"), pytest.raises(ValueError, match="sm90_"):
            cuda_ops(gemm, SQUARE, SQUARE)


def test_a_block_ends_with_an_exception_and_stays_in_its_thread(native):
    def kernel():
        return jaxgemm.explain(gemm, SQUARE, SQUARE, device="H100")[0].kernel

    default = kernel()
    with pytest.raises(KeyError), options(kernel=native.REFERENCE_KERNEL):
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            assert pool.submit(ignoring_time()(kernel)).result() == default != kernel()
        raise KeyError
    assert kernel() == default


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"device": "H1000"}, ValueError, "device='H1000'.*'H200'.*'A100'"),
        ({"device": 0}, TypeError, "device must be a string or None, got 0"),
        ({"kernel": ["a", "b"]}, TypeError, "kernel must be a string"),
        ({"kernel": ""}, ValueError, "matches no kernel"),
        ({"split_k": 0}, ValueError, "split_k must be from 1 to 2147483647, got 0"),
        ({"split_k": 2**63}, ValueError, "split_k must be from 1"),
        ({"split_k": 2.0}, TypeError, "split_k must be a Python integer or None, got 2.0"),
        ({"split_k": True}, TypeError, "split_k must be a Python integer"),
        ({"batch_invariant": "no"}, TypeError, "batch_invariant must be True or False, got 'no'"),
    ],
)
def test_bad_settings(native, settings, error, message):
    with pytest.raises(error, match=message), options(**settings):
        pass


@pytest.mark.usefixtures("path")
@pytest.mark.parametrize("split_k", [None, 1, 2, 7, 64])
def test_partial_sums_are_not_held_in_16_bits(split_k):
    a = np.where(np.arange(16384) < 8192, 64, -64).astype(np.float16)[None]
    a[0, 0] = 65
    with jaxgemm.options(split_k=split_k):
        assert_exact(jaxgemm.gemm(a, full((16384, 64), 1, "float16")), 1)


@pytest.mark.usefixtures("path")
def test_every_run_gives_the_same_bits():
    a, b = normal((4, 16384), "bfloat16"), normal((16384, 256), "bfloat16")
    runs = 200 if a.device.platform == "gpu" else 3  # the CPU's handler is one slow thread
    assert len({np.asarray(gemm_to_f32(a, b)).tobytes() for _ in range(runs)}) == 1
