"""Values and policies on a grid."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrl_tab.models.base import Model
from jaxrl_tab.plot._by_state import ByState, by_state
from jaxrl_tab.plot._canvas import GREY, PLAIN, Axes, axes, name_ticks, named, short
from jaxrl_tab.plot._moves import Move, given_moves, named_moves, observed_moves, outcomes

_MOST_MARKED = 64
"""Rows or columns. Past that, a mark is too small to read."""
_BLANK = "0.8"


def grid(
    solution: Any,
    shape: tuple[int, int],
    *,
    model: Model | None = None,
    moves: Sequence[Move] | None = None,
    time: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Colour each cell by its value, and mark its action. The states are in reading order.

    An action is an arrow if its direction is known: from `moves`, from names that include up,
    right, down and left (or the compass points), or from the `model`. Otherwise it is printed.
    A stochastic policy has an arrow for each action, as long as its chance. Grids of more than
    64 rows or columns show only the values.

    Args:
        solution: As for `values`. One extra terminal state at the end is left out.
        shape: The rows and the columns.
        model: The model that was solved. Its walls are then grey and its exits have a square.
            Without it, every cell that is worth 0 whatever the action is grey.
        moves: For each action, a word such as "up", a step `(down, right)`, or None.
        time: Over a horizon, the step to show; by default the first.
        ax: The axes to draw on; by default those of a new figure.
    """
    table = by_state(solution, time)
    count = len(table.values)
    if np.shape(shape) != (2,) or min(shape) < 1:
        raise ValueError(f"shape must be (rows, columns), not {shape}")
    cells = shape[0] * shape[1]
    if cells != count and not (
        cells + 1 == count and (table.indifferent[-1] or table.values[-1] == 0)
    ):
        raise ValueError(f"a {shape[0]} × {shape[1]} grid has {cells} cells for {count} states")
    steps = named_moves(table.action_names) if moves is None else given_moves(moves)
    blank, exits = table.indifferent & (table.values == 0), np.zeros(count, bool)
    if model is not None:
        if not isinstance(model, Model):
            raise TypeError(f"model must be an MDP, not {type(model).__name__}")
        if model.batch_shape:
            raise ValueError("model= is a batch; build the one model that this solution is for")
        if model.num_states != count:
            raise ValueError(f"the model has {model.num_states} states, and the solution {count}")
        targets, chances = outcomes(model)
        ended, entered = ~chances.any((1, 2)), np.isin(np.arange(count), targets[chances > 0])
        blank, exits = ended & ~entered & (table.values == 0), ended & entered
        steps = observed_moves(targets, chances, shape) if steps is None else steps
    if steps is not None and table.actions is not None:
        needed = table.actions.max() + 1 if table.chances is None else table.chances.shape[1]
        if len(steps) < needed:
            raise ValueError(f"there are {len(steps)} moves for {needed} actions")

    ax = axes(ax)
    shown = np.ma.masked_invalid(np.where(blank, np.nan, table.values)[:cells].reshape(shape))
    image = ax.imshow(shown, cmap="viridis", interpolation="nearest", origin="upper")
    ax.set_facecolor(_BLANK)
    ax.grid(False)
    height = max(1, 0.3 * shape[1] / shape[0])  # A flat grid still needs room for the ticks.
    width = 0.04 * max(1, shape[0] / shape[1])
    bar = ax.inset_axes((1 + width, (1 - height) / 2, width, height))
    ax.figure.colorbar(image, cax=bar, label=table.quantity)
    if model is None and blank[:cells].any():
        ax.set_xlabel("grey: worth 0 whatever the action", size="small", color=GREY)
    name_ticks(ax.xaxis, shape[1], None, 12)
    name_ticks(ax.yaxis, shape[0], None, 12)
    if max(shape) <= _MOST_MARKED:
        dark = np.ma.filled(image.norm(shown), 1).ravel() < 0.55
        _mark(ax, table, shape, steps, exits[:cells], np.where(dark, "white", "black"))
    return ax


def _mark(
    ax: Axes,
    table: ByState,
    shape: tuple[int, int],
    steps: np.ndarray | None,
    exits: np.ndarray,
    inks: np.ndarray,
) -> None:
    row, column = np.divmod(np.arange(len(exits)), shape[1])
    room = 0.75 * min(ax.bbox.height / shape[0], ax.bbox.width / shape[1]) * 72 / ax.figure.dpi
    if exits.any():
        size = min(0.4 * room, 14) ** 2
        ax.scatter(column[exits], row[exits], size, "none", marker="s", edgecolors=inks[exits])
    if table.actions is None:
        return
    actions = np.where(exits, -1, table.actions[: len(exits)])
    steps = np.zeros((actions.max() + 2, 2)) if steps is None else steps
    lengths = np.hypot(*steps.T)
    for state in np.flatnonzero((actions >= 0) & (lengths[actions] == 0)):
        label = short(named(table.action_names, actions[state]), 10)
        size = min(11, room / max(1.3, 0.6 * len(label)))
        style = {"ha": "center", "va": "center", "size": size, "color": inks[state]}
        ax.text(column[state], row[state], label, **style, **PLAIN)

    if table.chances is None:
        weights, pivot = 0.6 * (actions[:, None] == np.arange(len(steps))), "middle"
    else:
        weights, pivot = 0.48 * table.chances[: len(exits)] * (actions >= 0)[:, None], "tail"
    cell, action = np.nonzero((weights > 0.02) & (lengths[: weights.shape[1]] > 0))
    if cell.size:
        down, right = steps[action].T / lengths[action] * weights[cell, action]
        units: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1, "units": "xy"}
        units |= {"width": 0.055, "headwidth": 4, "headlength": 4, "headaxislength": 3.6}
        ax.quiver(column[cell], row[cell], right, down, color=inks[cell], pivot=pivot, **units)
