"""The command that writes and compares records, and the record of lowered programs."""

import pytest
from click.testing import CliRunner

from tools.records.__main__ import collect, main


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def test_a_lowering_record_matches_itself_and_shows_a_change(native, tmp_path):
    record, only = tmp_path / "record", ("-k", "dense/odd/H100")
    assert run("lowering", "-o", record, *only).exit_code == 0
    text = record.read_text()
    names = [line for line in text.splitlines() if not line.startswith("\t")]
    assert names == [f"dense/odd/H100/{part}" for part in ("explain", "program", "calls")]
    assert "sm90_" in text and "custom_call @jaxgemm_gemm" in text and ".py" not in text

    same = run("lowering", "--against", record, *only)
    assert (same.exit_code, same.output) == (0, "0 of 3 entries differ.\n")
    record.write_text(text.replace("sm90_", "sm80_"))
    changed = run("lowering", "--against", record, *only)
    assert changed.exit_code == 1
    assert "changed: dense/odd/H100/explain" in changed.output
    assert changed.output.endswith("1 of 3 entries differ.\n")


def test_compare_names_what_was_added_and_removed(tmp_path):
    (tmp_path / "old").write_text("kept\n\tsame\ngone\n\ttext\n")
    (tmp_path / "new").write_text("kept\n\tsame\ncome\n\ttext\n")
    result = run("compare", tmp_path / "old", tmp_path / "new")
    assert result.exit_code == 1
    assert result.output.splitlines() == ["removed: gone", "added: come", "2 of 3 entries differ."]


def test_a_filter_that_leaves_nothing_is_an_error(tmp_path):
    (tmp_path / "record").write_text("name\n\ttext\n")
    result = run("compare", tmp_path / "record", tmp_path / "record", "-k", "other")
    assert result.exit_code == 2 and "no entry" in result.output


def test_one_entry_cannot_hide_another():
    with pytest.raises(ValueError, match="Two entries are named 'a'"):
        collect([("a", "first"), ("a", "second")])
