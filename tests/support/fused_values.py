"""The arrays of a `Fused` problem, its results by NumPy and SciPy alone, and its launches."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from scipy import special

from jaxgemm._product.encoding import TWINS
from support import mixed_values
from support.forcing import assert_same_bits, bits
from support.guard_bands import launch_each_guarded
from support.kernel_table import is_portable, is_postscaled
from support.mixed_values import f32, typed

IN_FLOAT64 = {
    "": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * special.expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3)),
    "gelu_exact": lambda x: x * special.ndtr(x),
    "silu": lambda x: x * special.expit(x),
    "tanh": np.tanh,
    "sigmoid": special.expit,
}
F32_ERROR, TAIL_ERROR = 2e-6, 1e-8  # of an activation: relative, and absolute
SHORT_SCALES = np.array([3, 5, 7, 9, 11, 13, -5]) / 8
EXACT_FACTORS = [0.25, 0.5, 1, 2, -0.5, -1, -2]


def assert_activated(results, activation, sums, rounds_gate=False, what=""):
    """`results` are the result, then any that are saved. `sums` are exact: (z,) or (gate, up)."""
    result, *saved = map(np.asarray, results)
    dtype, up = result.dtype, sums[1] if len(sums) == 2 else 1
    truth = IN_FLOAT64[activation](sums[0])
    if dtype == np.int32:
        np.testing.assert_array_equal(result, truth.astype(np.int64).astype(dtype), what)
        return
    if activation in ("", "relu"):
        truth = f32(typed(truth, dtype) if rounds_gate else truth) * f32(up)
        truth, allowed = typed(truth, dtype).astype(np.float64), 0
    else:
        info, roundings, truth = jnp.finfo(dtype), 1 + rounds_gate, truth * up
        allowed = (roundings * float(info.eps) / 2 * 1.01 + F32_ERROR) * np.abs(truth)
        allowed += (TAIL_ERROR + float(info.smallest_subnormal)) * (1 + np.abs(up))
    checks = [("the result", result, truth, allowed)]
    checks += [(f"saved {i}", x, f32(typed(sums[i], dtype)), 0) for i, x in enumerate(saved)]
    for name, got, expected, tolerance in checks:
        assert got.shape == expected.shape and got.dtype == dtype
        wrong = np.argwhere(~(np.abs(f32(got) - expected) <= tolerance))
        assert not len(wrong), (
            f"{name} has {len(wrong)} wrong of {got.size}, first at {wrong[:4].tolist()}: "
            f"{got[*wrong[0]]}, not {expected[*wrong[0]]}, for {what}"
        )


def _shrinkage(sums):
    """The power of two that brings these to where the activations bend."""
    return 2.0 ** np.round(np.log2(3 / max(sums.std(), 1)))


class FusedValues:
    """Seeded values whose sums f32 holds exactly, or with `exact=False` show their order."""

    def __init__(self, problem, exact=True):
        self.problem, self._rng, self._sums = problem, np.random.default_rng(0), {}
        self.buffers, self._addend, self._factor = {}, 0, 1
        self._multiply = self._draw_mixed(exact) if problem.is_mixed else self._draw_dense(exact)
        for role in ("c", "bias"):
            if role in problem.roles:
                shape = problem.shape(role)
                unit = 1 if problem.dtype_of(role) == "int32" else 1 / 8
                values = self._rng.integers(-32, 33, shape) * unit if exact else self._normal(shape)
                self.buffers[role] = typed(values, problem.dtype_of(role))
                self._addend = self._addend + self.buffers[role].astype(np.float64)
        if "d_scale" in problem.roles:
            self._factor = self._rng.choice(EXACT_FACTORS, problem.shape("d_scale"))
            self.buffers["d_scale"] = typed(self._factor, problem.dtype_of("d_scale"))

    def _normal(self, shape):
        return self._rng.standard_normal(shape, np.float32)

    def _draw_operand(self, role, exact):
        problem = self.problem
        dtype, shape = jnp.dtype(problem.dtype_of(role)), problem.shape(role)
        if dtype.kind not in "iu":
            return f32(self._rng.integers(-3, 4, shape)) if exact else self._normal(shape)
        info = np.iinfo(dtype)
        is_small = exact and problem.out_dtype != "int32"
        least, most = (max(info.min, -3), 3) if is_small else (info.min, info.max)
        return self._rng.integers(least, most + 1, shape).astype(np.float64)

    def _draw_dense(self, exact):
        product, roles = self.problem.product, ("a", "b", "up")[: 2 + self.problem.gated]
        drawn = {role: self._draw_operand(role, exact) for role in roles}
        values = dict(drawn)
        for role in product.scales:
            shape = product.shape(role)
            drawn[role] = self._rng.choice(SHORT_SCALES, shape) if exact else self._normal(shape)
            values[role[0]] = values[role[0]] * product.spread(role, drawn[role])
        sums = [np.einsum(product.spec, values["a"], values[x], optimize=True) for x in roles[1:]]
        shrunk = next(iter(product.scales), "a")
        is_integer = jnp.dtype(product.dtype_of(shrunk)).kind in "iu"
        factor = 1 if is_integer or (product.scales and not exact) else _shrinkage(sums[0])
        drawn[shrunk] = drawn[shrunk] * factor
        self.buffers |= {role: typed(x, self.problem.dtype_of(role)) for role, x in drawn.items()}
        return lambda scales_sums: [total.astype(np.float64) * factor for total in sums]

    def _draw_mixed(self, exact):
        product = self.problem.product
        gate = (mixed_values.draw if exact else mixed_values.draw_inexact)(product)
        x = f32(gate.x) * _shrinkage(f32(gate.x[:, :8]) @ gate.weights(columns=slice(128)))
        self.branches = [dataclasses.replace(gate, x=typed(x, product.wide))]
        self.buffers |= self.branches[0].buffers()
        if self.problem.gated:
            arrays = {name: getattr(gate, name) for name in ("codes", "scale", "zero")}
            moved = {
                name: np.roll(array, array.size // 3 + 1)
                for name, array in arrays.items()
                if array is not None
            }
            self.branches.append(dataclasses.replace(self.branches[0], **moved))
            up = self.branches[1].buffers()
            self.buffers |= {twin: up[role] for twin, role in TWINS.items() if role in up}

        def multiply(scales_sums):
            sums = [each.sums(scales_sums) for each in self.branches]
            return sums if product.side == "b" else [total.mT for total in sums]

        return multiply

    def sums(self, kernel):
        """The activation's argument, and `up`, as that kernel must find them."""
        scales_sums = is_postscaled(kernel)
        if scales_sums not in self._sums:
            first, *up = self._multiply(scales_sums)
            self._sums[scales_sums] = [first * self._factor + self._addend, *up]
        return self._sums[scales_sums]

    def assert_right(self, results, kernel, how=""):
        problem = self.problem
        rounds_gate = problem.gated and (problem.is_mixed or is_portable(kernel))
        what = f"{kernel} {how} in {problem}"
        assert_activated(results, problem.activation, self.sums(kernel), rounds_gate, what)

    def _launch_each(self, requests, offsets):
        problem = self.problem
        for x in launch_each_guarded(problem, self.buffers, offsets, requests, problem.saved):
            yield x.kernel, np.stack(x.results)

    def launch(self, offsets=None, **request):
        """The kernel's name, and its results stacked. Each buffer lies between guard bands."""
        (outcome,) = self._launch_each([request], offsets)
        return outcome

    def force(self, requests, offsets=None):
        """Yields the request and the results for each of these kernel names or requests."""
        requests = [{"kernel": x} if isinstance(x, str) else x for x in requests]
        assert requests
        outcomes = self._launch_each(requests, offsets)
        for request, (name, results) in zip(requests, outcomes, strict=True):
            assert name == request["kernel"].partition("@")[0]
            yield request, results

    def assert_agree(self, requests, offsets=None):
        results = {str(request): x for request, x in self.force(requests, offsets)}
        first = next(iter(results.values()))
        assert np.isfinite(f32(first)).all()
        assert_same_bits(results, first)

    def check(self, requests, offsets=None):
        """Launches each of these kernel names or requests, and checks that it ran and is right."""
        right = {}
        for request, results in self.force(requests, offsets):
            name = request["kernel"]
            rounding = is_postscaled(name), is_portable(name)
            if right.get(rounding) != bits(results):
                self.assert_right(results, name, f"{request} at {offsets}")
                right[rounding] = bits(results)


def check_kernels(problem, offsets=None, every=False):
    FusedValues(problem).check(problem.kernels(offsets, every), offsets)


def base_offsets(problem):
    """Each buffer alone one element past alignment, then all at once, each by its own distance."""
    least = {role: jnp.dtype(problem.dtype_of(role)).itemsize for role in problem.roles}
    apart = {role: size * (1 + index % 3) for index, (role, size) in enumerate(least.items())}
    return [*({role: size} for role, size in least.items()), apart]


def check_addresses_change_no_bit(problem):
    values = FusedValues(problem, exact=False)
    # Lowering sizes the workspace for aligned addresses, so a handler may have that or none.
    for on_hand in {0, problem.plan().workspace_bytes}:
        first, aligned = values.launch(workspace_bytes=on_hand)
        assert np.isfinite(f32(aligned)).all()
        for offsets in base_offsets(problem):
            name, results = values.launch(offsets, workspace_bytes=on_hand)
            assert name in problem.kernels(offsets, every=True, workspace_bytes=on_hand)
            assert bits(results) == bits(aligned), f"{name} against {first} at {offsets}"


def check_kernels_agree(problem):
    """With K in one slice, all give the same bits, apart from those that postscale."""
    values, names = FusedValues(problem, exact=False), problem.kernels(every=True, split_k=1)
    for postscaled in set(map(is_postscaled, names)):
        alike = [name for name in names if is_postscaled(name) == postscaled]
        values.assert_agree([{"kernel": name, "split_k": 1} for name in alike])
