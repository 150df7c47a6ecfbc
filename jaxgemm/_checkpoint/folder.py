"""Where a checkpoint's files are: a local folder, or the cached copy of a Hugging Face one."""

import dataclasses
import json
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from jaxgemm._checkpoint.hub import Snapshot

MODEL_CONFIG = "config.json"
QUANTIZER_CONFIGS = ("quantize_config.json", "quant_config.json")

_REPOSITORY = re.compile(r"(?P<name>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>.+))?")
_LFS_POINTER = b"version https://git-lfs"


@dataclasses.dataclass(frozen=True)
class Folder:
    path: Path
    snapshot: Snapshot | None = None

    def __str__(self) -> str:
        return self.snapshot.repository if self.snapshot else str(self.path)

    @classmethod
    def open(cls, folder_or_repo: Any) -> "Folder":
        """Of a repository, only the configs are there until more files are fetched."""
        wanted = "a folder, or a Hugging Face repository as 'owner/name' or 'owner/name@revision'"
        if not isinstance(folder_or_repo, str | os.PathLike) or folder_or_repo == "":
            raise TypeError(f"folder_or_repo must be {wanted}, not {folder_or_repo!r}.")
        path = Path(folder_or_repo).expanduser()
        if path.is_dir():
            return cls(path)
        if path.exists():
            raise NotADirectoryError(
                f"folder_or_repo is the file {path}. Pass the folder that holds it and its "
                f"{MODEL_CONFIG}."
            )
        match = _REPOSITORY.fullmatch(folder_or_repo) if isinstance(folder_or_repo, str) else None
        if match is None:
            raise FileNotFoundError(f"There is no folder {path}. folder_or_repo must be {wanted}.")
        try:
            configs = (MODEL_CONFIG, *QUANTIZER_CONFIGS)
            snapshot = Snapshot.open(match["name"], match["revision"], configs)
        except (OSError, ValueError) as error:
            raise FileNotFoundError(
                f"There is no folder {path}, and no Hugging Face repository of that name could be "
                f"read: {error}"
            ) from error
        return cls(snapshot.path, snapshot)

    def names(self) -> Collection[str]:
        """Of its files, fetched or not, to the depth of one subfolder at least."""
        if self.snapshot and self.snapshot.listing is not None:
            return self.snapshot.listing
        paths = [*self.path.glob("*"), *self.path.glob("*/*")]
        return {path.relative_to(self.path).as_posix() for path in paths if os.path.isfile(path)}

    def fetch(self, names: Collection[str]) -> None:
        if self.snapshot:
            self.snapshot.fetch(names)

    def lacks(self, message: str) -> FileNotFoundError:
        return FileNotFoundError(message + (self.snapshot.advice if self.snapshot else ""))


def read_json(path: Path) -> dict[str, Any]:
    refuse_lfs_pointer(path)
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path} must hold a JSON object, not a {type(content).__name__}.")
    return content


def refuse_lfs_pointer(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise ValueError(
                f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its "
                "folder, or pass the repository's name instead."
            )
