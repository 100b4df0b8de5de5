"""What the commands print. Text from a file cannot send codes or markup to the terminal."""

import contextlib
import dataclasses
import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import typer
from typer.core import TyperGroup

_MOST_ROWS = 100
_UsageError: Any = typer.BadParameter.__base__


@dataclasses.dataclass
class Report:
    """What a command found out about one model."""

    facts: dict[str, Any]
    columns: Sequence[str] = ()
    rows: Iterable[Sequence[Any]] = ()
    result: Any = None
    """For `--output`."""
    draw: Callable[[Any], Any] | None = None
    """For `--plot`, on these axes."""
    saving: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Options for `tab.save`."""


def plain(text: str) -> str:
    return "".join(x if x.isprintable() else x.encode("unicode_escape").decode() for x in text)


def complain(message: str) -> None:
    typer.echo(f"error: {plain(message)}", err=True)


def show(report: Report, as_json: bool) -> None:
    if as_json:
        fields = _for_json(report.facts, report.facts.values())
        if report.columns:
            fields["rows"] = [_for_json(report.columns, row) for row in report.rows]
        typer.echo(json.dumps(fields))
        return
    for label, value in report.facts.items():
        typer.echo(f"{label:<12} {_for_reading(value)}")
    if report.columns:
        _show_table(report.columns, list(itertools.islice(report.rows, _MOST_ROWS + 1)))


def _show_table(columns: Sequence[str], rows: list[Sequence[Any]]) -> None:
    from rich import box, console, table, text

    grid = table.Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for title, first in zip(columns, rows[0] if rows else columns, strict=True):
        side: Any = "left" if isinstance(first, str) else "right"
        grid.add_column(text.Text(plain(title)), justify=side, overflow="fold")
    for row in rows[:_MOST_ROWS]:
        grid.add_row(*(text.Text(_for_reading(x)) for x in row))
    console.Console().print("", grid)
    if len(rows) > _MOST_ROWS:
        typer.echo(f"The first {_MOST_ROWS} rows. --json and --output give them all.")


def _native(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _for_reading(value: Any) -> str:
    if isinstance(value := _native(value), list | tuple):
        return ", ".join(map(_for_reading, value))
    if isinstance(value, float):
        return format(value, ".7g" if type(value) is float else "")
    return f"{value:,}" if type(value) is int else plain(str(value))


def _for_json(labels: Iterable[str], values: Iterable[Any]) -> dict[str, Any]:
    def strict(value: Any) -> Any:
        if isinstance(value := _native(value), list | tuple):
            return list(map(strict, value))
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return {x.replace(" ", "_"): strict(y) for x, y in zip(labels, values, strict=True)}


@contextlib.contextmanager
def working(what: str) -> Iterator[None]:
    """A spinner with the time taken, on standard error if that is a terminal."""
    from rich import console, progress

    stream = console.Console(stderr=True)
    label = progress.TextColumn("{task.description}", markup=False)
    columns = progress.SpinnerColumn(), label, progress.TimeElapsedColumn()
    options = {"transient": True, "redirect_stdout": False, "disable": not stream.is_terminal}
    with progress.Progress(*columns, console=stream, **options) as bar:  # type: ignore[arg-type]
        bar.add_task(plain(what), total=None)
        yield


class OneLineErrors(TyperGroup):
    """A misused option is reported as any other error is."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except _UsageError as error:
            complain(f"{error.format_message()} See --help.")
            raise typer.Exit(2) from None
