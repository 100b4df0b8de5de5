"""The limits on the optimal search."""

from decimal import Decimal
from typing import NoReturn

from jaxrl_tab.pomdp._anytime.clock import Clock

MOST_ENTRIES = 2**24
"""In any one array of float64."""

ENTRIES_PER_STEP = 2**14
"""About as many as NumPy works through in the time that a step's own overhead takes."""


class Budget:
    """Counts work before it is done, so that the same search is refused on every machine."""

    def __init__(self, steps: float, seconds: float) -> None:
        self.steps, self._most, self._seconds, self._clock = 0, steps, seconds, Clock(seconds)

    def spend(self, entries: int, *, held: int | None = None) -> None:
        """A step that works through `entries` numbers, of which `held` are in one array."""
        check_table(entries if held is None else held)
        self.steps += 1 + entries // ENTRIES_PER_STEP
        if self.steps > self._most:
            _refuse(
                f"more than {self._most:,} steps", "allow it more steps, a time limit or a tol, or "
            )
        if self._clock.expired:
            _refuse(f"more than {self._seconds:g} seconds", "allow it more time or a tol, or ")


def check_table(entries: int) -> None:
    if entries > MOST_ENTRIES:
        _refuse(f"a table of {Decimal(entries):.3g} entries, and the limit is {MOST_ENTRIES:,}", "")


def _refuse(need: str, remedy: str) -> NoReturn:
    raise ValueError(
        f"the search for an optimal joint policy needs {need}; {remedy}"
        "use JESP, tab.pomdp.teams.jesp, which finds good ones at longer horizons"
    )
