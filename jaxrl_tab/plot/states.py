"""The value and the action of each state."""

from typing import Any

import numpy as np

from jaxrl_tab.plot._by_state import ByState, by_state
from jaxrl_tab.plot._canvas import GREY, Axes, axes, name_ticks

_MOST_ROWS = 26
_ACTION_SHARE = 0.3
"""Of the height, for many states."""


def values(solution: Any, *, time: int | None = None, ax: Axes | None = None) -> Axes:
    """Draw each state's value and action: a row each if they are few, and otherwise two tracks.

    A stochastic policy shows its likeliest action. Where all actions are worth the same, as in a
    terminal state, none is shown.

    Args:
        solution: One solution or evaluation of an MDP, one run of `train`, or a zero-sum game's
            solution, with the row player's policy. For the average reward it draws the bias, or
            the gain if that differs between states, and under constraints the discounted visits.
        time: Over a horizon, the step to show; by default the first.
        ax: The axes to draw on; by default those of a new figure.
    """
    table = by_state(solution, time)
    return draw(table, axes(ax))


def draw(table: ByState, ax: Axes) -> Axes:
    (_rows if len(table.values) <= _MOST_ROWS else _tracks)(table, ax)
    return ax


def _rows(table: ByState, ax: Axes) -> None:
    states = np.arange(len(table.values))
    ranks = np.zeros_like(states) if table.actions is None else table.actions
    used = np.unique(ranks[ranks >= 0])
    # Colours come round again after ten, which would join actions that differ.
    colours = [GREY if x < 0 else f"C{used.searchsorted(x) * (len(used) <= 10)}" for x in ranks]
    ax.scatter(table.values, states, c=colours, zorder=3)
    for state in states[~np.isfinite(table.values)]:
        place = ax.get_yaxis_transform()
        ax.text(0.5, state, table.values[state], transform=place, va="center", color=GREY)
    name_ticks(ax.yaxis, len(states), table.state_names, _MOST_ROWS)
    ax.set(xlabel=table.quantity, ylabel="state", ylim=(len(states) - 0.5, -0.5))
    ax.grid(axis="y", color="0.9")
    if table.actions is not None:
        side = ax.secondary_yaxis("right")
        name_ticks(side.yaxis, len(states), list(map(table.choice, states.tolist())), _MOST_ROWS)
        side.set_ylabel("action")


def _tracks(table: ByState, ax: Axes) -> None:
    count = len(table.values)
    dots: dict[str, Any] = {"ls": "", "marker": "o", "mew": 0, "rasterized": count > 2_000}
    dots["ms"] = np.clip(60 / count**0.5, 0.8, 4)
    ax.plot(table.values, **dots)
    name_ticks(ax.xaxis, count, table.state_names, 8)
    lost = np.count_nonzero(~np.isfinite(table.values))
    ax.set_xlabel("state" + f" ({lost:,} with no finite value)" * bool(lost))
    ax.set_ylabel(table.quantity)
    if table.actions is None or (table.actions < 0).all():
        return
    # The actions get the bottom of the same axes, so the picture stays within its place.
    low, high = ax.get_ylim()
    ax.set_yticks([x for x in ax.get_yticks() if low <= x <= high])
    ax.set_ylim(high - (high - low) / (1 - _ACTION_SHARE), high)
    track = ax.inset_axes((0, 0, 1, _ACTION_SHARE), sharex=ax)
    used = table.actions[table.actions >= 0]
    first, last = used.min(), used.max()
    heights = np.where(table.actions < 0, np.nan, table.actions - first)
    track.plot(heights, color="C1", **dots)
    labels = (table.action_names or [str(x) for x in range(last + 1)])[first : last + 1]
    track.yaxis.tick_right()
    track.yaxis.set_label_position("right")
    name_ticks(track.yaxis, len(labels), labels, 6)
    margin = 0.5 + 0.05 * len(labels)
    track.set_ylim(-margin, len(labels) - 1 + margin)
    track.set_ylabel("action" if table.chances is None else "likeliest action")
    track.tick_params(bottom=False, labelbottom=False)
