"""Hugging Face repositories, with a stand-in for the client's download."""

import huggingface_hub
import numpy as np
import pytest
from checkpoints import writing
from checkpoints.writing import INDEX, assert_holds, awq_config
from huggingface_hub.utils import filter_repo_objects

from jaxgemm import load_quantized

TENSORS, WEIGHT = writing.awq("m")
COMMIT = "c0" * 20


class Hub:
    """Like the real cache, a snapshot is a folder of links that is named after the commit."""

    def __init__(self, root):
        self.remote, self.snapshot, self.revisions = root / "remote", root / COMMIT, []
        self.remote.mkdir()
        self.snapshot.mkdir()
        for name in ("pytorch_model.bin", "modeling.py", "tokenizer.json"):
            (self.remote / name).touch()

    def snapshot_download(self, repo_id, *, revision, allow_patterns):
        assert repo_id == "owner/model"
        self.revisions.append(revision)
        names = {file.name for file in self.remote.iterdir()} - self.downloaded
        for name in filter_repo_objects(names, allow_patterns=allow_patterns):
            (self.snapshot / name).symlink_to(self.remote / name)
        return str(self.snapshot)

    @property
    def downloaded(self):
        return {file.name for file in self.snapshot.iterdir()}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = Hub(tmp_path)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", hub.snapshot_download)
    return hub


@pytest.mark.parametrize("shards", [1, 2])
def test_only_the_config_and_the_models_own_files_are_downloaded(hub, shards):
    writing.save(hub.remote, awq_config(), TENSORS, shards=shards)
    wanted = {"config.json", *(file.name for file in hub.remote.glob("model*.safetensors*"))}
    writing.save_tensors(hub.remote / "consolidated.safetensors", {"other": np.ones(1)})
    assert_holds(load_quantized("owner/model")["m.weight"], WEIGHT)
    assert hub.downloaded == wanted


def test_a_file_with_another_stem(hub):
    writing.save(hub.remote, awq_config(), TENSORS)
    (hub.remote / "model.safetensors").rename(hub.remote / "awq-4bit.safetensors")
    assert_holds(load_quantized("owner/model")["m.weight"], WEIGHT)


@pytest.mark.parametrize("revision", [None, "gptq-4bit-32g", "refs/pr/1"])
def test_every_file_comes_from_the_commit_that_the_revision_first_named(hub, revision):
    writing.save(hub.remote, awq_config(), TENSORS, shards=2)
    load_quantized(f"owner/model@{revision}" if revision else "owner/model")
    assert (hub.revisions[0], set(hub.revisions[1:])) == (revision, {COMMIT})


def test_an_unknown_format_fails_before_the_weights_are_downloaded(hub):
    writing.save(hub.remote, awq_config(version="marlin"), TENSORS, shards=2)
    with pytest.raises(ValueError, match='version is "marlin"'):
        load_quantized("owner/model")
    assert hub.downloaded == {"config.json", INDEX}


def test_pickles_are_not_downloaded(hub):
    with pytest.raises(FileNotFoundError, match=r"owner/model has no model\.safetensors"):
        load_quantized("owner/model")
    assert hub.downloaded == set()


def test_a_local_folder_wins_over_a_repository(hub, tmp_path, monkeypatch):
    (tmp_path / "owner").mkdir()
    writing.save(tmp_path / "owner" / "model", awq_config(), TENSORS)
    monkeypatch.chdir(tmp_path)
    assert (list(load_quantized("owner/model")), hub.revisions) == (["m.weight"], [])


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The real client's, which is offline."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    return tmp_path


def test_a_cached_repository_loads_offline(cache):
    repository = cache / "models--owner--model"
    for folder in ("refs", "snapshots"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs" / "main").write_text(COMMIT)
    writing.save(repository / "snapshots" / COMMIT, awq_config(), TENSORS, shards=2)
    assert_holds(load_quantized("owner/model")["m.weight"], WEIGHT)


def test_neither_a_folder_nor_a_repository(cache):
    with pytest.raises(FileNotFoundError, match="no folder owner/model, and no Hugging Face repo"):
        load_quantized("owner/model")
