"""Which way each action points on a grid."""

from collections.abc import Sequence

import numpy as np

from jaxrl_tab.models.base import Model
from jaxrl_tab.models.rows import Operator, Successors

Move = str | tuple[float, float] | None

_STEPS = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])
_WORDS = {
    word: step
    for words in (("up", "right", "down", "left"), ("north", "east", "south", "west"))
    for word, step in zip(words, map(tuple, _STEPS), strict=True)
}
_AGREEMENT = 0.75
_MOST_TABULATED = 2**26


def given_moves(moves: Sequence[Move]) -> np.ndarray:
    """`[A, 2]` steps down and to the right, which are 0 for an action without a direction."""
    steps = [_WORDS.get(x.lower(), ()) if isinstance(x, str) else x for x in moves]
    for move, step in zip(moves, steps, strict=True):
        if step is not None and np.shape(step) != (2,):
            raise ValueError(
                f"a move is None, a step (down, right) or one of {', '.join(_WORDS)}, not {move!r}"
            )
    return np.array([(0, 0) if x is None else x for x in steps], float).reshape(-1, 2)


def named_moves(names: Sequence[str] | None) -> np.ndarray | None:
    """Only all four directions count: two alone may mean turns, or up and down a river."""
    steps = [_WORDS.get(x.strip().lower()) for x in names or ()]
    return given_moves(steps) if len(set(steps) - {None}) == len(_STEPS) else None


def outcomes(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """`[S, A, K]` next states, and their chances, which are 0 in rows that do not count."""
    rows = model.rows()
    if isinstance(rows, Operator) and model.num_states**2 * model.num_actions > _MOST_TABULATED:
        raise ValueError("this operator model is too large to tabulate; leave out model=")
    chances = np.asarray(rows.probabilities if isinstance(rows, Successors) else rows.dense())
    targets = rows.states if isinstance(rows, Successors) else np.arange(model.num_states)
    live = np.asarray(model.live())[..., None]
    return np.broadcast_to(targets, chances.shape), np.where(live, chances, 0)


def observed_moves(targets: np.ndarray, chances: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Each action's drift to the four neighbours, if most cells with an open way agree on it.

    So slips to both sides cancel, and neither walls nor a few falls off a cliff count.
    """
    row, column = np.divmod(np.arange(len(targets)), shape[1])
    drift, sure = np.zeros((chances.shape[1], 2)), np.ones(chances.shape[1], bool)
    local = (chances * (targets == np.arange(len(targets))[:, None, None])).sum(2)
    live = chances.sum(2) > 0
    for step in _STEPS:
        y, x = row + step[0], column + step[1]
        inside = (y >= 0) & (y < shape[0]) & (x >= 0) & (x < shape[1])
        neighbour = np.where(inside, y * shape[1] + x, -1)
        reach = (chances * (targets == neighbour[:, None, None])).sum(2)
        local += reach
        for action in range(len(drift)):
            if (seen := reach[reach.any(1) & live[:, action], action]).size:
                drift[action] += np.median(seen) * step
                sure[action] &= np.isclose(seen, np.median(seen)).mean() >= _AGREEMENT
    sure &= (local > 0.999).sum(0) > live.sum(0) / 2
    return np.where(sure[:, None] & (abs(drift) > 1e-4), drift, 0)
