"""Q_BG: the values if the agents learned each other's observations one step late.

That is more than they know, so it bounds the team's value (Oliehoek, Spaan and Vlassis, 2008).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxrl_tab.pomdp._tables import Tables
from jaxrl_tab.pomdp.teams import _rules
from jaxrl_tab.pomdp.teams._budget import Budget, check_table
from jaxrl_tab.pomdp.teams._responses import Team

_CHUNK_ENTRIES = 2**19
_MOST_ENUMERATED = 2**27
_DROPPED_BITS = 12
"""Of the 52 in a float64. Beliefs that agree in the others are one."""


class Heuristic(NamedTuple):
    """For every step but the last, over the joint beliefs that the team can reach by then."""

    q_values: list[np.ndarray]
    """`[B, A]`."""
    successors: list[np.ndarray]
    """`[B, A, Z]` the next belief. There is one table fewer."""


def heuristic(team: Team, joint: Tables, last_rewards: np.ndarray, budget: Budget) -> Heuristic:
    """Q(b,a) = R(b,a) + γ·max_β Σ_z P(z|b,a)·Q(b′, β₀(z₀), β₁(z₁), …)."""
    if team.horizon == 1:
        return Heuristic([], [])
    actions, states, seen = joint.observations.shape
    layers, links = [joint.initial[None]], []
    for _ in range(team.horizon - 2):
        budget.spend(len(layers[-1]) * joint.observations.size)
        moved = np.tensordot(layers[-1], joint.transitions, 1)
        later = np.multiply(moved[:, :, None], joint.observations.swapaxes(1, 2)[None], order="C")
        chances = later.sum(-1)
        beliefs, places = _distinct(later[chances > 0] / chances[chances > 0, None])
        successors = np.zeros(chances.shape, np.int32)
        successors[chances > 0] = places
        layers.append(beliefs if len(beliefs) else layers[0])
        links.append((chances, successors))

    # The last step's values are linear in the belief, so its beliefs are never listed.
    check_table(states * actions * seen * actions)
    ending = np.einsum(
        "sat,atz,tb->zbas", joint.transitions, joint.observations, last_rewards, optimize=True
    )

    def payoffs(time: int, part: slice) -> np.ndarray:
        if time == len(links):
            return ending.reshape(-1, states) @ layers[time][part].T
        chances, successors = (x[part].T for x in links[time])
        return chances[:, None] * q_values[0].T[:, successors].swapaxes(0, 1)

    q_values: list[np.ndarray] = []
    for time, beliefs in reversed(list(enumerate(layers))):
        value, size = _method(team, len(beliefs) * actions)
        budget.spend(len(beliefs) * actions * size, held=actions * size)
        width = 1 + _CHUNK_ENTRIES // (actions * size)
        parts = (payoffs(time, slice(i, i + width)) for i in range(0, len(beliefs), width))
        games = (_rules.as_games(x, team.observations, team.actions) for x in parts)
        later = np.concatenate([value(x).reshape(actions, -1).T for x in games])
        q_values.insert(0, beliefs @ joint.rewards + joint.discount * later)
    return Heuristic(q_values, [successors for _, successors in links])


def _method(team: Team, games: int) -> tuple[Callable[[np.ndarray], np.ndarray], int]:
    """How to value these games, and the entries for each. Too many get a looser bound."""
    payoffs = math.prod(team.observations) * math.prod(team.actions)
    size = max(payoffs, _rules.enumeration_entries(team.observations, team.actions))
    affordable = games * size <= _MOST_ENUMERATED and math.prod(team.actions) * size <= 2**23
    return (_rules.enumerated, size) if affordable else (_rules.relaxed, payoffs)


def _distinct(beliefs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The different rows, and where each row is among them."""
    rounded = (beliefs.view(np.int64) + (1 << _DROPPED_BITS - 1)) >> _DROPPED_BITS
    keys = rounded.view(f"V{8 * beliefs.shape[1]}").ravel().tolist()
    known: dict[bytes, int] = {}
    places = np.array([known.setdefault(key, len(known)) for key in keys], int)
    return beliefs[np.unique(places, return_index=True)[1]], places
