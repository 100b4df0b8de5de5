"""Labels for states, actions, observations and players."""

import dataclasses
import re
from collections.abc import Sequence


@dataclasses.dataclass(frozen=True)
class Names:
    """Labels that error messages give beside the indices, and that solutions carry along.

    Attributes:
        states: One label for each state, or None.
        actions: One label for each action, or None.
        observations: For a POMDP, one label for each observation, or None.
    """

    states: Sequence[str] | None = None
    actions: Sequence[str] | None = None
    observations: Sequence[str] | None = None

    def __post_init__(self) -> None:
        vars(self).update({kind: _labels(labels) for kind, labels in vars(self).items()})

    def along(self, axis: str) -> Sequence[str] | None:
        return {"S": self.states, "A": self.actions, "Z": self.observations}.get(axis)


@dataclasses.dataclass(frozen=True)
class GameNames:
    """The same for a game, or for a `DecPOMDP`, whose agents are the players.

    Attributes:
        players: One label for each player, or None.
        actions: For each player, one label for each action, or None.
        states: One label for each state, or None.
        title: The name of the game.
        comment: Any other text.
        observations: For each agent of a `DecPOMDP`, one label for each observation, or None.
    """

    players: Sequence[str] | None = None
    actions: Sequence[Sequence[str]] | None = None
    states: Sequence[str] | None = None
    title: str = ""
    comment: str = ""
    observations: Sequence[Sequence[str]] | None = None

    def __post_init__(self) -> None:
        vars(self).update(players=_labels(self.players), states=_labels(self.states))
        for field in ("actions", "observations"):
            if vars(self)[field] is not None:
                vars(self)[field] = tuple(map(_labels, vars(self)[field]))

    def along(self, axis: str) -> Sequence[str] | None:
        labels = {"S": self.states}
        for axes, own in ((action_axes, self.actions), (observation_axes, self.observations)):
            labels |= zip(axes(len(own or ())), own or (), strict=True)
        return labels.get(axis)


def _labels(labels: Sequence[str] | None) -> tuple[str, ...] | None:
    """Tuples keep the names hashable, as the static part of a pytree must be."""
    return None if labels is None else tuple(map(str, labels))


def action_axes(players: int) -> tuple[str, ...]:
    """The names of the axes for each player's actions."""
    return tuple(f"A{player}" for player in range(players))


def observation_axes(players: int) -> tuple[str, ...]:
    return tuple(f"Z{player}" for player in range(players))


def noun(axis: str) -> str:
    """What an axis counts. Any but "S", "A", "Z" and those of one player is its own noun."""
    nouns = {"S": "state", "A": "action", "Z": "observation"}
    return nouns.get(
        axis, re.sub(r"^([AZ])(\d+)$", lambda x: f"player {x[2]}'s {nouns[x[1]]}", axis)
    )


def describe(
    names: Names | GameNames | None, index: Sequence[int], axes: Sequence[str] = "SA"
) -> str:
    """A place in a table, as in "state 2 ('low'), action 0"."""
    names = names or Names()
    return ", ".join(
        f"{noun(axis)} {i}" + (f" ({labels[i]!r})" if (labels := names.along(axis)) else "")
        for i, axis in zip(index, axes, strict=False)
    )
