"""Everything that is printed: lines and results on standard output, warnings on standard error."""

import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_muted = False


@contextmanager
def muted() -> Iterator[None]:
    """For workers whose chief speaks for them."""
    global _muted
    _muted = True
    try:
        yield
    finally:
        _muted = False


def say(line: str = "") -> None:
    if not _muted:
        print(line, flush=True)


def warn(line: str) -> None:
    if not _muted:
        print(f"Warning: {line}", file=sys.stderr, flush=True)


def count(number: int, noun: str) -> str:
    """'1 box', '1,200 boxes'."""
    plural = noun + ("es" if noun.endswith(("x", "s", "ch")) else "s")
    return f"{number:,} {noun if number == 1 else plural}"


def command_line(*words: object) -> str:
    """A command that can be pasted into this system's shell, whatever the paths in it hold."""
    texts = [str(word) for word in words]
    return subprocess.list2cmdline(texts) if os.name == "nt" else shlex.join(texts)


@contextmanager
def progress_bar(title: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield a function to call with the amount done so far. Draws only on a terminal."""
    if _muted or not sys.stdout.isatty():
        yield lambda done: None
        return

    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
    )
    console = Console(soft_wrap=True, highlight=False)
    with progress.Progress(*columns, console=console, transient=True, refresh_per_second=2) as bar:
        task = bar.add_task(title, total=total)
        yield lambda done: bar.update(task, completed=done)
