"""2-D NHWC convolutions in NumPy, in float64, and seeded windows to try them on."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from tools.fuzz.oracles.arrays import Shape, f64, integers


def _dilated(size: int, dilation: int) -> int:
    return max((size - 1) * dilation + 1, 0)


@dataclasses.dataclass(frozen=True)
class Case:
    """A convolution, in the terms of `lax.conv_general_dilated`."""

    input_shape: Shape  # (N, H, W, C)
    taps: Shape = (3, 3)
    features: int = 8  # O
    strides: Shape = (1, 1)
    padding: tuple[Shape, ...] = ((0, 0), (0, 0))
    lhs_dilation: Shape = (1, 1)
    rhs_dilation: Shape = (1, 1)
    layout: str = "HWIO"  # or "HWOI"

    @property
    def filter_shape(self) -> Shape:
        channels = (self.input_shape[3], self.features)
        return (*self.taps, *(channels if self.layout == "HWIO" else channels[::-1]))

    @property
    def result_shape(self) -> Shape:
        return (self.input_shape[0], self._length(0), self._length(1), self.features)

    def _length(self, axis: int) -> int:
        padded = _dilated(self.input_shape[1 + axis], self.lhs_dilation[axis])
        room = padded + sum(self.padding[axis]) - _dilated(self.taps[axis], self.rhs_dilation[axis])
        return max(room // self.strides[axis] + 1, 0)

    def operands(self, dtype: Any = "bfloat16", seed: int = 0) -> list[jax.Array]:
        """`x`, `w` and a cotangent: small whole numbers, which f32 sums exactly."""
        shapes = (self.input_shape, self.filter_shape, self.result_shape)
        return [integers(shape, dtype, seed + index) for index, shape in enumerate(shapes)]

    def call(self, convolve: Callable[..., Any], x: Any, w: Any, **settings: Any) -> Any:
        """`convolve` is a `conv_general_dilated`: jaxgemm's or JAX's."""
        window = (self.strides, self.padding, self.lhs_dilation, self.rhs_dilation)
        return convolve(x, w, *window, ("NHWC", self.layout, "NHWC"), **settings)

    def vjp(self, convolve: Callable[..., Any], x: Any, w: Any, dy: Any, **settings: Any) -> Any:
        """The result of `call`, and the cotangents of `x` and `w`."""
        y, backward = jax.vjp(lambda x, w: self.call(convolve, x, w, **settings), x, w)
        return y, *backward(dy)

    @property
    def dgrad_arguments(self) -> dict[str, Any]:
        """Those of `conv_dgrad` after `dy` and `w`."""
        assert (self.lhs_dilation, self.layout) == ((1, 1), "HWIO")
        window = {"strides": self.strides, "padding": self.padding, "dilation": self.rhs_dilation}
        return {"input_shape": self.input_shape, **window}

    def _meetings(self, axis: int, tap: int) -> tuple[np.ndarray, np.ndarray]:
        """The results at which a tap meets an input element, and those elements."""
        results = np.arange(self._length(axis))
        spread = results * self.strides[axis] + tap * self.rhs_dilation[axis]
        index, rest = np.divmod(spread - self.padding[axis][0], self.lhs_dilation[axis])
        meets = (rest == 0) & (index >= 0) & (index < self.input_shape[1 + axis])
        return results[meets], index[meets]

    def _each_tap(self) -> Iterator[tuple[Shape, Any, Any]]:
        """A tap, and its indices into the result and into the input."""
        for tap in itertools.product(*map(range, self.taps)):
            (p, h), (q, w) = self._meetings(0, tap[0]), self._meetings(1, tap[1])
            yield tap, (slice(None), *np.ix_(p, q)), (slice(None), *np.ix_(h, w))

    def _as_hwio(self, w: np.ndarray) -> np.ndarray:
        return w if self.layout == "HWIO" else w.swapaxes(2, 3)

    def forward(self, x: Any, w: Any) -> np.ndarray:
        x, w, y = f64(x), self._as_hwio(f64(w)), np.zeros(self.result_shape)
        for tap, results, inputs in self._each_tap():
            y[results] += np.tensordot(x[inputs], w[tap], 1)
        return y

    def data_gradient(self, dy: Any, w: Any) -> np.ndarray:
        dy, w, dx = f64(dy), self._as_hwio(f64(w)), np.zeros(self.input_shape)
        for tap, results, inputs in self._each_tap():
            dx[inputs] += np.tensordot(dy[results], w[tap].T, 1)
        return dx

    def filter_gradient(self, x: Any, dy: Any) -> np.ndarray:
        x, dy, dw = f64(x), f64(dy), np.zeros(self.filter_shape)
        for tap, results, inputs in self._each_tap():
            self._as_hwio(dw)[tap] = np.tensordot(x[inputs], dy[results], ((0, 1, 2), (0, 1, 2)))
        return dw

    def value_and_gradients(self, x: Any, w: Any, dy: Any) -> tuple[np.ndarray, ...]:
        return self.forward(x, w), self.data_gradient(dy, w), self.filter_gradient(x, dy)


def random_case(
    seed: int | np.random.Generator,
    *,
    for_dgrad: bool = False,
    channels: Sequence[int] = (1, 3, 8, 16),
    largest: int = 9,
) -> Case:
    """Any window with a result that is not empty. `for_dgrad` keeps to what `conv_dgrad` takes."""
    rng = np.random.default_rng(seed)

    def pair(*choices: int) -> Shape:
        return tuple(rng.choice(choices, 2).tolist())

    while True:
        features, depth = pair(*channels)
        case = Case(
            input_shape=(int(rng.integers(1, 4)), *pair(*range(1, largest + 1)), depth),
            taps=pair(1, 2, 3, 3, 5),
            features=features,
            strides=pair(1, 1, 2, 2, 3, 4),
            padding=(pair(-2, -1, 0, 0, 1, 1, 2, 5), pair(-2, -1, 0, 0, 1, 1, 2, 5)),
            lhs_dilation=(1, 1) if for_dgrad else pair(1, 1, 1, 2, 3),
            rhs_dilation=pair(1, 1, 2, 3),
            layout="HWIO" if for_dgrad or rng.random() < 0.5 else "HWOI",
        )
        if 0 not in case.result_shape:
            return case
