"""Which safetensors files make up a checkpoint, and which tensors they hold."""

import glob
import re
from pathlib import Path, PureWindowsPath
from typing import Any

from jaxgemm._quant.checkpoint.folder import Folder, read_json
from jaxgemm._quant.checkpoint.tensors import Tensor, read_header

_SUFFIX = ".safetensors"
_INDEX_SUFFIX = ".safetensors.index.json"
_SHARD = re.compile(r"-\d+-of-(?P<count>\d+)\.safetensors$")


def find_tensors(folder: Folder) -> dict[str, Tensor]:
    file = _file_or_index(folder)
    if file.name.endswith(_SUFFIX):
        return {tensor.key: tensor for tensor in read_header(file)}
    return _read_shards(folder, file)


def _file_or_index(folder: Folder) -> Path:
    # As in transformers, a whole model wins over an index, which is then a leftover.
    folder.fetch([f"model{_SUFFIX}"])
    for name in (f"model{_SUFFIX}", f"model{_INDEX_SUFFIX}"):
        if (folder.path / name).is_file():
            return folder.path / name

    files = _ending_in(folder, _INDEX_SUFFIX)
    if not files:
        folder.fetch([f"*{_SUFFIX}"])
        files = _ending_in(folder, _SUFFIX)
    if not files:
        raise FileNotFoundError(
            f"{folder.repository or folder.path} has no model{_SUFFIX}, model{_INDEX_SUFFIX} or "
            f"other {_SUFFIX} file. Pickles (.bin, .pt) are never opened, since they can run "
            "code: convert them to safetensors first."
        )
    for file in files:
        if (shard := _SHARD.search(file.name)) and int(shard["count"]) > 1:
            raise FileNotFoundError(
                f"{file} is a shard, but there is no model{_INDEX_SUFFIX} beside it to list them."
            )
    if len(files) > 1:
        raise ValueError(
            f"{folder.path} holds several checkpoints: {', '.join(file.name for file in files)}. "
            "Put the one to load in a folder of its own, with its config."
        )
    return files[0]


def _ending_in(folder: Folder, suffix: str) -> list[Path]:
    # macOS leaves a "._" file beside each one that it copies to a foreign disk.
    return sorted(folder.path.glob(f"[!.]*{suffix}"))


def _read_shards(folder: Folder, index: Path) -> dict[str, Tensor]:
    shard_of = read_json(index).get("weight_map")
    if not isinstance(shard_of, dict) or not shard_of:
        raise ValueError(f"{index}: weight_map must be an object that maps tensors to files.")
    for key, name in shard_of.items():
        if not _is_shard_name(name):
            raise ValueError(
                f"{index} puts {key} in {name!r}, but a shard must be a {_SUFFIX} file inside "
                "the folder."
            )
    names = sorted(set(shard_of.values()))
    folder.fetch([glob.escape(name) for name in names])
    for key, name in shard_of.items():
        if not (folder.path / name).is_file():
            raise FileNotFoundError(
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
