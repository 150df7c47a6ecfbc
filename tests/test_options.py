"""`options` forces kernels and names the card to plan for."""

import concurrent.futures

import jax
import pytest
from support import assert_exact, f64, integers
from support.programs import cuda_ops, cuda_text, spec

import jaxgemm
from jaxgemm import gemm, options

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
    glob = "sm90_wgmma_bf16_*_kn_*"
    with options(kernel=glob, device="H100"), pytest.raises(ValueError) as error:
        cuda_text(gemm, spec((128, 67)), spec((67, 128)))
    matches = [x.name for x in native.kernels() if x.dtype == "bfloat16" and x.layout == "kn"]
    assert matches
    assert all(name in str(error.value) for name in matches)


def test_a_glob_that_matches_nothing_is_an_error_on_the_gpu(native):
    with options(kernel="no_such_*"), pytest.raises(ValueError, match="no_such_"):
        cuda_text(gemm, SQUARE, SQUARE)


def test_forcing_a_kernel_on_a_type_that_has_none_is_an_error(native):
    wide = spec((128, 128), "float32")
    with options(kernel="*"), pytest.raises(ValueError, match=r"kernel='\*'.*float32 by float32"):
        cuda_text(gemm, wide, wide)


def test_off_the_gpu_nothing_changes(on_xla):
    a = integers((8, 8), "float32")
    with options(kernel="no_such_*", device="A100"):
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
            assert pool.submit(kernel).result() == default != kernel()
        raise KeyError
    assert kernel() == default


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"device": "H1000"}, ValueError, "device='H1000'.*'H100', 'H200', 'A100'"),
        ({"device": 0}, TypeError, "device must be a string or None, got 0"),
        ({"kernel": ["a", "b"]}, TypeError, "kernel must be a string"),
        ({"kernel": ""}, ValueError, "matches no kernel"),
    ],
)
def test_bad_settings(native, settings, error, message):
    with pytest.raises(error, match=message), options(**settings):
        pass
