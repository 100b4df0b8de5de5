"""The zero-sum matrix games of every state, and bounds on their values."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_tab.games._minimax.certificate import Game, Vertex
from jaxrl_tab.games._minimax.plan import find
from jaxrl_tab.mdp._search.certificate import unit_error


class Stages(NamedTuple):
    vertex: Vertex
    value: Array
    upper: Array
    """`[S]` the most that any row can earn against the column strategy."""
    lower: Array


def solve_stages(table: Array, error: Array, masks: tuple[Array, ...], slack: Array) -> Stages:
    """For `[S, A·B]` payoffs known to within `error`, to an exploitability of `slack`."""
    rows, columns = masks
    legal = rows[:, :, None] & columns[:, None]
    table, error = (jnp.where(legal, x.reshape(legal.shape), 0) for x in (table, error))
    found = jax.vmap(lambda *x: find(Game(*x, slack)))(table, rows, columns)
    x, y = found.vertex[:2]

    def best_reply(table: Array, error: Array, mix: Array, allowed: Array) -> Array:
        unit, terms = unit_error(table), mix.shape[1]
        earned = (mix[:, None] * (table + (error + (terms + 2) * unit * jnp.abs(table)))).sum(2)
        best = jnp.where(allowed, earned, -jnp.inf).max(1)
        return best + (terms + 3) * unit * jnp.abs(best)  # The mix sums to 1 only so nearly.

    upper, lower = best_reply(table, error, y, rows), -best_reply(-table.mT, error.mT, x, columns)
    return Stages(found.vertex, jnp.clip(found.value, lower, upper), upper, lower)
