"""The manual's links, signatures and command lines, and the code of its shorter pages."""

import fnmatch
import inspect
import re
import shlex

import numpy as np
import pytest
from support import assert_as_accurate_as_xla, assert_exact, f64, manual
from support.meshes import EXPLICIT, cpu_mesh

import jaxgemm
from jaxgemm._cli import main

PAGES = [manual.ROOT / "README.md", *sorted((manual.ROOT / "docs").glob("*.md"))]
GENERATED = ("performance.md", "results.md")
HANDWRITTEN = [page for page in PAGES if page.name not in GENERATED]
SOURCE_FOLDERS = ("benchmarks", "cmake", "examples", "ffi", "jaxgemm", "scripts", "tests", "tools")


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(target, anchor):
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_link_leads_somewhere():
    broken = [
        f"{page.name}: {path}#{anchor}"
        for page in (*PAGES, manual.ROOT / "CHANGELOG.md")
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
        if not leads_somewhere(page.parent / path if path else page, anchor)
    ]
    assert broken == []


def test_every_page_that_the_code_names_exists():
    broken = [
        f"{file.name}: {path}#{anchor}"
        for folder in SOURCE_FOLDERS
        for file in (manual.ROOT / folder).rglob("*")
        if file.suffix in (".py", ".sh", ".cmake", ".h", ".cc", ".cu", ".cuh")
        for path, anchor in re.findall(r"\b(docs/\w+\.md)#?([\w-]*)", file.read_text())
        if not leads_somewhere(manual.ROOT / path, anchor)
    ]
    assert broken == []


def test_every_file_and_module_that_the_manual_names_exists():
    text = "".join(page.read_text() for page in HANDWRITTEN)
    paths = re.findall(rf"(?<![\w/])(?:{'|'.join(SOURCE_FOLDERS)})/[\w/.*]*[\w/*]", text)
    modules = re.findall(r"python -m ((?:tools|benchmarks)[\w.]*)", text)
    paths += [module.replace(".", "/") + "*" for module in modules]
    assert len(paths) > 10
    assert [path for path in paths if not any(manual.ROOT.glob(path))] == []


def test_the_api_page_starts_with_every_public_name():
    index = prose(manual.ROOT / "docs/api.md").partition("\n## ")[0]
    assert [name for name in jaxgemm.__all__ if f"`{name}`" not in index] == ["__version__"]


def test_signatures_are_those_of_the_code():
    def parameters(fn):
        return [(x.name, x.kind, x.default) for x in inspect.signature(fn).parameters.values()]

    text = "".join(x for page in PAGES for x in manual.blocks(page) if manual.is_signature(x))
    signatures = re.findall(r"^(\w+)(\(.*?\))(?: ->.*?)?$", text, re.S | re.M)
    assert len(signatures) >= 10
    for name, arguments in signatures:
        written = manual.run([f"def fn{arguments}: pass"])["fn"]
        assert parameters(written) == parameters(getattr(jaxgemm, name)), name


def test_every_kernel_name_and_glob_matches_a_kernel(native):
    names = [x.name for x in (*native.kernels(), *native.grouped_kernels(), *native.conv_kernels())]
    text = "".join(page.read_text() for page in HANDWRITTEN)
    globs = set(re.findall(r"[`\"](sm\d\d_[\w*]+)[`\"]", text))
    assert [glob for glob in globs if not fnmatch.filter(names, f"{glob}*")] == []


def test_the_command_lines_are_understood(native):
    lines = "".join(block for page in PAGES for block in manual.blocks(page, "sh")).splitlines()
    commands = [shlex.split(x, comments=True)[1:] for x in lines if x.startswith("jaxgemm ")]
    assert len(commands) > 10
    for words in commands:
        words = [word for word in words if not word.startswith(("--output", "--plot"))]
        # Their sizes are for a GPU, so the kernels are only listed.
        assert main([*words, "--mode=enumerate"] if words[0] == "profile" else words) == 0, words


def test_the_api_page(native, on_xla):
    names = manual.run(manual.snippets("docs/api.md"))
    assert_exact(names["y"][0, 0], 1024)
    assert_exact(names["mean"][0, 0], 1)
    assert_exact(names["exact"][0], 3 * 256 + np.arange(32))
    assert "@jaxgemm_gemm" in names["exported"].mlir_module()
    assert "_cooperative_" in names["forced"].kernel


def test_the_numerics_page(on_kernels):
    names = manual.run(manual.snippets("docs/numerics.md"))
    assert_as_accurate_as_xla(names["together"], names["x"], names["w"])
    assert_exact(names["alone"], names["together"][-1:])


@pytest.fixture
def meshes_of_cpus(monkeypatch):
    """A machine with one GPU has no second device of its default kind."""

    def make_mesh(sizes, names):
        return cpu_mesh([EXPLICIT] * len(sizes), **dict(zip(names, sizes, strict=True)))

    monkeypatch.setattr("jax.make_mesh", make_mesh)


def test_the_sharding_page(on_xla, meshes_of_cpus):
    names = manual.run(manual.snippets("docs/sharding.md"))
    assert names["y"].addressable_shards[0].data.shape == (256, 256)
    assert_exact(names["y"], 1024)
    assert names["rows"].scale.addressable_shards[0].data.shape == (2, 256)


def test_the_ragged_page(on_xla, meshes_of_cpus):
    names = manual.run(manual.snippets("docs/ragged.md"))
    for name in ("y", "same"):
        assert_exact(names[name], 256)
    np.testing.assert_allclose(f64(names["y4"]), 256, rtol=0.01)
    assert_exact(names["dw32"][:, 0, 0], 256 * f64(names["sizes"]))
