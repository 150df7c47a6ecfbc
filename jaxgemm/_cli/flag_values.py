"""Parses the flags' values: lists, ranges, types, layouts and blocks."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import click
import numpy as np

from jaxgemm._profiler.problems import arrays, grouped
from jaxgemm._profiler.problems.base import ACTIVATIONS
from jaxgemm._profiler.problems.conv import SAME
from jaxgemm._profiler.problems.spaces import BlockChoice, TensorChoice

MAX_DIMENSION = 2**31 - 1
MAX_PROBLEMS = 100_000
_BLOCK_SIZE = f"([0-9]{{1,20}}|{arrays.WHOLE_AXIS})"


class ListOf(click.ParamType):
    """Comma-separated items. `parse(*first, item)` gives an item's values, or raises ValueError."""

    def __init__(self, name: str, parse: Callable[..., Sequence[Any]], *first: Any) -> None:
        self.name, self._parse = name, functools.partial(parse, *first)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not isinstance(value, str):
            return value
        values: list[Any] = []
        for item in value.split(","):
            try:
                parsed = self._parse(item.strip())
            except ValueError as error:
                self.fail(f"{item!r} {error}", param, ctx)
            if len(values) + len(parsed) > MAX_PROBLEMS:
                self.fail(
                    f"{item!r} makes over {MAX_PROBLEMS:,} values; use a larger step", param, ctx
                )
            values += parsed
        return tuple(dict.fromkeys(values))


def parse_counts(item: str, most: int = MAX_DIMENSION, least: int = 1) -> range:
    try:
        numbers = [int(part) for part in item.split(":")]
    except ValueError:
        numbers = []
    if not 1 <= len(numbers) <= 3:
        raise ValueError("is neither a whole number nor a range; try 512, 512,1024 or 512:4096:512")
    if not all(least <= number <= most for number in numbers):
        raise ValueError(f"is out of range; numbers go from {least} to {most}")
    if numbers[2:] == [0]:
        raise ValueError("has a step of 0; a range is start:end:step")
    start, end = numbers[0], numbers[:2][-1]
    if end < start:
        raise ValueError("ends before it starts; a range is start:end:step")
    return range(start, end + 1, numbers[2] if len(numbers) == 3 else 1)


def parse_padding(item: str) -> Sequence[int | str]:
    if item.lower() == SAME:
        return [SAME]
    if not re.fullmatch("[-0-9:]+", item):
        raise ValueError(f"names no padding; try {SAME}, 1 or 0:3")
    return parse_counts(item, least=0)


def parse_scalar(item: str) -> list[float]:
    try:
        value = float(item)
    except ValueError:
        raise ValueError("is not a number; try 1 or 0,1,2.5") from None
    if not abs(value) <= float(np.finfo(np.float32).max):
        raise ValueError("is not a finite f32 number; try 1 or 0,1,2.5")
    return [value]


def parse_tensor(allowed: Sequence[str], interleaved: str, item: str) -> list[TensorChoice]:
    type_name, _, layout_name = item.lower().partition(":")
    layouts = arrays.LAYOUTS | ({interleaved: interleaved} if interleaved else {})
    element, layout = arrays.find_type(type_name), layouts.get(layout_name)
    if type_name != "*" and (element is None or element.name not in allowed):
        raise ValueError(f"names no type for this tensor; use {', '.join(allowed)} or *")
    if layout is None and layout_name not in ("", "*"):
        also = f", or s8:{interleaved} if interleaved" if interleaved else ""
        raise ValueError(
            f"names no layout for this tensor; use {type_name}:row or {type_name}:column{also}"
        )
    return [TensorChoice(element, layout)]


def parse_blocks(item: str) -> list[BlockChoice]:
    if item == "*":
        return [BlockChoice()]
    first, slash, second = item.lower().partition("/")
    of_a, of_b = _parse_block(first), _parse_block(second if slash else first)
    if of_a is None and of_b is None:
        return [BlockChoice(is_raw=True)]
    return [BlockChoice(pair=(of_a, of_b)) if slash else BlockChoice(of_a)]


def _parse_block(name: str) -> arrays.ScaleBlock | None:
    if name in (arrays.RAW, *arrays.NAMED_BLOCKS):
        return arrays.NAMED_BLOCKS.get(name)
    match = re.fullmatch(f"{_BLOCK_SIZE}(?:x{_BLOCK_SIZE})?", name)
    if match is None:
        raise ValueError(
            "names no block; try 128, 128x128, channel, tensor or none, or A's and B's as in "
            "128/128x128"
        )
    along_k, across = (None if x == arrays.WHOLE_AXIS else int(x) for x in match.groups("1"))
    if not all(size is None or 1 <= size <= MAX_DIMENSION for size in (along_k, across)):
        raise ValueError(f"is out of range; sizes go from 1 to {MAX_DIMENSION}")
    return along_k, across


def parse_type(allowed: Sequence[str], of: str, item: str) -> list[arrays.ElementType | None]:
    element = arrays.find_type(item)
    if item != "*" and (element is None or element.name not in allowed):
        raise ValueError(f"names no type for {of}; use {', '.join(allowed)} or *")
    return [element]


def parse_activation(item: str) -> list[str | None]:
    name = item.lower()
    if name != "none" and name not in ACTIVATIONS:
        raise ValueError(f"names no activation; use {', '.join(ACTIVATIONS)} or none")
    return [None if name == "none" else name]


def parse_name(allowed: Sequence[str], of: str, item: str) -> list[str]:
    if item.lower() not in allowed:
        raise ValueError(f"names no {of}; use {', '.join(allowed)}")
    return [item.lower()]


class GroupSizes(ListOf):
    """Names of distributions, or numbers, which together are one value."""

    def __init__(self) -> None:
        of = "distribution, and this is no list of sizes like 5,0,3"
        super().__init__("sizes", parse_name, grouped.DISTRIBUTIONS, of)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not (isinstance(value, str) and re.fullmatch("[0-9]{1,20}(, *[0-9]{1,20})*", value)):
            return super().convert(value, param, ctx)
        sizes = tuple(map(int, value.split(",")))
        if len(sizes) > grouped.MOST_GROUPS or not 1 <= sum(sizes) <= MAX_DIMENSION:
            self.fail(
                f"{len(sizes)} sizes add up to {sum(sizes)}; give at most "
                f"{grouped.MOST_GROUPS}, with a sum from 1 to {MAX_DIMENSION}",
                param,
                ctx,
            )
        return (sizes,)


def parse_boolean(item: str) -> list[bool]:
    try:
        return [click.BOOL.convert(item or "?", None, None)]
    except click.BadParameter:
        raise ValueError("is neither true nor false; try true or false,true") from None
