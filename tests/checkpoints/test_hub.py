"""Hugging Face repositories, with the real client and a hub of our own."""

import json

import huggingface_hub
import numpy as np
import pytest
from checkpoints import writing
from checkpoints.local_hub import COMMIT, REPOSITORY, Hub
from checkpoints.writing import INDEX, assert_holds, awq_config
from huggingface_hub import constants, file_download, utils

from jaxgemm import load_quantized

TENSORS, WEIGHT = writing.awq("m")
OTHER = {"other": np.ones(1)}
FIRST, SECOND = (f"model-0000{i}-of-00002.safetensors" for i in (1, 2))


def set_offline_mode(monkeypatch, is_on):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_on)
    if hasattr(utils, "reset_sessions"):  # older clients read it when they make a session
        utils.reset_sessions()


@pytest.fixture
def hub(tmp_path, monkeypatch, offline):
    hub = Hub(tmp_path / "remote")
    hub.remote.mkdir()
    for name in ("pytorch_model.bin", "modeling.py", "tokenizer.json"):
        (hub.remote / name).touch()
    settings = {
        "ENDPOINT": hub.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(file_download, name, value, raising=False)  # older clients copy some
    set_offline_mode(monkeypatch, False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield hub
    set_offline_mode(monkeypatch, True)
    hub.shutdown()
    hub.server_close()


@pytest.fixture(params=["HF_HUB_OFFLINE", "unreachable", "failing"])
def go_offline(request, hub, monkeypatch):
    return {
        "HF_HUB_OFFLINE": lambda: set_offline_mode(monkeypatch, True),
        "unreachable": hub.stop,
        "failing": lambda: setattr(hub, "status", 503),
    }[request.param]


def cache(*names):
    """As another program leaves it: with these files, and with a list of all the others."""
    huggingface_hub.snapshot_download(REPOSITORY, allow_patterns=list(names))


def assert_loads(name=REPOSITORY):
    assert_holds(load_quantized(name)["m.weight"], WEIGHT)


def add_subfolders(hub):
    writing.save(hub.remote / "original", None, OTHER)
    writing.save(hub.remote / "sharded", awq_config(), TENSORS, shards=2)


@pytest.mark.parametrize(
    ("shards", "renamed"),
    [
        (1, {}),
        (2, {}),
        (1, {"model.safetensors": "awq[4bit].safetensors"}),
        (2, {INDEX: "awq.safetensors.index.json"}),
    ],
)
def test_only_the_files_that_are_read_are_downloaded(hub, shards, renamed):
    writing.save(hub.remote, awq_config(), TENSORS, shards=shards)
    for old, new in renamed.items():
        (hub.remote / old).rename(hub.remote / new)
    wanted = {"config.json", *(file.name for file in hub.remote.glob("*.safetensors*"))}
    add_subfolders(hub)
    if "model.safetensors" not in renamed:
        writing.save_tensors(hub.remote / "consolidated.safetensors", OTHER)
    assert_loads()
    assert hub.downloaded == wanted


def test_shards_that_the_index_puts_in_a_subfolder_are_read(hub):
    writing.save(hub.remote, awq_config(), {})
    (hub.remote / "model.safetensors").unlink()
    writing.save(hub.remote / "weights", None, TENSORS)
    weight_map = dict.fromkeys(TENSORS, "weights/model.safetensors")
    (hub.remote / INDEX).write_text(json.dumps({"weight_map": weight_map}))
    assert_loads()


@pytest.mark.parametrize(
    ("names", "error", "message"),
    [
        ([], FileNotFoundError, r"owner/model has no model\.safetensors.* Pickles"),
        (["a/x.safetensors", "b/y.safetensors"], FileNotFoundError, r"Subfolders .* \(a, b\)"),
        (["a.safetensors", "b.safetensors"], ValueError, "owner/model holds several checkpoints"),
        ([FIRST, SECOND], FileNotFoundError, f"{FIRST} is a shard, but there is no {INDEX}"),
    ],
)
def test_weights_that_cannot_be_read_are_not_downloaded(hub, names, error, message):
    for name in names:
        (hub.remote / name).parent.mkdir(exist_ok=True)
        writing.save_tensors(hub.remote / name, OTHER)
    with pytest.raises(error, match=message):
        load_quantized(REPOSITORY)
    assert hub.downloaded == set()


def test_an_unknown_format_fails_before_the_weights_are_downloaded(hub):
    writing.save(hub.remote, awq_config(version="marlin"), TENSORS, shards=2)
    with pytest.raises(ValueError, match='version is "marlin"'):
        load_quantized(REPOSITORY)
    assert hub.downloaded == {"config.json"}


def test_modelopts_own_file_is_read_before_the_weights_are_downloaded(hub):
    writing.save(hub.remote, None, TENSORS)
    (hub.remote / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "NVFP4"}}')
    with pytest.raises(ValueError, match="NVFP4 is not loaded"):
        load_quantized(REPOSITORY)
    assert hub.downloaded == {"config.json", "hf_quant_config.json"}


def test_a_format_that_only_the_index_shows_fails_before_the_weights_are_downloaded(hub):
    writing.save(hub.remote, awq_config(), TENSORS | {"e.weight_scale_2": np.ones(1)}, shards=2)
    with pytest.raises(ValueError, match=r"lists e\.weight_scale_2\. NVFP4 is not loaded"):
        load_quantized(REPOSITORY)
    assert hub.downloaded == {"config.json", INDEX}


@pytest.mark.parametrize("revision", ["", "@gptq-4bit-32g", "@refs/pr/1", f"@{COMMIT}"])
def test_every_file_comes_from_one_commit_and_loads_again_offline(hub, revision):
    writing.save(hub.remote, awq_config(), TENSORS, shards=2)
    assert_loads(REPOSITORY + revision)
    assert {commit for commit, _ in hub.downloads} == {COMMIT}
    hub.stop()
    assert_loads(REPOSITORY + revision)


def test_a_local_folder_wins_over_a_repository(hub, tmp_path, monkeypatch):
    (tmp_path / "owner").mkdir()
    writing.save(tmp_path / REPOSITORY, awq_config(), TENSORS)
    writing.save(hub.remote, None, OTHER)
    monkeypatch.chdir(tmp_path)
    assert_loads()


def test_a_revision_that_does_not_exist(hub):
    with pytest.raises(FileNotFoundError, match=r"(?s)owner/model@deleted.*Revision Not Found"):
        load_quantized(f"{REPOSITORY}@deleted")


def test_offline_a_cache_needs_only_the_files_that_are_read(hub, go_offline):
    writing.save(hub.remote, awq_config(), TENSORS, shards=2)
    add_subfolders(hub)
    (hub.remote / "quant_config.json").write_text(json.dumps(awq_config()))
    (hub.remote / "consolidated.safetensors.index.json").write_text("{}")
    writing.save_tensors(hub.remote / "model.safetensors", TENSORS)
    cache("config.json", INDEX, FIRST, SECOND)
    go_offline()
    assert_loads()


def test_offline_a_missing_shard_is_named_with_the_cause(hub, go_offline):
    writing.save(hub.remote, awq_config(), TENSORS, shards=2)
    cache("config.json", INDEX, FIRST)
    go_offline()
    with pytest.raises(FileNotFoundError, match=f"{SECOND}.* Only the cache was searched"):
        load_quantized(REPOSITORY)


def test_offline_and_never_cached(hub, go_offline):
    go_offline()
    message = "no folder owner/model, and no Hugging Face repo.* not in the cache"
    with pytest.raises(FileNotFoundError, match=message):
        load_quantized(REPOSITORY)


@pytest.mark.skipif(
    not hasattr(huggingface_hub, "get_cached_repo_tree"), reason="this client caches no listing"
)
def test_offline_another_checkpoint_does_not_stand_in_for_the_model(hub):
    writing.save(hub.remote, awq_config(), TENSORS)
    writing.save_tensors(hub.remote / "consolidated.safetensors", OTHER)
    cache("config.json", "consolidated.safetensors")
    hub.stop()
    with pytest.raises(FileNotFoundError, match=r"lacks model\.safetensors"):
        load_quantized(REPOSITORY)
