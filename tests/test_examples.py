import re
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


def test_the_quantized_example_keeps_its_weights_packed_and_learns(native, capsys):
    runpy.run_path(str(EXAMPLES / "quantized.py"), run_name="__main__")
    layer, plan, training = capsys.readouterr().out.split("\n\n")
    assert "3.9x smaller" in layer
    assert "_packed_" in plan
    before, after = map(float, re.findall(r"\d+\.\d+", training))
    assert after < before
