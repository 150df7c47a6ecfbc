"""Each compiled kernel's instructions, as a hash, and the resources that it takes.

The inputs are extensions, object files or cubins; by default, the extension that is installed.
An entry is named by its architecture and the kernel's template arguments, so that it keeps its name
when the kernel moves to another file or namespace.
"""

import hashlib
import importlib
import re
import struct
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import click

# The start of a 64-bit ELF file whose machine is EM_CUDA.
_CUBIN = re.compile(rb"\x7fELF\x02\x01.{12}\xbe\x00", re.DOTALL)
_INSTRUCTION_BYTES = 16
# Attributes in the section .nv.info. Each holds a symbol's index and a value.
_REGISTERS, _FRAME_BYTES = 0x2F, 0x11
_SIZED_FORMAT = 4


class _Section(NamedTuple):
    data: bytes
    size: int  # Shared memory has a size but no data.
    info: int  # Of instructions, the index of their symbol.


_ABSENT = _Section(b"", 0, 0)


def _sections(cubin: memoryview) -> dict[str, _Section]:
    table, entry_bytes, count, names_index = struct.unpack_from("<Q10xHHH", cubin, 0x28)
    headers = [
        struct.unpack_from("<I20xQQ4xI", cubin, table + i * entry_bytes) for i in range(count)
    ]
    _, start, size, _ = headers[names_index]
    names = bytes(cubin[start : start + size])
    return {
        names[name : names.index(0, name)].decode(): _Section(
            bytes(cubin[start : start + size]), size, info & 0xFFFFFF
        )
        for name, start, size, info in headers
    }


def _attributes(info: bytes) -> dict[tuple[int, int], int]:
    """By attribute and symbol."""
    values, position = {}, 0
    while position < len(info):
        form, attribute, size = struct.unpack_from("<BBH", info, position)
        if attribute in (_REGISTERS, _FRAME_BYTES):
            symbol, value = struct.unpack_from("<II", info, position + 4)
            values[attribute, symbol] = value
        position += 4 + (size if form == _SIZED_FORMAT else 0)
    return values


def _kernels(cubin: memoryview) -> Iterator[tuple[int, str, str]]:
    """The architecture, symbol and description of each."""
    architecture = cubin[0x31]
    sections = _sections(cubin)
    attributes = _attributes(sections.get(".nv.info", _ABSENT).data)
    for name, code in sections.items():
        if not name.startswith(".text."):
            continue
        symbol = name.removeprefix(".text.")
        # The second bank holds the kernel's literals and jump tables.
        digest = hashlib.sha256(code.data + sections.get(f".nv.constant2.{symbol}", _ABSENT).data)
        facts = {
            "hash": digest.hexdigest()[:16],
            "instructions": code.size // _INSTRUCTION_BYTES,
            "registers": attributes[_REGISTERS, code.info],
            "static shared bytes": sections.get(f".nv.shared.{symbol}", _ABSENT).size,
            "local bytes": attributes[_FRAME_BYTES, code.info],
        }
        yield architecture, symbol, "\n".join(f"{fact} {value}" for fact, value in facts.items())


def instance_name(signature: str) -> str:
    """`void ns::kernel<(ns::Type)1, 64>(ns::Params)` gives `kernel<1,64>`."""
    bare = re.sub(r"\(anonymous namespace\)::|\w+::|^void ", "", signature)
    return re.sub(r"\([^()]*\)| ", "", bare)


def entries(wanted: Callable[[str], bool], *inputs: str) -> Iterator[tuple[str, str]]:
    kernels = []
    for path in inputs or [str(importlib.import_module("jaxgemm._native").__file__)]:
        if not Path(path).is_file():
            raise click.UsageError(f"{path} is no file. Give an extension, an object or a cubin.")
        image = Path(path).read_bytes()
        starts = [match.start() for match in _CUBIN.finditer(image)]
        if not starts:
            raise click.UsageError(f"{path} holds no cubin, or only compressed ones.")
        kernels += [kernel for start in starts for kernel in _kernels(memoryview(image)[start:])]
    symbols = "\n".join(symbol for _, symbol, _ in kernels)
    signatures = subprocess.check_output(["c++filt"], input=symbols, text=True).splitlines()
    yield from sorted(
        (f"sm_{architecture}/{instance_name(signature)}", text)
        for (architecture, _, text), signature in zip(kernels, signatures, strict=True)
    )
