"""The zero-sum matrix games of every state, and bounds on their values."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.lanes import largest, side_by_side, total_over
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
    shape = (len(table), *(mask.shape[1] for mask in masks))
    table, error = table.reshape(shape), error.reshape(shape)
    found = jax.vmap(find)(Game(table, masks[0], masks[1], jnp.full(shape[0], slack)))
    unit, terms = unit_error(table), max(shape[1:])
    table, error, x, y, rows, columns = map(side_by_side, (table, error, *found.vertex[:2], *masks))

    def best_reply(sign: int, axis: int, mix: Array, allowed: Array) -> Array:
        def term(payoff: Array, error: Array, chance: Array) -> Array:
            most = sign * payoff + (error + (terms + 2) * unit * jnp.abs(payoff))
            return jnp.where(chance > 0, chance * most, 0)

        best = largest(jnp.where(allowed, total_over(axis, term, table, error, mix), -jnp.inf))
        return sign * (best + (terms + 3) * unit * jnp.abs(best))  # The mix only nearly sums to 1.

    upper, lower = best_reply(1, 1, y[None], rows), best_reply(-1, 0, x[:, None], columns)
    return Stages(found.vertex, jnp.clip(found.value, lower, upper), upper, lower)
