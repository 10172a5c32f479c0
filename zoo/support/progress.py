"""The progress bar, which is drawn on stderr."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Progress = Callable[[float], None]
"""A callback that receives the fraction completed, from 0 to 1."""


@contextmanager
def progress_callback(progress: Progress | bool | None, label: str) -> Iterator[Progress | None]:
    """Yields a callback that draws a bar if `progress` is True, and otherwise `progress` itself."""
    if progress is not True:
        yield progress or None
        return
    from rich import progress as bars
    from rich.console import Console

    with bars.Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=1)
        yield lambda done: bar.update(task, completed=done)
