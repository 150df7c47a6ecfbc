"""The `jaxgemm` command."""

from collections.abc import Sequence

import click

from jaxgemm import __version__
from jaxgemm._cli import doctor, explain, profile
from jaxgemm._cli.invoke import invoke


@click.group(
    commands=[profile.profile, explain.explain, doctor.doctor],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__)
def _commands() -> None:
    """Fast matrix multiplication for JAX on NVIDIA GPUs."""


def main(arguments: Sequence[str] | None = None) -> int:
    return invoke(_commands, arguments, "jaxgemm")
