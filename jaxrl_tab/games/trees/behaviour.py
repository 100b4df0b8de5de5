"""What one player does at each information set."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping

import numpy as np
from jax import Array

from jaxrl_tab._core.pytree import STATIC, pytree
from jaxrl_tab.games.trees.structure import InformationSet


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class Behaviour(Mapping[str, dict[str, Array]]):
    """One player's behaviour strategy: `behaviour[set][action]` is a `[...]` probability.

    An information set goes by its `knows`, or else by the path to its node, as in "/bet". Printing
    the behaviour in one game lists the actions that it takes.

    Attributes:
        probabilities: `[..., M]` for each action of the first set, then of the second, and so on.
        sets: The player's information sets, in the order that they were first written.
    """

    probabilities: Array
    sets: tuple[InformationSet, ...] = dataclasses.field(metadata=STATIC, repr=False)

    @functools.cached_property
    def _columns(self) -> dict[str, dict[str, int]]:
        columns = itertools.count()
        return {x.name: {action: next(columns) for action in x.actions} for x in self.sets}

    def __getitem__(self, name: str) -> dict[str, Array]:
        if str(name) not in self._columns:
            raise KeyError(f"{name!r} is none of the sets, which begin {list(self)[:8]}")
        return {
            action: self.probabilities[..., i] for action, i in self._columns[str(name)].items()
        }

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self.sets)

    def __str__(self) -> str:
        try:
            (chances,) = np.asarray(self.probabilities).reshape(-1, self.probabilities.shape[-1])
        except (TypeError, ValueError):
            return repr(self)

        def taken(columns: dict[str, int]) -> str:
            shown = ((action, f"{chances[i]:.3g}") for action, i in columns.items())
            return ", ".join(x if p == "1" else f"{x} {p}" for x, p in shown if p != "0")

        return "\n".join(f"{name}: {taken(columns)}" for name, columns in self._columns.items())
