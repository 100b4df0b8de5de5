"""Best responses in a game in normal form, and the joint actions that are made of them."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.pytree import pytree
from jaxrl_tab.games.incentives import (
    Arrays,
    Incentives,
    averaged,
    expected_payoffs,
)
from jaxrl_tab.models.faults import Fault, distribution_faults
from jaxrl_tab.models.names import action_axes
from jaxrl_tab.models.normal_form import NormalFormGame, as_normal_form, joint
from jaxrl_tab.models.structured import Declared
from jaxrl_tab.models.tasks import Given, Task, run


@pytree
@dataclasses.dataclass(frozen=True, kw_only=True)
class Responses:
    """How each of n players fares against the others. `...` stands for the batch axes.

    Attributes:
        action_values: For each player, `[..., Ai]` the payoff of each action; -inf if illegal.
        best: For each player, `[..., Ai]` bool: the actions that earn the most, to within 1e-5 of
            the player's range of payoffs (1e-10 in float64).
        payoffs: `[..., n]` what each player's own strategy earns.
        regret: `[..., n]` how much more a best response earns.
    """

    action_values: tuple[Array, ...]
    best: tuple[Array, ...]
    payoffs: Array
    regret: Array


def best_responses(game: Any, strategies: Any) -> Responses:
    """For each player i and action a, uᵢ(a, σ₋ᵢ); and the regret maxₐ uᵢ(a, σ₋ᵢ) − uᵢ(σ).

    The strategies are a Nash equilibrium if every regret is 0 (Nash, 1951). The results are
    differentiable in the payoffs and the strategies.

    Args:
        game: A `NormalFormGame`.
        strategies: For each player, `[..., Ai]` probabilities.

    Example:
        >>> chicken = tab.NormalFormGame(([[6, 2], [7, 0]], [[6, 7], [2, 0]]))
        >>> replies = tab.games.best_responses(chicken, ([1.0, 0.0], [0.5, 0.5]))
        >>> print(replies.action_values[0], replies.best[0], replies.regret.round(3))
        [4.  3.5] [ True False] [0.  0.5]
    """
    game = as_normal_form(game)
    axes: Declared = [(axis,) for axis in action_axes(game.num_players)]
    return run(Task(_respond, rules=_rules), game=game, strategies=Given(strategies, axes))


def pure_equilibria(game: Any) -> Array:
    """`[..., A0, A1, …]` bool: the legal joint actions a with uᵢ(a) ≥ uᵢ(b, a₋ᵢ) for all i and b.

    These are the Nash equilibria in pure strategies (Nash, 1951). The comparisons are exact.

    Example:
        >>> chicken = tab.NormalFormGame(([[6, 2], [7, 0]], [[6, 7], [2, 0]]))
        >>> print(jnp.argwhere(tab.games.pure_equilibria(chicken)).tolist())
        [[0, 1], [1, 0]]
    """
    return run(Task(_stable), game=as_normal_form(game))


def _stable(game: NormalFormGame) -> Array:
    stable = legal = joint(game.masks())
    for player, table in enumerate(game.payoffs):
        stable &= table >= jnp.where(legal, table, -jnp.inf).max(player, keepdims=True)
    return stable


def _rules(game: NormalFormGame, strategies: Arrays) -> list[Fault]:
    faults = []
    for player, (chances, legal) in enumerate(zip(strategies, game.masks(), strict=True)):
        name, axes = f"strategies[{player}]", (action_axes(game.num_players)[player],)
        message = name + " gives the illegal {place} the probability {value:g}"
        faults += distribution_faults(name, chances, axes)
        faults.append(Fault(~legal & (chances > 0), message, chances, axes))
    return faults


def _respond(game: NormalFormGame, strategies: Arrays) -> Responses:
    masks = game.masks()
    incentives = Incentives.of(game.payoffs, masks)
    values = (averaged(table, strategies, player) for player, table in enumerate(game.table()))
    allowed = incentives.tolerances(incentives.losses(strategies))
    shortfalls = zip(incentives.shortfalls(strategies), masks, allowed, strict=True)
    return Responses(
        action_values=tuple(jnp.where(m, x, -jnp.inf) for x, m in zip(values, masks, strict=True)),
        best=tuple(legal & (x <= most) for x, legal, most in shortfalls),
        payoffs=expected_payoffs(game, joint(strategies)),
        regret=incentives.regret(strategies) * incentives.units,
    )
