"""Check one stochastic game and its policies, and put them in the form that algorithms use."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_tab.mdp._search.problem import as_probabilities
from jaxrl_tab.models.faults import Fault, none_broken, setting_faults
from jaxrl_tab.models.names import action_axes
from jaxrl_tab.models.normal_form import joint
from jaxrl_tab.models.stochastic_games import MarkovGame, ZeroSumGame
from jaxrl_tab.models.validation import Prepared, normalised_policy, policy_faults, row_faults


class Players(NamedTuple):
    """One game. An invalid one is replaced as an invalid MDP is."""

    model: Prepared
    """Player 0's MDP over joint actions."""
    payments: tuple[Any, Any, Any]
    """`rewards`, `terminal_values` and `averaging` for each player, or for player 0 if zero-sum."""
    masks: tuple[Array, ...]
    """`[S, Ai]` each player's legal actions, of which every state has some."""

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(mask.shape[1] for mask in self.masks)

    def each(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(model, *arguments)` for each player's model and entry of the arguments."""

        def of_player(paid: tuple[Any, Any, Any], *own: Any) -> Any:
            model = self.model._replace(rewards=paid[0], terminal_values=paid[1], averaging=paid[2])
            return function(model, *own)

        return jax.vmap(of_player)(self.payments, *arguments)

    def by_player(self, table: Array) -> Array:
        """Split a last axis of joint actions, with 0 for the illegal ones."""
        legal = jnp.broadcast_to(self.model.legal, table.shape)
        return jnp.where(legal, table, 0).reshape(*table.shape[:-1], *self.counts)

    def only_if(self, valid: Array) -> "Players":
        payments = jax.tree.map(lambda x: jnp.where(valid, x, 0), self.payments)
        return Players(self.model.only_if(valid), payments, tuple(x | ~valid for x in self.masks))


def _unchecked(game: MarkovGame, timed: bool) -> tuple[Players, list[Fault]]:
    paid = 1 if isinstance(game, ZeroSumGame) else game.num_players
    models, faults = zip(*(game.prepare(player, timed) for player in range(paid)), strict=True)
    own = [(x.rewards, x.terminal_values, x.averaging) for x in models]
    masks = game.masks()
    stuck = ~jnp.stack([x.any(1) for x in masks]).all(0)[:, None]
    players = Players(
        models[0], jax.tree.map(lambda *x: jnp.stack(x), *own), tuple(x | stuck for x in masks)
    )
    whose = [fault.about(f"player {i}") for i in range(1, paid) for fault in faults[i]]
    return players, faults[0] + whose


def rules(horizon: int | None, *_: Any, game: MarkovGame, **arrays: Any) -> list[Fault]:
    """Every rule for a solver's input, which it checks itself in two parts."""
    players, faults = _unchecked(game, horizon is not None)
    return faults + _limits(game, horizon, arrays) + game.by_player(row_faults(players.model))


def checked(game: MarkovGame, horizon: int | None, **arrays: Any) -> Players:
    """The game, checked apart from its transitions, which a search checks as it reads them."""
    players, faults = _unchecked(game, horizon is not None)
    return players.only_if(
        none_broken(faults + setting_faults(arrays) + _limits(game, horizon, arrays))
    )


def _limits(game: MarkovGame, horizon: int | None, arrays: dict[str, Any]) -> list[Fault]:
    if "policies" in arrays or "distribution" in arrays:
        return _policy_faults(game, arrays.get("policies"), arrays.get("distribution"))
    message = "the discount is 1, which a game allows only with horizon="
    return [Fault((game.discount == 1) & (horizon is None), message, game.discount)]


def _policy_faults(game: MarkovGame, policies: Any, distribution: Any) -> list[Fault]:
    masks = game.masks()
    terminal = jnp.zeros_like(masks[0][:, 0]) if game.terminal is None else game.terminal

    def at_any_step(policy: Array, legal: Array) -> list[Fault]:
        faults = jax.vmap(lambda x: list(policy_faults(x, legal, terminal)))(with_time(policy))
        return [x.at_worst_step() for x in faults]

    if distribution is not None:
        legal = joint(masks).reshape(len(terminal), -1)
        return game.by_player(at_any_step(distribution.reshape(-1, *legal.shape), legal))
    return [
        dataclasses.replace(fault, axes=("S", axis)).about(f"player {i}")
        for i, axis in enumerate(action_axes(len(masks)))
        if policies[i] is not None
        for fault in at_any_step(policies[i], masks[i])
    ]


def with_time(policy: Array) -> Array:
    """Actions or probabilities with a first axis for time, of length 1 if they had none."""
    rank = 1 + jnp.issubdtype(policy.dtype, jnp.floating)
    return policy if policy.ndim > rank else policy[None]


def probabilities(policy: Array, legal: Array, model: Prepared) -> Array:
    """One step's policy as `[S, A]` probabilities that sum to 1, whatever was given."""
    policy = normalised_policy(policy, legal & ~model.terminal[:, None])
    return as_probabilities(policy, jnp.zeros_like(legal, model.rewards.dtype))
