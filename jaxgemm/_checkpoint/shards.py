"""Which safetensors files make up a checkpoint, and which tensors they hold."""

import re
from collections.abc import Callable, Collection
from pathlib import Path, PureWindowsPath
from typing import Any

from jaxgemm._checkpoint.folder import Folder, read_json
from jaxgemm._checkpoint.tensors import Tensor, read_header

_SUFFIX = ".safetensors"
_INDEX_SUFFIX = ".safetensors.index.json"
_SHARD = re.compile(r"-\d+-of-(?P<count>\d+)\.safetensors$")

IndexCheck = Callable[[Path, Collection[str]], None]


def find_tensors(folder: Folder, check_index: IndexCheck) -> dict[str, Tensor]:
    """`check_index` sees an index and its keys before any shard is downloaded."""
    name = _file_or_index(folder)
    folder.fetch([name])
    file = folder.path / name
    if name.endswith(_INDEX_SUFFIX):
        return _read_shards(folder, file, check_index)
    tensors = {tensor.key: tensor for tensor in read_header(file)}
    if not tensors:
        raise ValueError(f"{file} holds no tensors. Save or download the model again.")
    return tensors


def _file_or_index(folder: Folder) -> str:
    names = folder.names()
    # As in transformers, a whole model wins over an index, which is then a leftover.
    usual = (f"model{_SUFFIX}", f"model{_INDEX_SUFFIX}")
    for name in usual:
        if name in names:
            return name
    folder.fetch(usual)  # offline, another checkpoint must not stand in for an uncached one

    files = _ending_in(names, _INDEX_SUFFIX) or _ending_in(names, _SUFFIX)
    if not files:
        subfolders = {name.rpartition("/")[0] for name in names if name.endswith(_SUFFIX)} - {""}
        remedy = (
            f"Subfolders have some ({', '.join(sorted(subfolders))}): pass a local copy of one."
            if subfolders
            else "Pickles (.bin, .pt) are never opened, since they can run code: convert them to "
            "safetensors first."
        )
        raise folder.lacks(f"{folder} has no {', '.join(usual)} or other {_SUFFIX} file. {remedy}")
    for name in files:
        if (shard := _SHARD.search(name)) and int(shard["count"]) > 1:
            raise folder.lacks(
                f"{folder}/{name} is a shard, but there is no {usual[1]} beside it to list them."
            )
    if len(files) > 1:
        raise ValueError(
            f"{folder} holds several checkpoints: {', '.join(files)}. Put the one to load in a "
            "folder of its own, with its config."
        )
    return files[0]


def _ending_in(names: Collection[str], suffix: str) -> list[str]:
    # macOS leaves a "._" file beside each one that it copies to a foreign disk.
    return sorted(n for n in names if n.endswith(suffix) and "/" not in n and n[0] != ".")


def _read_shards(folder: Folder, index: Path, check_index: IndexCheck) -> dict[str, Tensor]:
    shard_of = read_json(index).get("weight_map")
    if not isinstance(shard_of, dict) or not shard_of:
        raise ValueError(f"{index}: weight_map must be an object that maps tensors to files.")
    for key, name in shard_of.items():
        if not _is_shard_name(name):
            raise ValueError(
                f"{index} puts {key} in {name!r}, but a shard must be a {_SUFFIX} file inside "
                "the folder."
            )
    check_index(index, shard_of)
    names = sorted(set(shard_of.values()))
    folder.fetch(names)
    for key, name in shard_of.items():
        if not (folder.path / name).is_file():
            raise folder.lacks(
                f"The shard {folder.path / name} is missing. {index.name} puts {key} in it."
            )

    tensors: dict[str, Tensor] = {}
    for name in names:
        for tensor in read_header(folder.path / name):
            if shard_of.get(tensor.key, name) != name:
                continue
            if tensor.key in tensors:
                raise ValueError(
                    f"{tensor} is also in {tensors[tensor.key].file.name}, and {index.name} does "
                    "not say which to take."
                )
            tensors[tensor.key] = tensor
    for key, name in shard_of.items():
        if key not in tensors:
            raise ValueError(f"{folder.path / name} has no {key}, but {index.name} puts it there.")
    return tensors


def _is_shard_name(name: Any) -> bool:
    # By name alone, as the files of Hugging Face's cache are links out of their folder.
    if not isinstance(name, str) or not name.endswith(_SUFFIX) or "\0" in name:
        return False
    path = PureWindowsPath(name)  # knows drives, and both separators
    return not path.anchor and ".." not in path.parts
