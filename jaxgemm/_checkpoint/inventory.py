"""A checkpoint's tensors while a format sorts them into weights."""

import dataclasses
from collections.abc import Callable

from jaxgemm._checkpoint.config import Config
from jaxgemm._checkpoint.tensors import Tensor
from jaxgemm._quant.storage import Storage


@dataclasses.dataclass(frozen=True)
class Weight:
    """A quantized weight whose headers have been checked, and whose data is still on disk."""

    key: str
    shape: tuple[int, ...]
    codes: Tensor
    read: Callable[[], Storage]  # with NumPy leaves, standing for the scale's type
    input_divisors: Tensor | None = None  # one for each index of the first stored axis


@dataclasses.dataclass(frozen=True)
class Inventory:
    config: Config
    unclaimed: dict[str, Tensor]

    def claim_all(self, *suffixes: str) -> list[Tensor]:
        return [self.unclaimed.pop(key) for key in list(self.unclaimed) if key.endswith(suffixes)]

    def claim(self, key: str, owner: Tensor) -> Tensor:
        if key not in self.unclaimed:
            raise ValueError(f"{owner} needs {key}, which the checkpoint does not have.")
        return self.unclaimed.pop(key)

    def claim_if_present(self, key: str) -> Tensor | None:
        return self.unclaimed.pop(key, None)
