import pytest

from jaxgemm._timer import timing


@pytest.fixture
def quick_timer(monkeypatch):
    """It makes two more calls of each side, and gives the plain one 3 ms and the other 2."""

    def on_wall_clock(runners, **_):
        for runner in [*runners.values()] * 2:
            runner.launch()
            runner.fence().block_until_ready()
            runner.wait()
        return {name: 3e-3 if name == "plain" else 2e-3 for name in runners}

    monkeypatch.setattr(timing, "on_wall_clock", on_wall_clock)
