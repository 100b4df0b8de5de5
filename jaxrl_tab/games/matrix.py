"""Two-player zero-sum games in normal form."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl_tab._core.pytree import pytree
from jaxrl_tab._core.simplex import Program, maximise
from jaxrl_tab._core.status import Judged
from jaxrl_tab.games._frontend import Given, Task, run


@pytree
@dataclasses.dataclass(frozen=True, kw_only=True)
class Minimax(Judged):
    value: Array
    row_strategy: Array
    column_strategy: Array
    exploitability: Array
    steps: Array
    status: Array


def minimax(payoffs: ArrayLike, *, legal: Any = None) -> Minimax:
    return run(
        Task(_one),
        payoffs=Given(payoffs, ("A0", "A1")),
        legal=Given(legal, [("A0",), ("A1",)], False),
    )


def _one(payoffs: Array, legal: Any = (None, None)) -> Minimax:
    return solve_matrix(payoffs, *legal)


def solve_matrix(
    payoffs: Array, rows: Array | None = None, columns: Array | None = None
) -> Minimax:
    """One game, with the masks of its legal rows and columns."""
    m, n = payoffs.shape
    rows = jnp.ones(m, bool) if rows is None else rows
    columns = jnp.ones(n, bool) if columns is None else columns
    payoffs = jnp.where(rows[:, None] & columns[None], payoffs, 0)
    low, span = payoffs.min(), jnp.ptp(payoffs)
    span = jnp.where(span > 0, span, 1)
    best = maximise(
        Program(
            jnp.ones_like(payoffs[0]),
            (payoffs - low) / span + 1,
            jnp.where(rows, jnp.ones_like(payoffs[:, 0]), jnp.inf),
            usable=columns,
        )
    )
    x, y = best.dual / best.dual.sum(), best.primal / best.primal.sum()
    gap = (
        jnp.where(rows, (payoffs * y[None]).sum(1), -jnp.inf).max()
        - jnp.where(columns, (payoffs * x[:, None]).sum(0), jnp.inf).min()
    )
    return Minimax(
        value=(x[:, None] * payoffs * y[None]).sum(),
        row_strategy=x,
        column_strategy=y,
        exploitability=gap,
        steps=best.steps,
        status=best.status,
    )
