"""What the problems on a grid share."""

from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

Cell = tuple[int, int]
"""A row, counted from the top, and a column."""

MOVES = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}
END = "end"
"""The name of the terminal state, which comes last."""
WALL, START = "#", "S"
RESERVED = "#S.F"
"""The letters of a map that are not exits."""


def describe_pair(first: Cell, second: Cell) -> str:
    return "A({},{}) B({},{})".format(*first, *second)


@jax.jit
def table_of(successors: ArrayLike, chances: ArrayLike) -> Array:
    """`[S, A, B, S]` transitions from `[S, A, B, K]` successors of K events with `[K]` chances."""
    successors, chances = jnp.asarray(successors), jnp.asarray(chances)
    states = jnp.arange(len(successors), dtype=successors.dtype).reshape(1, 1, 1, -1)
    return sum(
        (jnp.where(successors[..., k, None] == states, x, 0) for k, x in enumerate(chances)),
        jnp.zeros((), chances.dtype),
    )


def read_map(layout: str | Sequence[str], exits: Iterable[str]) -> np.ndarray:
    """The map as a table of capital letters."""
    known = RESERVED + "".join(exits)
    rows: list[list[str]] = []
    for number, line in enumerate(layout.splitlines() if isinstance(layout, str) else layout, 1):
        row = list("".join(line.split()).upper())
        if unknown := [x for x in row if x not in known]:
            raise ValueError(
                f"line {number} of the map has {unknown[0]!r}, which is none of {known!r}"
            )
        if row and rows and len(row) != len(rows[0]):
            raise ValueError(
                f"line {number} of the map has {len(row)} cells, but the first has {len(rows[0])}"
            )
        if row:
            rows.append(row)
    if not rows:
        raise ValueError("the map is empty")
    return np.array(rows)


def successors_on(grid: np.ndarray) -> np.ndarray:
    """`[S, A]`: where each move leads without slipping."""
    index = np.arange(grid.size).reshape(grid.shape)
    open_cells = np.pad(np.where(grid == WALL, -1, index), 1, constant_values=-1)
    row, column = np.indices(grid.shape) + 1
    targets = np.stack(
        [open_cells[row + down, column + right] for down, right in MOVES.values()], -1
    )
    return np.where(targets < 0, index[..., None], targets).reshape(grid.size, -1)
