import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "examples"


def test_the_alignment_example_gives_advice_and_checks_its_product(native, capsys):
    runpy.run_path(str(EXAMPLES / "alignment.py"), run_name="__main__")
    aligned, odd_k, head, _, product = capsys.readouterr().out.split("\n\n")
    assert "_align8" in aligned
    assert "row pitch" not in aligned
    assert odd_k.count("row pitch") == odd_k.count("row pitch of a is 8184 bytes") == 1
    assert "N = 50264" in head
    assert "is exact" in product
