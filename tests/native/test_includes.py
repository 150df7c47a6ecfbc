"""The order of includes in ffi/, which keeps what is shared from knowing who shares it."""

import re
from pathlib import Path

FFI = Path(__file__).parents[2] / "ffi"
# A folder includes only those before it. The families come after all of these, and api/ last.
ORDER = "core problem ptx device runtime schedule epilogue codes plan passes sm90"
SHARED = ORDER.split()
FAMILIES = sorted(
    {path.parent.relative_to(FFI).as_posix() for path in FFI.rglob("family.*")} - {*SHARED}
)


def folder_of(path):
    return next((name for name in FAMILIES if path.startswith(f"{name}/")), path.split("/")[0])


def may_include(folder, other):
    if folder in (other, "api"):
        return True
    if folder in FAMILIES:
        return other in SHARED and (other != "sm90" or folder.startswith("sm90/"))
    return other in SHARED[: SHARED.index(folder)]


def sources():
    """The path and the code of each, without its comments."""
    for path in sorted(FFI.rglob("*.*")):
        yield path.relative_to(FFI).as_posix(), re.sub(r"//.*", "", path.read_text())


def test_the_rule_refuses_what_it_should():
    assert {"sm90/dense", "sm90/mixed", "portable", "reference"} <= {*FAMILIES}
    assert may_include("sm90/dense", "sm90") and may_include("plan", "core")
    assert not may_include("core", "plan") and not may_include("sm90", "sm90/dense")
    assert not may_include("sm90/dense", "sm90/mixed") and not may_include("portable", "sm90")


def test_a_folder_includes_only_those_before_it():
    faults = [
        f"{path} includes {included}"
        for path, code in sources()
        for included in re.findall(r'#include "(?!xla/)([^"]+)"', code)
        if not may_include(folder_of(path), folder_of(included))
    ]
    assert not faults


def test_only_the_list_of_families_names_one():
    """Including no header is not enough, since a class or a function can be declared again."""
    names = {
        name: folder_of(path)
        for path, code in sources()
        if folder_of(path) in FAMILIES
        for pattern in (r"class (\w+) : public \w*Kernel\b", r"Kernels (\w+_family)\(")
        for name in re.findall(pattern, code)
    }
    assert {*names.values()} == {*FAMILIES}
    faults = [
        f"{path} names {name}"
        for path, code in sources()
        for name in {*re.findall(r"\w+", code)} & {*names}
        if folder_of(path) != names[name] and path != "api/families.cc"
    ]
    assert not faults
