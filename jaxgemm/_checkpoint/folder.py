"""Where a checkpoint's files are: a local folder, or the cached copy of a Hugging Face one."""

import dataclasses
import glob
import json
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

MODEL_CONFIG = "config.json"
QUANTIZER_CONFIGS = ("quantize_config.json", "quant_config.json")
MODELOPT_CONFIG = "hf_quant_config.json"

_REPOSITORY = re.compile(r"(?P<name>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>.+))?")
_LFS_POINTER = b"version https://git-lfs"


@dataclasses.dataclass(frozen=True)
class Folder:
    path: Path

    def __str__(self) -> str:
        return str(self.path)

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
            configs = (MODEL_CONFIG, *QUANTIZER_CONFIGS, MODELOPT_CONFIG)
            return Snapshot.of(match["name"], match["revision"], configs)
        except (OSError, ValueError) as error:
            raise FileNotFoundError(
                f"There is no folder {path}, and no Hugging Face repository of that name could be "
                f"read: {error}"
            ) from error

    def names(self) -> Collection[str]:
        """Of its files, fetched or not, to the depth of one subfolder at least."""
        paths = [*self.path.glob("*"), *self.path.glob("*/*")]
        return {path.relative_to(self.path).as_posix() for path in paths if os.path.isfile(path)}

    def fetch(self, names: Collection[str]) -> None:
        """A local one has all that it will have."""

    def lacks(self, message: str) -> FileNotFoundError:
        return FileNotFoundError(message)


@dataclasses.dataclass(frozen=True)
class Snapshot(Folder):
    """One commit of a Hugging Face repository, in the client's cache."""

    repository: str
    listing: frozenset[str] | None  # None if the hub failed, and the cache is all there is
    failure: str = ""

    def __str__(self) -> str:
        return self.repository

    @classmethod
    def of(cls, repository: str, revision: str | None, names: Collection[str]) -> "Snapshot":
        """Downloads those of `names` that exist. Without the hub, none of them is required."""
        from huggingface_hub import HfApi, constants, errors

        try:
            timeout = constants.HF_HUB_ETAG_TIMEOUT
            files = HfApi().model_info(repository, revision=revision, timeout=timeout).siblings
            path = _download(repository, revision, names, offline=False)
            return cls(path, repository, frozenset(file.rfilename for file in files or ()))
        except errors.RevisionNotFoundError:
            raise
        except Exception as error:  # its HTTP library, and so its errors, differ between releases
            failure = f"{type(error).__name__}: {error}"
            try:
                return cls(_download(repository, revision, (), True), repository, None, failure)
            except errors.LocalEntryNotFoundError:
                raise FileNotFoundError(f"it is not in the cache. {failure}") from error

    def names(self) -> Collection[str]:
        return super().names() if self.listing is None else self.listing

    def lacks(self, message: str) -> FileNotFoundError:
        advice = self.failure and f" Only the cache was searched, as the hub failed: {self.failure}"
        return FileNotFoundError(message + advice)

    def fetch(self, names: Collection[str]) -> None:
        """Those that the repository has. Offline, fails if the cache knows that it lacks one."""
        from huggingface_hub import errors

        # A snapshot's folder is named after its commit, so all files come from the same one.
        if self.listing is None:
            try:
                _download(self.repository, self.path.name, names, offline=True)
            except errors.LocalEntryNotFoundError as error:
                missing = [name for name in names if not (self.path / name).is_file()]
                raise self.lacks(f"{self.path} lacks {' or '.join(missing[:2])}.") from error
        elif listed := self.listing.intersection(names):
            _download(self.repository, self.path.name, listed, offline=False)


def _download(repository: str, revision: str | None, names: Collection[str], offline: bool) -> Path:
    from huggingface_hub import snapshot_download

    # Never a wildcard, which would match in subfolders too.
    patterns = [glob.escape(name) for name in names]
    return Path(
        snapshot_download(
            repository, revision=revision, allow_patterns=patterns, local_files_only=offline
        )
    )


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
