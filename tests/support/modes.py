"""Hopper's kernels for the types that wgmma reads K-major only, by their arithmetic."""

from support.forcing import stored_as
from support.fused_problem import Fused
from support.fused_values import FusedValues
from support.groups import Group, each
from support.guard_bands import launch_each_guarded

E4M3, E5M2 = "float8_e4m3fn", "float8_e5m2"

TF32 = Group("sm90_wgmma_tf32_*", "float32", "tf32")
INT8 = Group("sm90_wgmma_int8_*", "int8", "full")
FP8 = Group("sm90_wgmma_fp8_*", E4M3, "full")
FAST_FP8 = Group("sm90_wgmma_fp8_*_fastacc_*", E4M3, "fast")
SPLIT_F32 = Group("sm90_wgmma_f32_*_split_*", "float32", "full")
MODES = [TF32, INT8, FP8, FAST_FP8, SPLIT_F32]

each_mode = each("mode", MODES)
# The split kernel always repacks its operands, and is not chosen for a small product.
each_unsplit_mode = each("mode", MODES[:-1])

# The letters of each scale, and their blocks. Those that vary along K are for fp8 alone.
OUTER_SCALES = {
    "tensor": {"a_scale": "", "b_scale": ""},
    "row and column": {"a_scale": "bm", "b_scale": "bn"},
    "row alone": {"a_scale": "mb"},
    "column alone": {"b_scale": "n"},
    "matrix": {"a_scale": "b", "b_scale": ""},
    "free blocks": {"a_scale": "bm", "b_scale": "nb", "blocks": {"m": 24, "n": 100}},
}
BLOCK_SCALES = {
    "1x128, 128x128": {"a_scale": "bmk", "b_scale": "bnk", "blocks": {"k": 128, "n": 128}},
    "128x128, 1x128": {"a_scale": "bkm", "b_scale": "bkn", "blocks": {"k": 128, "m": 128}},
    "1x128 twice": {"a_scale": "bkm", "b_scale": "nk", "blocks": {"k": 128}},
    "uneven": {"a_scale": "mk", "b_scale": "bkn", "blocks": {"k": 384, "m": 24, "n": 100}},
    "1x256, column": {"a_scale": "bmk", "b_scale": "bn", "blocks": {"k": 256}},
    "tensor, 128x64": {"a_scale": "", "b_scale": "bnk", "blocks": {"k": 128, "n": 64}},
    "b alone": {"b_scale": "bkn", "blocks": {"k": 128, "n": 128}},
    "a alone": {"a_scale": "bmk", "blocks": {"k": 128}},
}


def check_each_kind(mode, problem, offsets=None, **request):
    """An `Einsum` or a `Fused` one is exact on one kernel of each kind that takes it."""
    problem = problem if isinstance(problem, Fused) else Fused(problem)
    names = mode.of_each_kind(problem, offsets, **request)
    FusedValues(problem).check([{"kernel": name, **request} for name in names], offsets)


def on_each_kind(mode, a, b, layout="kk", offsets=None, split_k=1, **types):
    """By kernel, the product of `[M, K]` and `[K, N]`, or of a batch of those."""
    *batch, m, k = a.shape
    types = {"dtype": a.dtype.name, "b_dtype": b.dtype.name} | types
    problem = mode.matrices(m, k, b.shape[-1], layout, *batch, **types)
    inputs = dict(zip("ab", stored_as(layout, a, b), strict=True))
    names = mode.of_each_kind(problem, offsets, split_k=split_k)
    requests = [{"kernel": name, "split_k": split_k} for name in names]
    outcomes = launch_each_guarded(problem, inputs, offsets, requests)
    results = {x.kernel: x.results[0].reshape(*batch, m, -1) for x in outcomes}
    assert list(results) == names
    return {(name, layout, str(offsets)): result for name, result in results.items()}
