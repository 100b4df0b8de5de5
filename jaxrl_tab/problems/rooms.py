"""Four rooms joined by hallways, after Sutton, Precup and Singh (1999)."""

import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxrl_tab.mdp.options import subgoal_options
from jaxrl_tab.models.mdp import MDP
from jaxrl_tab.models.options import Options
from jaxrl_tab.problems._grids import WALL, Cell
from jaxrl_tab.problems.grid import grid_world

_MAP = np.array(
    [
        list(row)
        for row in """
        aaaaa#bbbbb
        aaaaa#bbbbb
        aaaaa0bbbbb
        aaaaa#bbbbb
        aaaaa#bbbbb
        #3####bbbbb
        ddddd###1##
        ddddd#ccccc
        ddddd#ccccc
        ddddd2ccccc
        ddddd#ccccc
        """.split()  # noqa: SIM905
    ]
)
"""The rooms clockwise, with hallway i between room i and the next."""


def four_rooms(
    *,
    goal: Cell = (6, 8),
    discount: ArrayLike = 0.9,
    slip: ArrayLike = 1 / 3,
    dtype: DTypeLike | None = None,
) -> MDP:
    """An 11×11 `grid_world` that starts anywhere. The goal, by default a hallway, is worth 1."""
    if tuple(goal) not in zip(*np.nonzero(_MAP != WALL), strict=True):
        raise ValueError(
            f"the goal must be the row and column of a cell that is no wall, not {goal}"
        )
    cells = np.where(_MAP == WALL, WALL, ".")
    cells[tuple(goal)] = "G"
    return grid_world(list(map("".join, cells)), discount=discount, slip=slip, dtype=dtype)


def hallway_options(rooms: MDP) -> Options:
    """Eight options of `four_rooms`, which cross each room to each of its two hallways."""
    cells, goals, regions = _MAP.ravel(), [], []
    for index, room in enumerate("abcd"):
        hallways = str(index), str((index - 1) % 4)
        goals += [cells == hallway for hallway in hallways]
        regions += [np.isin(cells, [room, *hallways])] * 2
    return subgoal_options(rooms, np.array(goals), np.array(regions))
