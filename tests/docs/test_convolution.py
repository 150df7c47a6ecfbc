"""The code in docs/convolution.md works as written."""

from support import assert_exact, manual


def test_the_examples(on_xla):
    names = manual.run(manual.snippets("docs/convolution.md"))
    assert names["y"].shape == (2, 8, 8, 16)
    assert_exact(names["y"][:, :-1, :-1], 3 * 3 * 8)
    assert_exact(names["same_as_dx"], names["dx"])
