"""Cut sequences into windows of a history and the steps that follow it, on the host."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrl_tab._core.arrays import check_kind
from jaxrl_tab._core.shapes import check_shapes
from jaxrl_tab._core.status import InvalidModelError

MOST_COUNTS = 2**25


class Windows(NamedTuple):
    """A step is the symbol a·Z + z. In a history, the symbol A·Z is a step before the start."""

    actions: int
    observations: int
    histories: int
    """How many there can be."""
    ahead: int
    """The steps after the history."""
    codes: np.ndarray
    """`[N]` the symbols of each window as the digits of one number, the earliest first."""
    weights: np.ndarray | None
    """`[N]` how much likelier its later actions are under the uniform policy."""

    @property
    def symbols(self) -> int:
        return self.actions * self.observations

    def tally(self, steps: int, chosen: Any = slice(None)) -> np.ndarray:
        """`[histories, symbols ** steps]` counts of each history and the first steps after it."""
        codes = self.codes[chosen] // self.symbols ** (self.ahead - steps)
        weights = None if self.weights is None else self.weights[chosen]
        counts = np.bincount(codes, weights, self.histories * self.symbols**steps)
        return counts.reshape(self.histories, -1).astype(float)

    def conditionals(self, steps: int, chosen: Any = slice(None)) -> np.ndarray:
        """In the shape of `tally`, P(the steps' observations | the history, their actions).

        It is the product of each step's chance, given all before it, and the policy cancels from
        each factor. One more count, shared out as over all histories, fills gaps in the data.
        """
        level = self.tally(steps, chosen)
        chances = np.ones_like(level)
        for _ in range(steps):
            level = level.reshape(self.histories, -1, self.actions, self.observations)
            pooled = level.sum(0) + 1 / self.observations
            factor = level + pooled / pooled.sum(-1, keepdims=True)
            factor /= factor.sum(-1, keepdims=True)
            chances.reshape(*level.shape, -1)[...] *= factor[..., None]
            level = level.sum((2, 3))
        return chances


class Log(NamedTuple):
    """N checked sequences."""

    num_actions: int
    num_observations: int
    actions: np.ndarray
    """`[N, T]`, like the rest."""
    observations: np.ndarray
    counted: np.ndarray
    propensities: np.ndarray | None

    def table_size(self, behind: int, ahead: int) -> int:
        symbols = max(2, self.num_actions * self.num_observations)
        return (symbols + 1) ** min(behind, 99) * symbols ** min(ahead, 99)

    def windows(self, behind: int, ahead: int) -> Windows:
        sizes, whole = (self.num_actions, self.num_observations), self.counted[:, ahead - 1 :]
        if self.table_size(behind, ahead) > MOST_COUNTS:
            raise ValueError(
                f"windows of {behind + ahead} steps with {sizes[0]} actions and {sizes[1]} "
                f"observations need more than {MOST_COUNTS:,} counts, which is the limit"
            )
        if not whole.any():
            raise InvalidModelError(f"learning needs a sequence of at least {ahead} steps")
        symbols, line = math.prod(sizes), self.actions * sizes[1] + self.observations
        line = np.pad(line, [(0, 0), (behind, 0)], constant_values=symbols)
        codes, weights = np.zeros(whole.shape, np.int32), None
        for offset in range(behind + ahead):
            codes = codes * (symbols + (offset < behind)) + line[:, offset:][:, : whole.shape[1]]
        if self.propensities is not None:
            ratios = 1 / (self.num_actions * self.propensities)
            weights = np.lib.stride_tricks.sliding_window_view(ratios, ahead, 1).prod(-1)[whole]
        return Windows(*sizes, (symbols + 1) ** behind, ahead, codes[whole], weights)


def read_log(
    actions: Any, observations: Any, lengths: Any, propensities: Any, sizes: Sequence[int | None]
) -> Log:
    """`sizes` holds the numbers of actions and observations, where they are known."""
    given = {"actions": actions, "observations": observations}
    given |= {} if propensities is None else {"propensities": propensities}
    shapes = {name: (np.shape(x), ("step",)) for name, x in given.items()}
    batch = check_shapes(shapes | {"lengths": (np.shape(lengths), ())})
    steps = np.shape(actions)[-1]
    lengths = np.broadcast_to(steps if lengths is None else lengths, batch)
    _count("lengths", lengths, np.True_, steps + 1)
    counted = np.arange(steps) < lengths[..., None]
    actions, observations = (np.broadcast_to(x, counted.shape) for x in (actions, observations))
    choices = _count("actions", actions, counted, sizes[0])
    sights = _count("observations", observations, counted, sizes[1])
    taken = np.bincount(np.minimum(actions[counted].astype(int), counted.size))
    if (missing := int(np.append(taken, 0).argmin())) < choices:
        raise InvalidModelError(f"action {missing} is never taken, so it cannot be learned")
    if propensities is not None:
        chances = np.where(counted, propensities, 1).astype(float)
        _refuse("propensities", chances, ~((chances > 0) & (chances <= 1)), "above 0 and at most 1")
        propensities = chances.reshape(-1, steps)
    actions, observations = (x.reshape(-1, steps).astype(np.int32) for x in (actions, observations))
    return Log(choices, sights, actions, observations, counted.reshape(-1, steps), propensities)


def _count(name: str, indices: np.ndarray, counted: Any, count: int | None) -> int:
    """How many values the indices can take."""
    check_kind(name, indices, "indices")
    count = int(indices.max(where=counted, initial=0)) + 1 if count is None else int(count)
    _refuse(name, indices, counted & ((indices < 0) | (indices >= count)), f"0 to {count - 1}")
    return count


def _refuse(name: str, array: np.ndarray, wrong: np.ndarray, allowed: str) -> None:
    if wrong.any():
        place = np.argwhere(wrong)[0].tolist()
        raise InvalidModelError(f"{name}{place or ''} is {array[*place]}, but must be {allowed}")
