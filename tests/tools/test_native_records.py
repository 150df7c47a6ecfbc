"""The records of the compiled kernels and of the planner."""

import shutil
from pathlib import Path

import click
import pytest

from tools.records import plans, sass


def record(module, *inputs, wanted=lambda name: True):
    return dict(module.entries(wanted, *map(str, inputs)))


def test_a_kernel_keeps_its_name_in_another_namespace():
    private = "void ns::(anonymous namespace)::run<(ns::Type)1, 64, true>(ns::Params)"
    public = "void ns::family::run<(ns::Type)1, 64, true>(ns::family::Arguments)"
    assert sass.instance_name(private) == sass.instance_name(public) == "run<1,64,true>"


@pytest.mark.skipif(not shutil.which("c++filt"), reason="needs binutils")
def test_one_changed_instruction_changes_one_entry(native, tmp_path):
    before = record(sass)
    assert {name.split("/")[0] for name in before} == {"sm_75", "sm_80", "sm_90"}
    assert all(0 < int(text.split("registers ")[1].split()[0]) <= 255 for text in before.values())

    image = bytearray(Path(native.__file__).read_bytes())
    start = sass._CUBIN.search(image).start()
    sections = sass._sections(memoryview(image)[start:])
    code = next(section.data for name, section in sections.items() if name.startswith(".text."))
    image[image.index(code, start) + 100] ^= 1
    (tmp_path / "changed.so").write_bytes(image)
    after = record(sass, tmp_path / "changed.so")
    assert after.keys() == before.keys()
    assert sum(after[name] != before[name] for name in before) == 1


def test_a_file_without_kernels_is_an_error():
    with pytest.raises(click.UsageError, match="holds no cubin"):
        record(sass, __file__)


def test_plans_are_seeded_and_cover_every_kind_and_device(native):
    first = record(plans, wanted=lambda name: name.split("/")[1] in ("0", "1", "2", "3"))
    assert len(first) == 4 * len(plans.KINDS) * len(native.known_devices())
    assert record(plans, wanted="mixed/2/L4".__eq__) == {"mixed/2/L4": first["mixed/2/L4"]}
    for kind in plans.KINDS:
        text = "".join(first[f"{kind}/{number}/H100"] for number in range(4))
        assert " us: sm90_" in text and " refuse: " in text
    assert first["dense/0/H100"] != first["dense/0/H200"]
