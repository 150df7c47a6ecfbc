"""The progress bar."""

from collections.abc import Generator, Mapping


def tracked(sizes: Mapping[str, int]) -> Generator[str, None, None]:
    """The keys, while a terminal or a notebook shows the bytes done. A log file shows nothing."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    with progress.Progress(
        progress.TextColumn("Loading weights"),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        redirect_stdout=False,
        disable=not (console.is_terminal or console.is_jupyter),
    ) as bar:
        task = bar.add_task("", total=sum(sizes.values()))
        for key, size in sizes.items():
            yield key
            bar.advance(task, size)
