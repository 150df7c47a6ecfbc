"""A fixture that saves a checkpoint and loads it. No test here may reach the network."""

import pytest
from checkpoints import writing

import jaxgemm
from jaxgemm._checkpoint import tensors


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Chunks are tiny, so that every weight takes several. `model` goes into config.json."""
    monkeypatch.setattr(tensors, "CHUNK", 500)

    def save_and_load(quantization, arrays, *, dtype=None, shardings=None, model=None, **others):
        folder = writing.save(tmp_path, quantization, arrays, **(model or {}), **others)
        return jaxgemm.load_quantized(folder, dtype=dtype, shardings=shardings)

    return save_and_load


@pytest.fixture
def headers_only(monkeypatch):
    """Fails the test if a weight's data is read."""
    read_range = tensors.Tensor.read_range

    def read_only_shapes(tensor, start, stop):
        assert tensor.key.endswith("weight_shape"), f"{tensor} was read before the error"
        return read_range(tensor, start, stop)

    monkeypatch.setattr(tensors.Tensor, "read_range", read_only_shapes)
