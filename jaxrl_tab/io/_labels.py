"""Number the states and actions that a table names, and catch slips in typing them."""

import difflib
import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrl_tab._core.reports import levels_to_user
from jaxrl_tab.io._amounts import is_empty
from jaxrl_tab.io._cells import Cells

START, TERMINAL = "start", "terminal"
"""The actions of the rows that have no next state."""

_NUMBER = re.compile(r"[+-]?[0-9]+(?:\.[0-9]+)?")
_MOST_COMPARED = 10_000


def numbered(cells: Sequence[Any]) -> tuple[list[str], np.ndarray]:
    """The names, and each cell's index among them, or -1 if it is empty.

    Numbers come first, in numeric order, and then the rest as they first appear.
    """
    text = {cell: _name(cell) for cell in dict.fromkeys(cells)}
    names = sorted(filter(None, dict.fromkeys(text.values())), key=_rank)
    index = dict(zip(names, range(len(names)), strict=True))
    codes = {cell: index.get(name, -1) for cell, name in text.items()}
    return names, np.fromiter(map(codes.__getitem__, cells), np.int64, len(cells))


def _name(cell: Any) -> str:
    if isinstance(cell, str):
        return cell.strip()
    # A frame turns a column of integers into floats if one is missing.
    whole = isinstance(cell, float | np.floating) and cell.is_integer()
    return "" if is_empty(cell) else str(int(cell) if whole else cell)


def _rank(name: str) -> float:
    return float(name) if _NUMBER.fullmatch(name) else np.inf


def check_spelling(
    cells: Cells, names: Sequence[str], state: np.ndarray, successor: np.ndarray, strict: bool
) -> None:
    """A mistyped name makes a new state: one without rows, or one that is never entered.

    If it is `strict`, the table declares its terminal states, so every state must have a row.
    """
    listed, entered = (np.isin(np.arange(len(names)), x) for x in (state, successor))
    if (listed & entered).all():
        return
    proper = {_loosely(names[i]): names[i] for i in np.flatnonzero(listed & entered)}
    for i in np.flatnonzero(~(listed & entered)).tolist():
        if twin := proper.get(_loosely(names[i])):
            if not listed[i]:
                cause = (
                    f"the next_state {names[i]!r} has no rows, but {twin!r} has; spell them alike"
                )
                cells.fail(np.flatnonzero(successor == i), f"{cause}, or {_declare(names[i])}")
            row = cells.rows[(state == i).argmax()]
            _warn(f"row {row}: nothing leads to the state {names[i]!r}; is it meant as {twin!r}?")
            break
    if (ends := np.flatnonzero(~listed)).size:
        shown = [(names[i], (successor == i).argmax()) for i in ends[:8]]
        rivals = [names[i] for i in np.flatnonzero(listed)[:_MOST_COMPARED]]
        if strict:
            name, index = shown[0]
            cause = f"the next_state {name!r}{_hint(name, rivals)} has no rows"
            cells.fail(index, f"{cause}; correct it, or {_declare(name)}")
        places = ", ".join(f"{x!r} in row {cells.rows[i]}{_hint(x, rivals)}" for x, i in shown)
        more = f" and {len(ends) - 8:,} more" * (len(ends) > 8)
        _warn(
            f"states without rows are taken as terminal: {places}{more}. "
            f"If that is meant, {_declare(shown[0][0])}"
        )


def _loosely(name: str) -> str | float:
    return float(name) if _NUMBER.fullmatch(name) else re.sub(r"[\s_]", "", name.casefold())


def _hint(name: str, rivals: Sequence[str]) -> str:
    near = [] if _NUMBER.fullmatch(name) else difflib.get_close_matches(name[:100], rivals, 1)
    return f" (a slip for {near[0]!r}?)" if near else ""


def _declare(name: str) -> str:
    return f"add a row with only the state {name!r} and the action {TERMINAL!r}"


def _warn(message: str) -> None:
    warnings.warn(message, UserWarning, stacklevel=levels_to_user())
