"""One commit of a Hugging Face repository, in the client's cache."""

import dataclasses
import glob
from collections.abc import Collection
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class Snapshot:
    repository: str
    path: Path
    listing: frozenset[str] | None  # None if the hub failed, and the cache is all there is
    failure: str = ""

    @classmethod
    def open(cls, repository: str, revision: str | None, names: Collection[str]) -> "Snapshot":
        """Downloads those of `names` that exist. Without the hub, none of them is required."""
        from huggingface_hub import HfApi, constants, errors

        try:
            timeout = constants.HF_HUB_ETAG_TIMEOUT
            files = HfApi().model_info(repository, revision=revision, timeout=timeout).siblings
            path = _download(repository, revision, names, offline=False)
            return cls(repository, path, frozenset(file.rfilename for file in files or ()))
        except errors.RevisionNotFoundError:
            raise
        except Exception as error:  # its HTTP library, and so its errors, differ between releases
            failure = f"{type(error).__name__}: {error}"
            try:
                return cls(repository, _download(repository, revision, (), True), None, failure)
            except errors.LocalEntryNotFoundError:
                raise FileNotFoundError(f"it is not in the cache. {failure}") from error

    def fetch(self, names: Collection[str]) -> None:
        """Those that the repository has. Offline, fails if the cache knows that it lacks one."""
        from huggingface_hub import errors

        # A snapshot's folder is named after its commit, so all files come from the same one.
        if self.listing is None:
            try:
                _download(self.repository, self.path.name, names, offline=True)
            except errors.LocalEntryNotFoundError as error:
                missing = [name for name in names if not (self.path / name).is_file()]
                raise FileNotFoundError(
                    f"{self.path} lacks {' or '.join(missing[:2])}.{self.advice}"
                ) from error
        elif listed := self.listing.intersection(names):
            _download(self.repository, self.path.name, listed, offline=False)

    @property
    def advice(self) -> str:
        """To end an error about a file that is not there."""
        return self.failure and f" Only the cache was searched, as the hub failed: {self.failure}"


def _download(repository: str, revision: str | None, names: Collection[str], offline: bool) -> Path:
    from huggingface_hub import snapshot_download

    # Never a wildcard, which would match in subfolders too.
    patterns = [glob.escape(name) for name in names]
    return Path(
        snapshot_download(
            repository, revision=revision, allow_patterns=patterns, local_files_only=offline
        )
    )
