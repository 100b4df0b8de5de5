"""Draw advice from a stage game's play, and put it to a rule that explores for one player."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.precision import contract
from jaxrl_tab.learn import _actions
from jaxrl_tab.learn._dice import uniform
from jaxrl_tab.learn.exploration import UCB1, EpsilonGreedy, Exploration, Optimism


def own_first(table: Array, player: int) -> Array:
    """`[A0, A1, …]` as the player's actions against the others' joint ones."""
    return jnp.moveaxis(table, player, 0).reshape(table.shape[player], -1)


def advise(key: Array, distribution: Array, players: Sequence[int]) -> list[Array]:
    """These players' parts of one joint action, each drawn given those before."""
    advice, rest = [], jnp.moveaxis(distribution, players, range(len(players)))
    for player in players:
        number = uniform(jax.random.fold_in(key, distribution.ndim + player), rest.dtype)
        advice.append(_actions.draw(own_first(rest, 0).sum(1), number))
        rest = _actions.pick(rest, advice[-1])
    return advice


def worth(rule: Exploration, payoffs: Array, distribution: Array, advised: Array) -> Array:
    """Each action's mean payoff against the others' play, lowered until the advised one is best.

    So a rule follows the advice whenever it is greedy, and judges the rest by what they lose.
    """
    chosen = jnp.arange(len(payoffs)) == advised
    if isinstance(rule, EpsilonGreedy):  # It asks only which is best.
        return chosen.astype(payoffs.dtype)
    means = contract("ab,b->a", payoffs, distribution.sum(0))
    top, limits = _actions.pick(means, advised), jnp.finfo(means.dtype)
    below = top - jnp.maximum(limits.eps * jnp.abs(top), limits.tiny)
    return jnp.where(chosen, top, jnp.minimum(means, below))


def experience(rule: Exploration, tries: Array) -> Array:
    """Each action's tries. A rule that seeks the untried counts those against the rarest reply."""
    if not isinstance(rule, Optimism | UCB1):
        return tries.sum(1, dtype=tries.dtype)
    seen = (tries > 0).any(0, keepdims=True)
    return jnp.where(seen, tries, tries.max()).min(1)
