"""Finish a game that the quick search left unsettled."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.chunks import anywhere
from jaxrl_tab._core.driver import select
from jaxrl_tab._core.precision import roundoff
from jaxrl_tab._core.status import Status
from jaxrl_tab.games._minimax import pivoting
from jaxrl_tab.games._minimax.certificate import Found, Game, judge, normalise, where_legal

_ATTEMPTS = 6


def finish(game: Game, earlier: Found) -> Found:
    """Search again with more digits, and with δ set by the payoffs in play once those are known."""
    normalised, patience = normalise(game), pivoting.usual_steps(*game.payoffs.shape)
    own, other = normalised.ceilings[:, None], normalised.ceilings[None]
    ranks = ((other < own) | jnp.tril(other == own, -1)).sum(1)  # A sort would not fuse.

    def attempt(carry: Any) -> Any:
        best, attempts, running, swamped = carry
        scale = jnp.where(best.status == Status.CONVERGED.value, 16 * best.focus, 1)
        # With so large a δ, a game that has stopped makes no pivot.
        noise = jnp.where(running, pivoting.noise_level(scale.dtype) * scale, 8)
        # Rounding depends on the path, so each attempt starts from the next best column.
        column = (ranks == attempts % (normalised.ceilings < 4).sum()).argmax()
        start = pivoting.opening(game, normalised, column.astype(jnp.int32), wide=True)
        end, steps = pivoting.walk(start, noise, 100 * patience, patience)
        found = judge(game, normalised, end.vertex(best.vertex.steps + steps))
        better = running & (found.exploitability < jnp.nan_to_num(best.exploitability, nan=jnp.inf))
        best = select(better, found, best)
        swamped &= _is_swamped(game, normalised.table, found)
        return best, attempts + 1, running & ~best.settled, swamped

    start = (earlier, jnp.int32(0), ~earlier.settled, ~earlier.settled)
    best, *_, swamped = lax.while_loop(
        lambda x: anywhere(x[2]) & (x[1] < _ATTEMPTS), attempt, start
    )
    return best._replace(
        status=jnp.where(swamped & ~best.settled, Status.STALLED.value, best.status)
    )


def _is_swamped(game: Game, table: Array, found: Found) -> Array:
    """Whether a few huge payoffs hide an exploitability that is large beside most of the others."""
    x, y = found.vertex[:2]
    doubt = 8 * roundoff(table.dtype) * jnp.abs(table)  # From rounding the probabilities.
    upper = where_legal(game.rows, ((table - doubt) * y[None]).sum(1), -jnp.inf).max()
    lower = where_legal(game.columns, ((table + doubt) * x[:, None]).sum(0), jnp.inf).min()
    votes = jnp.where(table == 0, 0, jnp.sign(upper - lower - 1e-2 * jnp.abs(table)))
    return votes.sum() > 0
