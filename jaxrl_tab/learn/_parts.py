"""Settings of which an agent has several."""

from typing import Any, Self

from jaxrl_tab.learn._settings import Settings


class Part(Settings):
    @classmethod
    def several(cls, given: Any) -> tuple[Self, ...]:
        """A tuple, from one or from a sequence."""
        parts = tuple(given) if isinstance(given, list | tuple) else (given,)
        if not parts or not all(isinstance(x, cls) for x in parts):
            kinds = [type(x).__name__ for x in parts]
            raise TypeError(f"expected a tab.learn.{cls.__name__} or a list of them, not {kinds}")
        return parts
