import tomllib
from pathlib import Path

import jaxgemm


def test_the_version_is_that_of_the_distribution():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert jaxgemm.__version__ == project["version"]
