"""Labels for states and actions."""

import dataclasses
from collections.abc import Sequence


@dataclasses.dataclass(frozen=True)
class Names:
    """Labels that error messages give beside the indices, and that solutions carry along.

    Attributes:
        states: One label for each state, or None.
        actions: One label for each action, or None.
    """

    states: Sequence[str] | None = None
    actions: Sequence[str] | None = None

    def __post_init__(self) -> None:
        # Tuples keep the names hashable, as the static part of a pytree must be.
        for field, labels in vars(self).items():
            if labels is not None:
                object.__setattr__(self, field, tuple(map(str, labels)))


def describe(names: Names | None, index: Sequence[int]) -> str:
    """A place in a `[S]` or `[S, A]` table, as in "state 2 ('low'), action 0"."""
    names = names or Names()
    kinds = (("state", names.states), ("action", names.actions))
    return ", ".join(
        f"{kind} {i}" + (f" ({labels[i]!r})" if labels else "")
        for i, (kind, labels) in zip(index, kinds, strict=False)
    )
