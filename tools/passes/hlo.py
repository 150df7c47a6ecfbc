"""Reads the kernels that a compiled program launches from its text."""

import collections
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

_COMPUTATION = re.compile(r"(ENTRY )?%?([\w.\-]+) .*\{$")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%?([\w.\-]+) = (\(.*?\)|\S+) ([\w\-]+)\((.*?)\)(.*)")
_ARRAY = re.compile(r"\b(pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_LAUNCHES = {"fusion", "custom-call", "copy", "transpose", "concatenate", "dot"}
_PRODUCTS = {"dot", "custom-call"}
_READ_IN_PART = {"dynamic-slice", "slice", "gather"}


class Kernel(NamedTuple):
    text: str  # its name and types
    is_product: bool  # or another call of a library
    moved_bytes: float  # roughly, where it reads or writes only a part of an array


class _Instruction(NamedTuple):
    name: str
    type: str
    op: str
    operands: str
    rest: str

    def attribute(self, name: str) -> str:
        found = re.search(rf'\b{name}(?:=|":)["%]?([\w.\-$]+)', self.rest)
        return found[1] if found else ""


def kernels_of(text: str) -> collections.Counter[Kernel]:
    """With how often each runs. A loop of unknown length counts once, and no branch does."""
    bodies: dict[str, list[_Instruction]] = collections.defaultdict(list)
    name = ""
    for line in text.splitlines():
        if found := _COMPUTATION.match(line):
            name = "" if found[1] else found[2]
        elif found := _INSTRUCTION.match(line):
            bodies[name].append(_Instruction(*found.groups()))

    def launches(body: list[_Instruction], turns: int) -> Iterator[tuple[Kernel, int]]:
        types = {x.name: x.type for x in body}
        for x in body:
            if x.op == "while":
                yield from launches(bodies[x.attribute("body")], turns * int(x.attribute("n") or 1))
            elif x.op == "call":
                yield from launches(bodies[x.attribute("to_apply")], turns)
            elif x.op in _LAUNCHES:
                ops = {y.op for y in bodies[x.attribute("calls")]} if x.op == "fusion" else {x.op}
                inputs = [types[y] for y in re.findall(r"%([\w.\-]+)", x.operands)]
                yield _kernel(x, ops, inputs), turns

    counts: collections.Counter[Kernel] = collections.Counter()
    for kernel, turns in launches(bodies[""], 1):
        counts[kernel] += turns
    return counts


def _kernel(instruction: _Instruction, ops: set[str], inputs: list[str]) -> Kernel:
    written, read = _bytes(instruction.type), list(map(_bytes, inputs))
    if "dynamic-update-slice" in ops:
        read = [size for size in read if 2 * size < written]
        written = sum(read)
    elif ops & _READ_IN_PART and "reduce" not in ops:
        read = [min(size, 2 * written) for size in read]
    name = instruction.attribute("custom_call_target") or re.sub(r"\.\d+$", "", instruction.name)
    text = re.sub(r"\{.*?\}|/\*.*?\*/", "", f"{name} {instruction.type} <- {' '.join(inputs)}")
    return Kernel(text, bool(ops & _PRODUCTS), written + sum(read))


def _bytes(types: str) -> float:
    return sum(
        int(bits or 8) / 8 * math.prod(int(size) for size in sizes.split(",") if size)
        for _, bits, sizes in _ARRAY.findall(types)
    )
