"""A deadline that any step of the search may run into."""

import time


class OutOfTime(Exception):
    """Raised only where both bounds are whole."""


class Clock:
    def __init__(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds

    @property
    def expired(self) -> bool:
        return time.monotonic() >= self._deadline

    def check(self) -> None:
        if self.expired:
            raise OutOfTime
