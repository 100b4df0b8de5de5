"""The payoffs of a repeated game."""

from typing import Any

import numpy as np

from jaxrl_tab.games.repeated._match import two_player
from jaxrl_tab.games.repeated.regions import enforceable_region, feasible_region
from jaxrl_tab.games.security import security_levels
from jaxrl_tab.models.names import GameNames
from jaxrl_tab.plot._canvas import GREY, PLAIN, Axes, add_legend, axes, named

_MOST_LABELS = 12


def payoff_region(game: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the feasible mean payoffs of two players, and those that an equilibrium can enforce.

    The dots are the joint actions, and the cross is the pair of security levels.

    Args:
        game: One `NormalFormGame` of two players, or its payoffs.
        ax: The axes to draw on; by default those of a new figure.
    """
    game = two_player(game)
    if game.batch_shape:
        raise ValueError(
            f"this picture shows one game, not a batch of shape {list(game.batch_shape)}; pick one "
            "by indexing its payoffs, as in tab.NormalFormGame([x[0] for x in game.payoffs])"
        )
    regions = {"feasible": feasible_region(game), "enforceable": enforceable_region(game)}
    ax, names = axes(ax), game.names or GameNames()
    entries: list[tuple[Any, str]] = []
    for (label, region), fill, edge in zip(
        regions.items(), ("0.92", "#a9cbe8"), (GREY, "C0"), strict=True
    ):
        corners = np.asarray(region.vertices).T
        entries.append((ax.fill(*corners, fc=fill, ec=edge, lw=1.5)[0], label))
        if corners.shape[1] == 1:
            ax.plot(*corners, "o", color=edge, ms=12)
    levels = np.asarray(security_levels(game).payoffs)
    entries.append(
        (ax.plot(*levels, "x", color="C3", ms=10, mew=2, zorder=4)[0], "security levels")
    )

    payoffs = np.stack(np.broadcast_arrays(*game.payoffs), -1)
    points, first, counts = np.unique(payoffs.reshape(-1, 2), True, return_counts=True, axis=0)
    ax.plot(*points.T, "o", color="black", ms=4 if len(points) < 200 else 1)
    if len(points) <= _MOST_LABELS:
        for point, index, count in zip(points, first, counts, strict=True):
            joint = map(int, np.unravel_index(index, payoffs.shape[:2]))
            label = ", ".join(map(named, names.actions or (None, None), joint))
            _annotate(ax, label + (f" and {count - 1} more" if count > 1 else ""), point, points)
    for player, axis in enumerate((ax.xaxis, ax.yaxis)):
        who = named(names.players, player) if names.players else f"player {player}"
        axis.set_label_text(f"payoff to {who}", **PLAIN)
    ax.margins(0.12)
    add_legend(ax, entries, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
    return ax


def _annotate(ax: Axes, label: str, point: np.ndarray, points: np.ndarray) -> None:
    """Away from the middle, except that at the far left or right the text runs inwards."""
    right, above = point >= points.mean(0)
    if point[0] in (points[:, 0].min(), points[:, 0].max()):
        right = not right
    place: dict[str, Any] = {"ha": "left" if right else "right", "va": "bottom" if above else "top"}
    offset = (0, 6 if above else -6)
    ax.annotate(
        label, tuple(point), offset, textcoords="offset points", size="small", **place, **PLAIN
    )
