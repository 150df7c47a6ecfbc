"""f32 at full precision on the tensor cores, and the tiles that the exact kernel takes over."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_exact, f64
from support.forcing import assert_each_exact, stored_as
from support.fused_problem import Fused
from support.fused_values import FusedValues
from support.guard_bands import launch_each_guarded
from support.modes import SPLIT_F32

import jaxgemm

pytestmark = pytest.mark.gpu

M, K, N = 272, 200, 264  # three tiles each way
ROUNDINGS = 2**-19  # about twice the worst error of a chain of K FMAs, on positive values
LARGEST = np.finfo(np.float32).max


def powers(rng, shape, most):
    return 2.0 ** rng.integers(-most, most + 1, shape)


def cancelling(most):
    def spoil(rng, a, b):
        along_k = powers(rng, len(b), most)
        return a * along_k, b / along_k[:, None]

    return spoil


def with_zero_lines(rng, a, b):
    a[::5], b[:, ::7] = 0, 0
    return a, b


def with_a_tiny_element(rng, a, b):
    a, b = np.abs(a), np.abs(b)
    a[:, 3], b[5] = 1e-20, 1e-20
    return a, b


# Each makes its operands of normal ones.
ORDINARY = {
    "normal": lambda rng, a, b: (a, b),
    "positive": lambda rng, a, b: (np.abs(a), np.abs(b)),
    "rectified": lambda rng, a, b: (a.clip(0), b),
    "zero rows and columns": with_zero_lines,
    "a tiny element": with_a_tiny_element,
    "scaled rows and columns": lambda rng, a, b: (
        a * powers(rng, (len(a), 1), 40),
        b * powers(rng, b.shape[1], 40),
    ),
}
WIDE = {
    "2^6 either way": lambda rng, *both: [x * powers(rng, x.shape, 6) for x in both],
    "2^30 either way": lambda rng, *both: [x * powers(rng, x.shape, 30) for x in both],
    "cancelling 2^5": cancelling(5),
    "cancelling 2^12": cancelling(12),
    "cancelling 2^40": cancelling(40),
}


def operands(name="normal", m=M, k=K, n=N):
    rng = np.random.default_rng(k)
    both = (ORDINARY | WIDE)[name](rng, rng.standard_normal((m, k)), rng.standard_normal((k, n)))
    return [x.astype(np.float32) for x in both]


def whole_numbers(least=-3):
    rng = np.random.default_rng(0)
    return [rng.integers(least, 4, shape).astype(np.float64) for shape in [(M, K), (K, N)]]


def launch(problem, inputs, saved=(), **request):
    """The kernel's name, its results, and how many tiles the exact kernel took over."""
    request = {"kernel": SPLIT_F32.glob, **request}
    plan = problem.plan(**request)
    ((name, results, workspace),) = launch_each_guarded(problem, inputs, {}, [request], saved)
    assert name == plan.kernel and SPLIT_F32.has(name)
    start, count = plan.exact_tiles
    return name, results, np.count_nonzero(workspace[start : start + 4 * count].view(np.uint32))


def multiply(a, b):
    """The product in two layouts, with and without slices of K, and the count of exact tiles."""
    results, counts = {}, {}
    for layout, split_k in [("kk", 1), ("mn", 1), ("kn", 2)]:
        problem = SPLIT_F32.matrices(*a.shape, b.shape[1], layout)
        stored = stored_as(layout, a.astype(np.float32), b.astype(np.float32))
        _, (result,), count = launch(problem, dict(zip("ab", stored, strict=True)), split_k=split_k)
        results[layout], counts[layout] = result[0], count
    assert len(set(counts.values())) == 1, counts
    return results, count


def errors(result, a, b):
    """The root mean square and the worst, as parts of the sum of the terms' magnitudes."""
    a, b = f64(a), f64(b)
    each = np.abs(f64(result) - a @ b) / np.maximum(np.abs(a) @ np.abs(b), 1e-300)
    return np.sqrt(np.mean(each**2)), each.max()


def assert_accurate(results, a, b):
    worst = {layout: errors(result, a, b)[1] for layout, result in results.items()}
    assert all(error < ROUNDINGS for error in worst.values()), worst


@pytest.mark.parametrize("k", [256, 4096])
def test_it_is_at_least_as_accurate_as_xla(launched, k):
    # Repeated to fill the GPU. A small result would have both split K, each in its own way.
    repeat = jax.jit(lambda a, b: (jnp.tile(a, (16, 1)), jnp.tile(b, (1, 16))))
    worse = []
    for name in ["normal", "positive", "scaled rows and columns", *WIDE]:
        a, b = operands(name, 128, k, 128)
        repeated = repeat(a, b)
        results = [fn(*repeated, precision="highest") for fn in (jaxgemm.gemm, jnp.matmul)]
        ours, theirs = (errors(np.asarray(result)[-128:, -128:], a, b) for result in results)
        # Where the exact kernel takes over, the two may sum alike, and differ by chance.
        if not (ours[0] <= 1.05 * theirs[0] and ours[1] <= 2 * theirs[1]):
            worse.append(f"{name}: {ours} against {theirs}")
    assert SPLIT_F32.ran(launched)
    assert worse == []


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_input_leaves_no_tile_to_the_exact_kernel(name):
    a, b = operands(name)
    results, exact_tiles = multiply(a, b)
    assert exact_tiles == 0
    assert_accurate(results, a, b)


def test_the_exact_kernel_takes_over_a_range_that_the_split_cannot_hold():
    a, b = operands("cancelling 2^40")
    results, exact_tiles = multiply(a, b)
    assert exact_tiles == 9
    assert_accurate(results, a, b)


@pytest.mark.parametrize(
    ("a_power", "b_power"),
    [(-149, 100), (90, -149), (-140, 0), (-75, -74), (125, -120), (-126, 126), (58, 58)],
    ids=str,
)
def test_subnormals_and_values_near_overflow_are_exact(a_power, b_power):
    a, b = whole_numbers()
    results, exact_tiles = multiply(a * 2.0**a_power, b * 2.0**b_power)
    assert exact_tiles == 0
    assert_each_exact(results, a @ b * 2.0 ** (a_power + b_power))


def test_a_sum_past_the_range_of_f32_is_inf_or_zero():
    a, b = whole_numbers(least=1)
    assert_each_exact(multiply(a * 2.0**100, b * -(2.0**100))[0], np.full((M, N), -np.inf))
    assert_each_exact(multiply(a * 2.0**-140, b * 2.0**-140)[0], np.zeros((M, N)))


def test_rows_of_the_largest_f32_do_not_round_to_inf():
    a, b = operands("positive")
    a[::2], b = LARGEST, b * np.float32(2**-10)
    results, exact_tiles = multiply(a, b)
    assert exact_tiles == 0
    assert_accurate(results, a, b)


def test_inf_and_nan_give_what_ieee_arithmetic_does():
    a, b = whole_numbers(least=1)
    a[1, 7], a[2, 7], a[3, 7:9], a[4, 9] = np.inf, -np.inf, [np.inf, -np.inf], np.nan
    # Against a zero, a negative value, one that its column's scale flushes, and another inf.
    b[7, 1:6] = 0, -1, 1e-30, np.inf, -np.inf
    b[100, 200] = np.inf
    with np.errstate(invalid="ignore"):
        expected = np.einsum("mk,kn->mn", a, b)
    for result in multiply(a, b)[0].values():
        np.testing.assert_allclose(result, expected, rtol=ROUNDINGS)


def test_one_hot_rows_and_columns_are_exact():
    (a, b), rng = operands(), np.random.default_rng(0)
    picks = np.eye(K)[rng.integers(K, size=M)] * powers(rng, (M, 1), 20)
    for pair in [(picks, b), (a, picks[:N].T)]:
        results, exact_tiles = multiply(*pair)
        assert exact_tiles == 9
        assert_each_exact(results, f64(pair[0]) @ f64(pair[1]))


@pytest.mark.parametrize(("nonzeros", "expected"), [(1, 3), (31, 3), (32, 0)])
def test_only_the_tiles_of_a_sparse_row_or_column_are_taken_over(nonzeros, expected):
    for role in "ab":
        a, b = operands()
        line = a[130] if role == "a" else b[:, -1]
        line[nonzeros:] = 0
        results, exact_tiles = multiply(a, b)
        assert exact_tiles == expected
        assert_accurate(results, a, b)


@pytest.mark.parametrize("layout", ["kkn", "knm"])
def test_a_tile_that_is_taken_over_gets_the_epilogue_once(layout):
    product = SPLIT_F32.matrices(M, K, N, layout, batch=2, c_dtype="float32")
    problem = Fused(product, "relu", "n", saves=True)
    buffers = FusedValues(problem).buffers
    buffers["a"][1, 130, 5:] = 0
    buffers["a"][1, 130, 0] = 1
    z = np.einsum(product.spec, f64(buffers["a"]), f64(buffers["b"]), optimize=True)
    z += buffers["c"] + buffers["bias"]
    for split_k in (1, 3):
        _, (result, saved), exact_tiles = launch(problem, buffers, problem.saved, split_k=split_k)
        assert exact_tiles == 3
        assert_exact(result, z.clip(0))
        assert_exact(saved, z)


def test_each_run_of_a_chain_decides_again_on_the_device(launched):
    """A graph replays with the same workspace, and each product reads what two kernels wrote."""
    size, rng = 256, np.random.default_rng(0)
    hadamard = (-1.0) ** np.bitwise_count(np.bitwise_and.outer(*[np.arange(size)] * 2)) / 16
    permutation = np.eye(size)[rng.permutation(size)]

    @jax.jit
    def chain(x, w):
        for _ in range(6):
            x = SPLIT_F32.gemm(x, w)
        return x

    whole, full = rng.integers(-3, 4, (size, size)), SPLIT_F32.inexact((size, size))
    cases = [(whole, hadamard), (full, permutation)] * 4
    results = [np.asarray(chain(x.astype(np.float32), w.astype(np.float32))) for x, w in cases]
    assert SPLIT_F32.ran(launched)
    for result, (x, w) in zip(results, cases, strict=True):
        assert_exact(result, x @ np.linalg.matrix_power(w, 6))
