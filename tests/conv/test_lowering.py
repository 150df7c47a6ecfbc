"""What a GPU would be given for a convolution, what `explain` says of it, and the options."""

import dataclasses
import functools

import jax
import pytest
from support.programs import cuda_ops, cuda_text, spec

import jaxgemm
from tools.fuzz.oracles.conv import Case

pytestmark = pytest.mark.usefixtures("for_h100")
CASE = Case((8, 28, 28, 64), features=128, strides=(2, 2), padding=((0, 1), (0, 1)))
COPIES = {"reverse", "transpose", "pad", "convert", "slice"}


def types(case=CASE, dtype="bfloat16"):
    return [spec(x, dtype) for x in (case.input_shape, case.filter_shape, case.result_shape)]


def training(case=CASE, **settings):
    return functools.partial(case.vjp, jaxgemm.conv_general_dilated, **settings)


def kernels(fn, *args, device="H100"):
    return [entry.kernel for entry in jaxgemm.explain(fn, *args, device=device)]


@pytest.mark.parametrize(
    "case", [CASE, dataclasses.replace(CASE, strides=(1, 1), lhs_dilation=(2, 2), layout="HWOI")]
)
def test_only_the_filter_gradient_is_xlas_and_nothing_is_copied(case):
    ops = cuda_ops(training(case), *types(case))
    assert (ops["jaxgemm_conv"], ops["convolution"]) == (2, 1)
    assert not COPIES & set(ops)


def test_conv_dgrad_and_its_gradients_copy_nothing():
    def gradients(x, w, dy):
        dx, backward = jax.vjp(functools.partial(jaxgemm.conv_dgrad, **CASE.dgrad_arguments), dy, w)
        return dx, backward(x)

    ops = cuda_ops(gradients, *types())
    assert (ops["jaxgemm_conv"], ops["convolution"]) == (2, 1)
    assert not COPIES & set(ops)


def test_explain_names_the_kernels_and_the_filter_gradient():
    forward, for_filter, for_input = jaxgemm.explain(training(), *types(), device="H100")
    assert forward.product == "bf16[8,28,28,64] x bf16[3,3,64,128] -> bf16[8,14,14,128]"
    assert "_fprop_" in forward.kernel and "_dgrad_" in for_input.kernel
    assert for_input.kernel.endswith("_align8") and for_input.rejected
    assert for_filter.kernel == "xla" and "filter gradient" in for_filter.reason


@pytest.mark.parametrize(("precision", "backward"), [("BF16_BF16_F32", "sm90"), (None, "xla")])
def test_the_preset_keeps_the_data_gradient_of_an_f32_result_on_a_kernel(precision, backward):
    x, w, dy = *types(dtype="bfloat16")[:2], types(dtype="float32")[2]
    names = kernels(training(preferred_element_type="float32", precision=precision), x, w, dy)
    assert [name.split("_")[0] for name in names] == ["sm90", "xla", backward]


def test_a_forced_kernel_reaches_the_data_gradient_and_spares_the_filter_gradient():
    with jaxgemm.options(kernel="*_align1", batch_invariant=True):
        text, names = cuda_text(training(), *types()), kernels(training(), *types())
    assert text.count('kernel = "*_align1"') == 2
    assert [name.split("_")[-1] for name in names] == ["align1", "xla", "align1"]


def test_a_forced_kernel_that_cannot_run_gives_its_reason():
    with jaxgemm.options(kernel="*_dgrad_*"), pytest.raises(ValueError, match="_dgrad_"):
        cuda_text(training(), *types())


def test_split_k_is_refused():
    with jaxgemm.options(split_k=2), pytest.raises(ValueError, match="do not split K"):
        cuda_text(training(), *types())


@pytest.mark.parametrize(
    ("case", "settings", "device", "reason"),
    [
        (CASE, {}, "A100", "not a Hopper GPU"),
        (CASE, {"batch_group_count": 2}, "H100", "grouped convolution"),
        (Case((2**16, 2**8, 2**8, 8)), {}, "H100", "the result's pixels"),
        (Case((1, 3, 3, 1), features=2**29 + 1), {}, "H100", "the result's channels"),
        (Case((1, 8, 8, 8), strides=(2**15 + 1, 1)), {}, "H100", "a stride or dilation"),
    ],
)
def test_what_has_no_kernel_is_explained_or_refused(case, settings, device, reason):
    convolve = functools.partial(case.call, jaxgemm.conv_general_dilated, **settings)
    operands = types(case)[:2]
    with jaxgemm.options(device=device):
        (entry,) = jaxgemm.explain(convolve, *operands, device=device)
        assert entry.kernel == "xla" and reason in entry.reason
        assert cuda_ops(convolve, *operands)["convolution"] == 1
        for demand in ({"kernel": "*"}, {"batch_invariant": True}):
            with jaxgemm.options(**demand), pytest.raises(ValueError, match=reason):
                cuda_text(convolve, *operands)


def test_off_the_gpu_the_options_refuse_nothing(on_xla):
    convolve = functools.partial(CASE.call, jaxgemm.conv_general_dilated, batch_group_count=2)
    with jaxgemm.options(kernel="none", split_k=2):
        assert "stablehlo.convolution" in jax.jit(convolve).lower(*types()[:2]).as_text()


def test_a_symbolic_batch_is_left_to_xla():
    (batch,) = jax.export.symbolic_shape("n")
    x, w, dy = types()
    x, dy = (spec((batch, *each.shape[1:])) for each in (x, dy))
    exported = jax.export.export(jax.jit(training()), platforms=["cuda"])(x, w, dy)
    assert exported.mlir_module().count("stablehlo.convolution") == 3
