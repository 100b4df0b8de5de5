"""A progress bar that a compiled run can advance."""

import functools
from typing import Any

import jax
from jax import Array
from rich.console import Console
from rich.progress import Progress


def report(done: Array, total: int) -> None:
    """Show, on standard error, that every run has taken so many of its steps."""
    jax.debug.callback(functools.partial(_show, total=total), done)


_bars: list[Progress] = []


def _show(done: Any, total: int) -> None:
    if _bars and (done == 0 or _bars[0].tasks[0].total != total):
        _bars.pop().stop()  # An earlier call was interrupted.
    if not _bars:
        _bars.append(Progress(console=Console(stderr=True), auto_refresh=False))
        _bars[0].add_task("Training", total=total)
        _bars[0].start()
    _bars[0].update(_bars[0].task_ids[0], completed=int(done), refresh=True)
    if done == total:
        _bars.pop().stop()
