"""A bar for work on a model's weights."""

from collections.abc import Generator, Mapping
from typing import TypeVar

Key = TypeVar("Key")


def with_progress(title: str, sizes: Mapping[Key, int]) -> Generator[Key, None, None]:
    """The keys, while a terminal or a notebook shows the bytes done. A log file shows nothing."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    with progress.Progress(
        progress.TextColumn(title),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        redirect_stdout=False,
        disable=not (any(sizes.values()) and (console.is_terminal or console.is_jupyter)),
    ) as bar:
        task = bar.add_task("", total=sum(sizes.values()))
        for key, size in sizes.items():
            yield key
            bar.advance(task, size)
