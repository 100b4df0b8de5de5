"""Draw advice from a stage game's play, and let an exploration rule depart from it."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab.learn import _actions, _tables
from jaxrl_tab.learn._dice import uniform
from jaxrl_tab.learn.exploration import UCB1, Choice, EpsilonGreedy, Exploration, Optimism
from jaxrl_tab.learn.games.table import JointTable, share
from jaxrl_tab.models.normal_form import joint


def choose(
    rule: Exploration, state: JointTable, key: Array, observation: Any, legal: Mapping[int, Any]
) -> Array:
    """The actions of the players that `legal` maps to their masks, from one shared draw."""
    tables, distribution, tries = (
        lax.stop_gradient(_tables.row(x, observation))
        for x in (state.q_values, state.distribution, state.tries)
    )
    advice, masks = _advise(key, distribution, list(legal)), state.masks(observation, legal)
    if isinstance(rule, EpsilonGreedy) and len(legal) == len(masks):
        # With a coin each, n players would try some joint actions with a chance of only εⁿ.
        advised = one_joint_action(advice, tries.shape).astype(tables.dtype)
        choice = Choice(advised.ravel(), joint(masks).ravel(), tries.ravel(), state.outlook)
        return jnp.stack(jnp.unravel_index(rule.choose(choice, key), tries.shape))

    def action(player: int, advised: Array) -> Array:
        payoffs, play = (_own_first(x, player) for x in (share(tables, player), distribution))
        tried = _experience(rule, _own_first(tries, player))
        choice = Choice(_worth(payoffs, play, advised), masks[player], tried, state.outlook)
        return rule.choose(choice, jax.random.fold_in(key, player))

    return jnp.stack(list(map(action, legal, advice)))


def one_joint_action(actions: Any, counts: Sequence[int]) -> Array:
    """`[A0, A1, …]` bool."""
    return joint([jnp.arange(n) == x for x, n in zip(actions, counts, strict=True)])


def _own_first(table: Array, player: int) -> Array:
    """`[A0, A1, …]` as the player's actions against the others' joint ones."""
    return jnp.moveaxis(table, player, 0).reshape(table.shape[player], -1)


def _advise(key: Array, distribution: Array, players: Sequence[int]) -> list[Array]:
    """These players' parts of one joint action, each drawn given those before."""
    advice, rest = [], jnp.moveaxis(distribution, players, range(len(players)))
    for player in players:
        number = uniform(jax.random.fold_in(key, distribution.ndim + player), rest.dtype)
        advice.append(_actions.draw(_own_first(rest, 0).sum(1), number))
        rest = _actions.pick(rest, advice[-1])
    return advice


def _worth(payoffs: Array, distribution: Array, advised: Array) -> Array:
    """Each action's mean payoff against the others' play, lowered until the advised one is best.

    So a rule follows the advice whenever it is greedy, and judges the rest by what they lose.
    """
    chosen = jnp.arange(len(payoffs)) == advised
    means = (payoffs * distribution.sum(0, keepdims=True)).sum(1)
    top, limits = _actions.pick(means, advised), jnp.finfo(means.dtype)
    below = top - jnp.maximum(limits.eps * jnp.abs(top), limits.tiny)
    return jnp.where(chosen, top, jnp.minimum(means, below))


def _experience(rule: Exploration, tries: Array) -> Array:
    """Each action's tries. A rule that seeks the untried counts those against the rarest reply."""
    if not isinstance(rule, Optimism | UCB1):
        return tries.sum(1, dtype=tries.dtype)
    seen = (tries > 0).any(0, keepdims=True)
    return jnp.where(seen, tries, tries.max()).min(1)
