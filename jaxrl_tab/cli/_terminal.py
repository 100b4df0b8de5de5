"""What the commands print. Text from a file cannot send codes to the terminal."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import NoReturn

import numpy as np
import typer

import jaxrl_tab as tab


def plain(text: str) -> str:
    return "".join(x if x.isprintable() else x.encode("unicode_escape").decode() for x in text)


def show(label: str, text: str) -> None:
    typer.echo(f"{label:<13}{plain(text)}")


def paths(solution: tab.Solution) -> str:
    return ", ".join(tab.Path(code).name for code in np.unique(solution.path))


def fail(message: str) -> NoReturn:
    typer.echo(f"error: {plain(message)}", err=True)
    raise typer.Exit(1)


@contextlib.contextmanager
def errors_as_one_line(*also: type[Exception]) -> Iterator[None]:
    expected: tuple[type[Exception], ...] = (ValueError, OSError, tab.ConvergenceWarning, *also)
    with warnings.catch_warnings():
        warnings.simplefilter("error", tab.ConvergenceWarning)
        try:
            yield
        except expected as error:
            fail(str(error))
