"""Where a checkpoint's files are: a local folder, or the cached copy of a Hugging Face one."""

import dataclasses
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

MODEL_CONFIG = "config.json"
QUANTIZER_CONFIGS = ("quantize_config.json", "quant_config.json")

_SMALL_FILES = (MODEL_CONFIG, *QUANTIZER_CONFIGS, "*.safetensors.index.json")
_REPOSITORY = re.compile(r"(?P<name>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>.+))?")
_LFS_POINTER = b"version https://git-lfs"


@dataclasses.dataclass(frozen=True)
class Folder:
    path: Path
    repository: str | None = None

    @classmethod
    def open(cls, folder_or_repo: Any) -> "Folder":
        """Of a repository, only the config and index files are there until more are fetched."""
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
            return cls(_download(match["name"], match["revision"], ()), match["name"])
        except (OSError, ValueError) as error:
            raise FileNotFoundError(
                f"There is no folder {path}, and no Hugging Face repository of that name could be "
                f"read: {error}"
            ) from error

    def fetch(self, patterns: Sequence[str]) -> None:
        if self.repository is not None:
            # A snapshot's folder is named after its commit, so all files come from the same one.
            _download(self.repository, self.path.name, patterns)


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


def _download(repository: str, revision: str | None, patterns: Sequence[str]) -> Path:
    import huggingface_hub

    # With the small files, which are cached, the client never logs that nothing matched.
    allowed = [*_SMALL_FILES, *patterns]
    return Path(
        huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=allowed)
    )
