"""The equations of an equilibrium with known supports, and the derivatives that they imply.

Each player is indifferent among the actions in the support, plays no other, and has probabilities
that sum to 1. The unknowns are every player's probabilities end to end, and then the n payoffs.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrl_tab._core.driver import select
from jaxrl_tab._core.implicit import own_value
from jaxrl_tab._core.lanes import largest
from jaxrl_tab._core.precision import contract, finite
from jaxrl_tab.games.incentives import Arrays, Incentives, averaged


class Found(NamedTuple):
    """The best strategies of a search so far."""

    strategies: Arrays
    supports: Arrays
    regret: Array
    """`[n]` in payoffs."""
    error: Array
    """The largest ratio of a regret to its tolerance."""
    steps: Array
    attempts: Array

    @staticmethod
    def blank(table: Array, batch: tuple[int, ...] = ()) -> "Found":
        """For games with tables like this."""
        strategies = tuple(jnp.zeros((*batch, n), table.dtype) for n in table.shape)
        regret, zero = jnp.zeros((*batch, table.ndim), table.dtype), jnp.zeros(batch, jnp.int32)
        error = jnp.full(batch, jnp.inf, table.dtype)
        return Found(strategies, tuple(x > 0 for x in strategies), regret, error, zero, zero)

    def improved(
        self, game: Incentives, strategies: Arrays, supports: Arrays, tol: Array | None = None
    ) -> "Found":
        """With these strategies instead, unless they are worse."""
        strategies, supports = lax.optimization_barrier((strategies, supports))
        regret = lax.optimization_barrier(game.regret(strategies))
        if tol is None:
            error = largest(regret / game.tolerances(game.losses(strategies)))
        else:
            error = largest(jnp.where(regret == 0, 0, regret / (tol / game.units)))
            error = jnp.minimum(error, jnp.finfo(error.dtype).max)
        new = Found(strategies, supports, regret * game.units, error, self.steps, self.attempts)
        return select(error <= self.error, new, self)


def by_player(vector: Array, counts: Sequence[int]) -> Arrays:
    """Each player's part of a vector that starts with an entry for each action."""
    return tuple(jnp.split(vector, list(itertools.accumulate(counts)))[:-1])


def membership(counts: Sequence[int], like: Array) -> Array:
    """`[n, ΣAi]`: 1 where the action is the player's."""
    return jnp.asarray(np.repeat(np.eye(len(counts)), counts, 1), like.dtype)


def interactions(tables: Arrays, strategies: Arrays) -> Array:
    """`[ΣAi, ΣAi]` the derivative of each action's payoff in each probability."""

    def block(player: int, other: int) -> Array:
        if player == other:
            return jnp.zeros_like(tables[0], shape=strategies[player].shape * 2)
        pair = averaged(tables[player], strategies, player, other)
        return pair if player < other else pair.T

    players = range(len(tables))
    return jnp.block([[block(player, other) for other in players] for player in players])


def jacobian(slopes: Array, sums: Array, active: Array) -> Array:
    """Of the equations, given that of the actions' payoffs and that of the `[n]` totals."""
    own = jnp.where(active[:, None], slopes, jnp.eye(len(slopes), dtype=slopes.dtype))
    payoffs = -(active[None] & (sums != 0)).T.astype(slopes.dtype)
    return jnp.block([[own, payoffs], [sums, jnp.zeros_like(sums[:, : len(sums)])]])


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def follow_supports(
    invert: Callable[[Array], Array], tables: Arrays, strategies: Arrays, support: Array
) -> Arrays:
    """The `strategies` of an equilibrium, as a differentiable function of the `tables`."""
    return strategies


@follow_supports.defjvp
def _(invert: Callable[[Array], Array], primals: tuple, tangents: tuple) -> tuple[Arrays, Arrays]:
    tables, _, support = primals
    strategies, counts = own_value(follow_supports, primals, invert), tables[0].shape
    matrix = jacobian(interactions(tables, strategies), membership(counts, tables[0]), support)
    inverse = finite(invert(lax.stop_gradient(matrix)))
    pushes = jnp.concatenate([averaged(x, strategies, i) for i, x in enumerate(tangents[0])])
    change = lax.custom_linear_solve(
        lambda x: contract("ij,j->i", matrix, x),
        jnp.pad(jnp.where(support, -pushes, 0), (0, len(counts))),
        lambda _, x: contract("ij,j->i", inverse, x),
        lambda _, x: contract("ij,i->j", inverse, x),
    )
    return strategies, by_player(change, counts)
