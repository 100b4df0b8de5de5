"""Cut sequences into windows of a history and the steps that follow it, on the host."""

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


def read_windows(
    actions: Any,
    observations: Any,
    lengths: Any,
    propensities: Any,
    num_actions: int | None,
    num_observations: int | None,
    behind: int,
    ahead: int,
) -> Windows:
    given = {"actions": actions, "observations": observations, "propensities": propensities}
    arrays = {name: np.asarray(x) for name, x in given.items() if x is not None}
    shapes = {name: (x.shape, ("step",)) for name, x in arrays.items()}
    batch = check_shapes(shapes | {"lengths": (np.shape(lengths), ())})
    steps = arrays["actions"].shape[-1]
    arrays = {name: np.broadcast_to(x, (*batch, steps)) for name, x in arrays.items()}
    lengths = np.broadcast_to(steps if lengths is None else lengths, batch)
    _count("lengths", lengths, np.True_, steps + 1)
    counted = np.arange(steps) < lengths[..., None]
    if not counted[..., ahead - 1 :].any():
        raise InvalidModelError(f"learning needs a sequence of at least {ahead} steps")
    choices = _count("actions", arrays["actions"], counted, num_actions)
    sights = _count("observations", arrays["observations"], counted, num_observations)
    symbols = choices * sights
    if behind + ahead > 25 or (symbols + 1) ** behind * symbols**ahead > MOST_COUNTS:
        raise ValueError(
            f"windows of {behind + ahead} steps with {choices} actions and {sights} observations "
            f"need more than {MOST_COUNTS:,} counts; lower history_length or test_length"
        )
    if not (taken := np.bincount(arrays["actions"][counted], minlength=choices)).all():
        raise InvalidModelError(f"action {taken.argmin()} is never taken, so cannot be learned")

    line = arrays["actions"].astype(np.int32) * sights + arrays["observations"].astype(np.int32)
    line = np.pad(line, [(0, 0)] * len(batch) + [(behind, 0)], constant_values=symbols)
    whole = counted[..., ahead - 1 :]
    starts, codes = whole.shape[-1], np.zeros(whole.shape, np.int32)
    for offset in range(behind + ahead):
        codes = codes * (symbols + (offset < behind)) + line[..., offset : offset + starts]
    weights = None
    if propensities is not None:
        chances = np.where(counted, arrays["propensities"], 1).astype(float)
        _refuse("propensities", chances, ~((chances > 0) & (chances <= 1)), "above 0 and at most 1")
        ratios = np.lib.stride_tricks.sliding_window_view(1 / (choices * chances), ahead, -1)
        weights = ratios.prod(-1)[whole]
    return Windows(choices, sights, (symbols + 1) ** behind, ahead, codes[whole], weights)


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
