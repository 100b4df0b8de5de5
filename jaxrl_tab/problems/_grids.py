"""What the problems on a grid share."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

Cell = tuple[int, int]
"""A row, counted from the top, and a column."""

MOVES = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}
END = "end"
"""The name of the terminal state, which comes last."""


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
