"""A checkpoint's quantization settings, wherever they are saved and however they are spelled."""

import dataclasses
import json
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from jaxgemm._checkpoint.folder import MODEL_CONFIG, MODELOPT_CONFIG, QUANTIZER_CONFIGS, read_json
from jaxgemm._checkpoint.tensors import WIDE_FLOATS

T = TypeVar("T")

_REQUIRED: Any = object()
_ALIASES = {
    "bits": ("w_bit", "wbits"),
    "checkpoint_format": ("format",),
    "dtype": ("torch_dtype",),
    "expert_dtype": ("store_dtype", "routed_experts_quant_method"),
    "fmt": ("format",),
    "group_size": ("q_group_size",),
    "quant_method": ("method",),
    "quantization_config": ("compression_config",),
    "version": ("format", "checkpoint_format"),
}


@dataclasses.dataclass(frozen=True)
class _Source:
    file: Path
    prefix: str  # the keys that lead to `values`
    values: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Settings:
    """JSON objects that describe the same thing. What several of them state must agree.

    Keys and choices are read in any case, and null counts as absent.
    """

    sources: tuple[_Source, ...]
    defaults: "Settings | None" = None

    def __contains__(self, key: str) -> bool:
        return any(self._find(key))

    def __str__(self) -> str:
        return " and ".join(
            f"{source.prefix[:-1]} in {source.file}" if source.prefix else str(source.file)
            for source in self.sources
        )

    def get(
        self, key: str, wanted: str, accepts: Callable[[Any], bool], default: Any = _REQUIRED
    ) -> Any:
        found = list(self._find(key))
        if not found:
            if default is _REQUIRED:
                raise ValueError(f"{key} is missing from {self}. It must be {wanted}.")
            return default
        for source, name, value in found:
            if not accepts(value):
                raise ValueError(f"{_quote(source, name, value)}, but must be {wanted}.")
            if _plain(value) != _plain(found[0][2]):
                raise ValueError(
                    f"{_quote(*found[0])}, but {_quote(source, name, value)}. Correct one of them."
                )
        return found[0][2]

    def choice(self, key: str, choices: Collection[Any], default: Any = _REQUIRED) -> Any:
        by_spelling = {_plain(choice): choice for choice in choices}
        wanted = ("one of " if len(choices) > 1 else "") + ", ".join(map(json.dumps, choices))
        value = self.get(key, wanted, lambda value: _plain(value) in list(by_spelling), default)
        return by_spelling.get(_plain(value), default)

    def text(self, key: str) -> str:
        """Unchecked, and empty unless it is a string."""
        return next((_plain(value) for *_, value in self._find(key) if isinstance(value, str)), "")

    def flag(self, key: str, default: bool) -> bool:
        return bool(self.get(key, "true or false", lambda value: value in (True, False), default))

    def size(self, key: str, default: int | None = None) -> int:
        """Required, unless there is a default."""
        return int(self.get(key, "a positive integer", _is_size, default or _REQUIRED))

    def group_size(self) -> int | None:
        """None for one group over the whole axis."""
        wanted = "a positive integer, or -1 for one group"
        size = self.get("group_size", wanted, lambda size: size == -1 or _is_size(size))
        return None if size == -1 else int(size)

    def block(self, key: str) -> tuple[int, int]:
        def sizes(value: Any) -> Any:
            match = isinstance(value, str) and re.fullmatch(r"(\d+)x(\d+)", _plain(value))
            return list(map(int, match.groups())) if match else value

        def is_block(value: Any) -> bool:
            return isinstance(value, list) and len(value) == 2 and all(map(_is_size, value))

        value = self.get(key, "two positive integers", lambda value: is_block(sizes(value)))
        rows, columns = map(int, sizes(value))
        return rows, columns

    def refuse(self, key: str, reason: str, only: str | None = None) -> None:
        """Any value that is set, or `only` that one."""
        for source, name, value in self._find(key):
            if value and (only is None or _plain(value) == _plain(only)):
                raise ValueError(f"{_quote(source, name, value)}. {reason}")

    def section(self, key: str) -> "Settings":
        return Settings(tuple(_nested(*found) for found in self._find(key)))

    def sections(self, key: str) -> dict[str, "Settings"]:
        """The objects inside an object, by their names as written."""
        self.get(key, "an object", lambda value: isinstance(value, dict), None)
        return {
            name: Settings((_nested(source, name, value or {}),))
            for source in self.section(key).sources[:1]
            for name, value in source.values.items()
        }

    def over(self, defaults: "Settings") -> "Settings":
        return dataclasses.replace(self, defaults=defaults)

    def by_module(self, parse: Callable[["Settings"], T]) -> Callable[[str], T]:
        """With GPTQModel's `dynamic`: settings that differ from module to module."""
        default = parse(self)
        overrides = [
            (own.pattern(name.removeprefix("+:")), parse(own.over(self)))
            for name, own in self.sections("dynamic").items()
            if not name.startswith("-:")  # a module that was skipped has no codes to ask about
        ]
        return lambda name: next((x for pattern, x in overrides if pattern.match(name)), default)

    def pattern(self, text: str) -> re.Pattern[str]:
        try:
            return re.compile(text)
        except re.error as error:
            raise ValueError(f"{self}: {text!r} is not a regular expression: {error}.") from None

    def _find(self, key: str) -> Iterator[tuple[_Source, str, Any]]:
        names = (key, *_ALIASES.get(key, ()))
        found = [
            (source, name, value)
            for source in self.sources
            for name, value in source.values.items()
            if name.strip().lower() in names and value is not None
        ]
        return iter(found) if found or self.defaults is None else self.defaults._find(key)


@dataclasses.dataclass(frozen=True)
class Config:
    quantization: Settings  # without sources if nothing is said of it
    model: Settings

    @classmethod
    def read(cls, folder: Path) -> "Config":
        def settings(*names: str) -> Settings:
            paths = [folder / name for name in names]
            return Settings(tuple(_Source(p, "", read_json(p)) for p in paths if p.exists()))

        model = settings(MODEL_CONFIG)
        model = model.over(model.section("text_config"))
        # The quantizer's own file comes first: transformers sorts keys, and `dynamic` is ordered.
        sources = settings(*QUANTIZER_CONFIGS).sources
        sources += model.section("quantization_config").sources
        quantization = Settings(tuple(source for source in sources if source.values))
        nested = quantization.section("quantization_config")  # as in early compressed-tensors
        if nested.sources:
            return cls(nested.over(quantization), model)
        # As in vLLM, ModelOpt's own file is a leftover if another method is named.
        method = quantization.text("quant_method")
        if not method or method.startswith("modelopt"):
            quantization = _with_modelopt(quantization, settings(MODELOPT_CONFIG))
        return cls(quantization, model)

    def model_text(self, key: str) -> str:
        """A hint from the model's own config, which has no say in what is valid."""
        return self.model.text(key)

    @property
    def model_dtype(self) -> np.dtype | None:
        name = self.model_text("dtype").removeprefix("torch.")
        return next((dtype for dtype in WIDE_FLOATS if dtype.name == name), None)


def _with_modelopt(quantization: Settings, own_file: Settings) -> Settings:
    """Either may have its settings at the top, or under `quantization`."""

    def flattened(settings: Settings) -> Settings:
        return Settings(settings.sources + settings.section("quantization").sources)

    own = flattened(own_file)  # without a `quant_algo`, it describes the KV cache alone
    return Settings((own.sources if "quant_algo" in own else ()) + flattened(quantization).sources)


def _nested(source: _Source, name: str, value: Any) -> _Source:
    if not isinstance(value, dict):
        raise ValueError(f"{_quote(source, name, value)}, but must be an object.")
    return _Source(source.file, f"{source.prefix}{name}.", value)


def _quote(source: _Source, name: str, value: Any) -> str:
    text = json.dumps(value)
    text = text if len(text) <= 80 else text[:77] + "..."
    return f"{source.file}: {source.prefix}{name} is {text}"


def _plain(value: Any) -> Any:
    return value.strip().lower().replace("_", "-") if isinstance(value, str) else value


def _is_size(value: Any) -> bool:
    return type(value) in (int, float) and value > 0 and value % 1 == 0
