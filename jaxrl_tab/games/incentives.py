"""What each player stands to gain by deviating, in units that suit every solver."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab.models.normal_form import NormalFormGame, joint


def regret_tolerance(like: Array) -> float:
    """The regret that counts as none, as a fraction of the player's range of payoffs."""
    return 1e-10 if like.dtype == jnp.float64 else 1e-5


def averaged(table: Array, strategies: Sequence[Array], *kept: int) -> Array:
    """The expectation of `[A0, A1, …]` over the actions of every player but the `kept`."""
    for player in reversed(range(len(strategies))):
        if player not in kept:
            others = [axis for axis in range(table.ndim) if axis != player]
            table = (table * jnp.expand_dims(strategies[player], others)).sum(player)
    return table


def own_axis_first(table: Array, player: int) -> Array:
    """`[Ai, C]`: a column for each joint action of the others."""
    return jnp.moveaxis(table, player, 0).reshape(table.shape[player], -1)


class Incentives(NamedTuple):
    """One game, changed in ways that keep every best response."""

    tables: tuple[Array, ...]
    """For each player, `[A0, A1, …]` in [-1, 0]. Best responses and illegal actions have 0."""
    masks: tuple[Array, ...]
    units: Array
    """`[n]` the payoff that 1 stands for: at most the player's range."""

    @staticmethod
    def of(game: NormalFormGame) -> "Incentives":
        masks = game.masks()
        legal, tables, units = joint(masks), [], []
        for player, payoffs in enumerate(game.payoffs):
            best = jnp.where(legal, payoffs, -jnp.inf).max(player, keepdims=True)
            losses = jnp.where(legal, payoffs - lax.stop_gradient(best), 0)
            unit = -lax.stop_gradient(losses).min()
            units.append(jnp.where(unit > 0, unit, 1))
            tables.append(losses / units[-1])
        return Incentives(tuple(tables), masks, jnp.stack(units))

    def action_values(self, strategies: Sequence[Array]) -> tuple[Array, ...]:
        """For each player, `[Ai]` the payoff of each action against the others' strategies."""
        return tuple(averaged(x, strategies, player) for player, x in enumerate(self.tables))

    def shortfalls(self, strategies: Sequence[Array]) -> tuple[Array, ...]:
        """For each player, `[Ai]` how much less each legal action earns than the best."""
        values = zip(self.action_values(strategies), self.masks, strict=True)
        return tuple(jnp.where(legal, x, -jnp.inf).max() - x for x, legal in values)

    def regret(self, strategies: Sequence[Array]) -> Array:
        """`[n]`, in `units`."""
        pairs = zip(strategies, self.shortfalls(strategies), strict=True)
        return jnp.stack([(chances * shortfall).sum() for chances, shortfall in pairs])


def expected_payoffs(game: NormalFormGame, distribution: Array) -> Array:
    """`[n]` from the `[A0, A1, …]` probabilities of the joint actions."""
    return (game.table() * distribution[None]).reshape(game.num_players, -1).sum(1)


def require_two_players(game: NormalFormGame, function: str, advice: str = "") -> None:
    if game.num_players != 2:
        raise ValueError(f"{function} needs 2 players, but the game has {game.num_players}{advice}")
