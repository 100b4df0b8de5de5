"""Read an MDP from a table with a row for each transition."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxrl_tab._core.precision import requested_dtype
from jaxrl_tab.io._amounts import amounts, is_empty
from jaxrl_tab.io._cells import COLUMNS, Cells, csv_cells, frame_cells
from jaxrl_tab.io._labels import (
    START,
    TERMINAL,
    check_actions,
    check_rowless,
    check_unentered,
    numbered,
)
from jaxrl_tab.io._text import FormatError
from jaxrl_tab.models.mass import MASS_TOLERANCE
from jaxrl_tab.models.mdp import MDP
from jaxrl_tab.models.names import Names
from jaxrl_tab.models.sparse import SparseMDP

_ALWAYS_DENSE = 2**20
_MOST_ENTRIES, _MOST_PER_ROW = 2**26, 16


class _Moves(NamedTuple):
    """The rows that are transitions. A pair is state·A + action."""

    pair: np.ndarray
    successor: np.ndarray
    chance: np.ndarray
    reward: np.ndarray


def from_table(
    frame: Any, *, discount: ArrayLike, dtype: DTypeLike | None = None
) -> MDP | SparseMDP:
    """The MDP in a table with the columns state, action, next_state, probability and reward.

    Each row is one outcome of an action, with its own reward. An action without rows in a state is
    illegal there. A state without rows is terminal, with a warning in case it is a slip; declare it
    by a row with only that state and the action "terminal". Numbered states and actions come in
    numeric order, and the others follow as they first appear. A large table gives a `SparseMDP`.

    Args:
        frame: A pandas or polars data frame, or a dict of columns. Messages count its rows from 0.
        discount: `[...]`.
        dtype: float32 or float64.

    Example:
        >>> columns = {
        ...     "state": ["good", "good", "worn", "worn"],
        ...     "action": ["run", "run", "run", "fix"],
        ...     "next_state": ["good", "worn", "worn", "good"],
        ...     "probability": [0.75, 0.25, 1, 1],
        ...     "reward": [8, 4, 1, -5],
        ... }
        >>> machine = tab.from_table(columns, discount=0.9)
        >>> machine.names.actions, machine.legal.tolist()
        (('run', 'fix'), [[True, False], [True, True]])
    """
    return _model(frame_cells(frame), discount, requested_dtype(dtype))


def read_table(content: bytes, dtype: np.dtype, discount: ArrayLike | None) -> MDP | SparseMDP:
    cells = csv_cells(content)
    if discount is None:
        raise FormatError("a table holds no discount, so give one, such as discount=0.95")
    return _model(cells, discount, dtype)


def _model(cells: Cells, discount: ArrayLike, dtype: np.dtype) -> MDP | SparseMDP:
    states, both = numbered(cells.columns[0] + cells.columns[2])
    actions, action = numbered(cells.columns[1])
    state, successor = named = both.reshape(2, -1)
    moves, starts, ends = _kinds(cells, state, action, successor, actions)
    chance, reward = amounts(cells, np.stack([moves | starts, moves]), dtype)
    used, action = np.unique(action[moves], return_inverse=True)
    actions = [actions[i] for i in used]
    check_actions(cells, np.flatnonzero(moves), actions, action)
    pair = state[moves] * len(actions) + action
    dense = _fits_dense(pair, states, actions)
    legal = np.zeros((len(states), len(actions)), bool)
    legal.flat[pair] = True

    def by_state(index: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(index, weights, len(states))

    chance[moves] /= _totals(cells, moves, pair, chance, successor, dtype)
    chance[starts] /= _totals(cells, starts, 0 * state[starts], chance, state, dtype)
    own_rows = by_state(state[moves | ends])
    for i in np.flatnonzero(ends & (own_rows[state] > 1))[:1]:
        own = np.flatnonzero((state == state[i]) & ~starts)
        cells.fail(own, f"{states[state[i]]!r} is declared terminal, but has other rows")
    check_rowless(cells, states, named, own_rows > 0, strict=bool(ends.any()))
    entered = by_state(successor[moves]) + by_state(state[starts]) > 0
    check_unentered(cells, states, state, entered, legal)

    terminal = ~legal.any(1)
    legal[terminal] = True
    optional = {
        "terminal": terminal,
        "terminal_values": by_state(state[ends], reward[ends]).astype(dtype),
        "initial": by_state(state[starts], chance[starts]).astype(dtype),
    }
    fields: dict[str, Any] = {field: x for field, x in optional.items() if x.any()}
    fields |= {"legal": None if legal.all() else legal, "names": Names(states, actions)}
    listed = _Moves(pair, successor[moves], chance[moves], reward[moves])
    fields |= _arrays(listed, len(states), len(actions), dense, dtype)
    return (MDP if dense else SparseMDP)(discount=jnp.asarray(discount, dtype), **fields)


def _kinds(
    cells: Cells, state: np.ndarray, action: np.ndarray, successor: np.ndarray, actions: list[str]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows that are transitions, starts and terminal states. Any other must be empty."""
    moves = (state >= 0) & (action >= 0) & (successor >= 0)
    words = np.array([*(x.casefold() for x in actions), ""], object)
    starts, ends = (
        (words == x)[action] & (state >= 0) & (successor < 0) for x in (START, TERMINAL)
    )
    for i in np.flatnonzero(~(moves | starts | ends)).tolist():
        if not all(is_empty(column[i]) for column in cells.columns):
            lacking = "state" if state[i] < 0 else "action" if action[i] < 0 else "next_state"
            cells.fail(i, f"the {lacking} is missing")
    for i in np.flatnonzero(starts | ends).tolist():
        word, column = (START, 4) if starts[i] else (TERMINAL, 3)
        if not is_empty(cells.columns[column][i]):
            cells.fail(i, f"a {word!r} row has no {COLUMNS[column]}; is its next_state missing?")
    if not moves.any():
        raise FormatError("the table has no transitions")
    return moves, starts, ends


def _fits_dense(pair: np.ndarray, states: list[str], actions: list[str]) -> bool:
    """Whether a dense table is small, or no larger than lists of successors."""
    pairs, counts = np.unique(pair, return_counts=True)
    size, width = len(states) * len(actions), int(counts.max())
    dense = size * len(states) <= _ALWAYS_DENSE or len(states) <= 2 * width
    entries = size * (len(states) if dense else width)
    if entries > (limit := max(_MOST_ENTRIES, _MOST_PER_ROW * len(pair))):
        state, action = divmod(int(pairs[counts.argmax()]), len(actions))
        raise FormatError(
            f"{len(states):,} states and {len(actions):,} actions, each with room for the "
            f"{width:,} rows of state {states[state]!r}, action {actions[action]!r}, need "
            f"{entries:,} entries, and the limit is {limit:,}; let states share the names of "
            "their actions, or use an OperatorMDP"
        )
    return dense


def _totals(
    cells: Cells,
    rows: np.ndarray,
    group: np.ndarray,
    chance: np.ndarray,
    outcome: np.ndarray,
    dtype: np.dtype,
) -> np.ndarray:
    """The sum of each row's group, which must be near 1. It is 1 if only rounding is to blame."""
    totals = np.bincount(group, chance[rows])[group]
    for i in np.flatnonzero(abs(totals - 1) > MASS_TOLERANCE * (1 + 1e-9))[:1]:
        own, hint = np.flatnonzero(rows)[group == group[i]], ""
        if totals[i] > 1 and len(np.unique(outcome[own])) < len(own):
            hint = "; is a row there twice?"
        elif abs(totals[i] - 1) <= min(0.005 * len(own), 0.05):
            hint = "; if they were rounded, save more digits, or write fractions such as 1/3"
        state, action = (str(column[own[0]]).strip() for column in cells.columns[:2])
        moving = not is_empty(cells.columns[2][own[0]])
        subject = f"state {state!r}, action {action!r}" if moving else "the start"
        cells.fail(own, f"the probabilities of {subject} sum to {totals[i]:.7g}, not 1{hint}")
    return np.where(abs(totals - 1) > 4 * np.finfo(dtype).eps, totals, 1)


def _arrays(moves: _Moves, states: int, actions: int, dense: bool, dtype: Any) -> dict[str, Any]:
    """The transitions and rewards. In a dense table, rows with one successor pay their mean."""
    order = np.argsort(moves.pair, kind="stable")
    order = order[moves.chance[order] > 0]
    pair, successor, chance, reward = (x[order] for x in moves)
    column = successor if dense else np.arange(len(pair)) - np.searchsorted(pair, pair)
    width = states if dense else int(column.max()) + 1
    places, first, same = np.unique(pair * width + column, True, True)

    def spread(entries: np.ndarray, kind: Any = dtype) -> np.ndarray:
        table = np.zeros(states * actions * width, kind)
        table[places] = entries
        return table.reshape(states, actions, width)

    mass, rewards = np.bincount(same, chance), np.zeros(states * actions)
    fields = {"transitions" if dense else "probabilities": spread(mass)}
    if not dense:
        fields["successors"] = spread(successor, np.int32)
    rewards[pair] = reward
    if (rewards[pair] != reward).any():
        # With the mean in `rewards`, that field alone gives the right values, and can be scaled.
        rewards = np.bincount(pair, chance * reward, len(rewards)).astype(dtype)
        fields["transition_rewards"] = spread(
            np.bincount(same, chance * reward) / mass - rewards[pair[first]]
        )
    return fields | {"rewards": rewards.reshape(states, actions).astype(dtype)}
