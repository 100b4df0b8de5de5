"""Correlated and coarse correlated equilibria, by linear programming."""

import dataclasses
import functools
import math
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrl_tab._core.precision import contract
from jaxrl_tab._core.pytree import pytree
from jaxrl_tab._core.simplex import Program, maximise
from jaxrl_tab._core.status import Judged, Status
from jaxrl_tab.games._frontend import Given, Task, as_normal_form, run
from jaxrl_tab.games.incentives import Incentives, expected_payoffs, regret_tolerance
from jaxrl_tab.models.faults import Fault
from jaxrl_tab.models.names import action_axes
from jaxrl_tab.models.normal_form import NormalFormGame, joint

_MOST_ENTRIES = 2**22


class Weights(NamedTuple):
    """The objective Σᵢ players[i]·payoffs[i] + Σₐ actions[a]·distribution[a]. None stands for 0.

    Attributes:
        players: `[..., n]` a weight on each player's expected payoff.
        actions: `[..., A0, A1, …]` a weight on the probability of each joint action.
    """

    players: Any = None
    actions: Any = None


@pytree
@dataclasses.dataclass(frozen=True, kw_only=True)
class Correlated(Judged):
    """A mediator's advice to n players. `...` stands for the batch axes.

    Attributes:
        distribution: `[..., A0, A1, …]` the probability of advising each joint action.
        payoffs: `[..., n]` what each player expects if all obey.
        regret: `[..., n]` the most that each could gain by disobeying alone.
        steps: `[...]` the number of pivots.
        status: `[...]` codes from `Status`.
    """

    distribution: Array
    payoffs: Array
    regret: Array
    steps: Array
    status: Array


def correlated_equilibrium(
    game: Any,
    *,
    objective: Literal["welfare", "egalitarian"] | Weights = "welfare",
    coarse: bool = False,
) -> Correlated:
    game = as_normal_form(game)
    named = isinstance(objective, str) and objective in ("welfare", "egalitarian")
    if not (named or isinstance(objective, Weights)):
        raise ValueError(
            'objective must be "welfare", "egalitarian" or Weights(players=..., actions=...), '
            f"not {objective!r}"
        )
    counts = game.num_actions
    rows = sum(n if coarse else n * (n - 1) for n in counts)
    if rows * math.prod(counts) > _MOST_ENTRIES:
        raise ValueError(
            f"the program has {rows} constraints on {math.prod(counts)} joint actions, and their "
            f"product may be at most {_MOST_ENTRIES}" + "; coarse=True has fewer" * (not coarse)
        )
    weights = objective if isinstance(objective, Weights) else Weights()
    return run(
        Task(_mediate, (objective if named else "weights", bool(coarse)), _rules),
        game=game,
        players=Given(weights.players, ("player",)),
        actions=Given(weights.actions, action_axes(game.num_players)),
    )


def _rules(
    *_: Any, game: NormalFormGame, players: Array | None = None, actions: Array | None = None
) -> list[Fault]:
    faults, message = [], "the weight on {place} is {value}"
    if players is not None:
        if len(players) != game.num_players:
            raise ValueError(f"there are {len(players)} weights for {game.num_players} players")
        faults.append(Fault(~jnp.isfinite(players), message, players, ("player",)))
    if actions is not None:
        broken = joint(game.masks()) & ~jnp.isfinite(actions)
        faults.append(Fault(broken, message, actions, action_axes(game.num_players)))
    return faults


def _temptations(game: Incentives, player: int, coarse: bool) -> Array:
    """`[K, D, joint actions]` the gain from each of D deviations, in each of K situations.

    A situation is the advice received, or with `coarse` the one of not having heard it yet.
    """
    table, legal = game.tables[player], game.masks[player]
    instead = jnp.expand_dims(jnp.moveaxis(table, player, 0), player + 1)
    gains = jnp.where(legal[:, None], (instead - table[None]).reshape(len(legal), -1), 0)
    if coarse:
        return gains[None]
    advised = np.indices(table.shape)[player].ravel() == np.arange(len(legal))[:, None, None]
    others = np.nonzero(~np.eye(len(legal), dtype=bool))[1].reshape(len(legal), -1)
    return jnp.where(advised, gains[others], 0)


def _goals(objective: str, game: NormalFormGame, weights: Weights) -> Array:
    """`[G, joint actions]` tables whose least expectation is to be maximised, all at least 0."""
    table, legal = game.table().reshape(game.num_players, -1), joint(game.masks()).ravel()

    def lowest(x: Array) -> Array:
        return jnp.where(legal[None], x, jnp.inf).min(1, keepdims=True)

    if objective == "egalitarian":
        goals = table - lowest(table).min()
    else:
        table -= lowest(table)
        goals = table.sum(0, keepdims=True) * (objective == "welfare")
        if weights.players is not None:
            goals += contract("i,ia->a", weights.players, table)[None]
        if weights.actions is not None:
            goals += weights.actions.reshape(1, -1) - lowest(weights.actions.reshape(1, -1))
        goals -= lowest(goals)
    goals = jnp.where(legal[None], goals, 0)
    reach = lax.stop_gradient(goals.max(1).min())
    return goals / jnp.where(reach > 0, reach, 1)


def _mediate(objective: str, coarse: bool, game: NormalFormGame, **weights: Array) -> Correlated:
    incentives, legal = Incentives.of(game), joint(game.masks()).ravel()
    temptations = [_temptations(incentives, i, coarse) for i in range(game.num_players)]
    gains = jnp.concatenate([x.reshape(-1, len(legal)) for x in temptations])
    goals = _goals(objective, game, Weights(**weights))
    ones = functools.partial(jnp.ones, dtype=gains.dtype)
    g, k = len(goals), len(gains)
    best = maximise(
        Program(
            jnp.concatenate([-ones(1), 0 * ones(k)]),
            jnp.concatenate([-ones((len(legal), 1)), -gains.T], 1),
            jnp.where(legal, -goals[0], jnp.inf),
        )
        if g == 1
        else Program(
            jnp.concatenate([-ones(1), 0 * ones(k + g)]),
            jnp.block(
                [[-ones((len(legal), 1)), -gains.T, goals.T], [0 * ones((1, k + 1)), -ones((1, g))]]
            ),
            jnp.append(jnp.where(legal, 0 * ones(1), jnp.inf), -ones(1)),
        )
    )
    chances = best.dual[: len(legal)]
    chances = chances / jnp.where(chances.sum() > 0, chances.sum(), 1)
    regret = jnp.stack(
        [contract("kda,a->kd", x, chances).max(1, initial=0).sum() for x in temptations]
    )
    sound = (regret.max() <= regret_tolerance(regret)) & (chances.sum() > 0.5)
    status = jnp.where(sound & (best.status == 0), Status.CONVERGED.value, Status.STALLED.value)
    distribution = chances.reshape(game.num_actions)
    return Correlated(
        distribution=distribution,
        payoffs=expected_payoffs(game, distribution),
        regret=regret * incentives.units,
        steps=best.steps,
        status=status,
    )
