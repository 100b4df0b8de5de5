"""One agent's best response to the deterministic policies of the others.

The textbook method carries a belief over the state and the others' histories forwards, through
each of the agent's own sequences of actions and observations. Carrying values backwards instead
makes the work grow as (Aᵢ·Zᵢ)ᴴ + Z₋ᵢᴴ, and not as their product.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.precision import contract
from jaxrl_tab.pomdp._tables import Tables
from jaxrl_tab.pomdp.teams.evaluation import last_rewards

_MOST_UNROLLED = 8


class Team(NamedTuple):
    """The static sizes."""

    states: int
    actions: tuple[int, ...]
    observations: tuple[int, ...]
    horizon: int

    def entries(self, agent: int) -> int:
        """The size of the largest table in a best response."""
        actions, seen = self.actions[agent], self.observations[agent]
        unseen, last = math.prod(self.observations) // seen, self.horizon - 1
        sizes = [actions * (actions * seen) ** last]
        for time in range(1, self.horizon):
            gathered = max(self.states, seen * unseen) if time < last else 1
            columns = max((actions * seen) ** (last - time), gathered)
            sizes.append(unseen**time * self.states * actions * columns)
        return max(sizes)


def best_response(
    team: Team, agent: int, joint: Tables, policies: Sequence[Array]
) -> tuple[Array, Array]:
    """The policy and its value, max_a Σ_z max_a′ Σ_z′ … of the sequences' worth."""
    actions, seen = team.actions[agent], team.observations[agent]
    q_values = [
        lax.optimization_barrier(_sequences(team, agent, joint, policies).reshape(-1, actions))
    ]
    for _ in range(team.horizon - 1):
        q_values.append(_backed_up(q_values[-1].reshape(-1, seen, actions)).reshape(-1, actions))
    reached, choices = jnp.zeros(1, jnp.int32), []
    for level in reversed(q_values):
        choices.append(level[reached].argmax(1).astype(jnp.int32))
        first = (reached * actions + choices[-1]) * seen
        reached = (first[:, None] + jnp.arange(seen, dtype=jnp.int32)[None]).ravel()
    return jnp.concatenate(choices), q_values[-1].max()


def _backed_up(q_values: Array) -> Array:
    """Σ_z max_a of `[n, Z, A]`. A CPU takes short last axes ten times as fast in slices."""
    if q_values[0].size > _MOST_UNROLLED:
        return q_values.max(2).sum(1)
    best = (
        functools.reduce(jnp.maximum, jnp.unstack(x, axis=1)) for x in jnp.unstack(q_values, axis=1)
    )
    return functools.reduce(jnp.add, best)


def _sequences(team: Team, agent: int, joint: Tables, policies: Sequence[Array]) -> Array:
    """The worth of each of the agent's sequences a, z, a′, z′, …, with its first action slowest.

    Given the others' history h and the state s, with k steps to follow,
    G(h, s, a z n) = R(s,a)/Zᵏ + γ·Σ T(s′|s,a)·O(z,y|a,s′)·G(hy, s′, n).
    A policy has Zᵏ sequences after each action, so they share its reward equally.
    """
    seen, states = team.observations[agent], team.states
    shown = joint.observations.reshape(-1, states, *team.observations)
    shown = jnp.moveaxis(shown, 2 + agent, 2).reshape(len(shown), states, seen, -1)
    moves, rewards = joint.discount * joint.transitions.swapaxes(0, 1), joint.rewards.T
    *earlier, last = _joint_actions(team, agent, policies)
    worth = last_rewards(joint).T[last].swapaxes(1, 2)
    if not earlier:
        return contract("hsa,s->a", worth, joint.initial)
    for left, taken in enumerate(reversed(earlier), 1):
        if left == len(earlier):  # The start serves as one state.
            moves, rewards = (
                contract("as...,s->a...", x, joint.initial)[:, None] for x in (moves, rewards)
            )
        later = worth.reshape(len(taken), shown.shape[-1], states, -1)
        later = lax.optimization_barrier(later)  # Or each reader would compute it again.
        shares = rewards[taken].swapaxes(1, 2)[..., None, None] / seen**left
        worth = shares + _expected(moves[taken], shown[taken], later)
    return worth


def _expected(moves: Array, shown: Array, later: Array) -> Array:
    """Σ T·O·G over the next state t and the others' observation y."""
    _, unseen, states, columns = later.shape
    if unseen * states > min(_MOST_UNROLLED, columns):
        return contract("hast,hatzy,hytn->hsazn", moves, shown, later)
    # A product over so few terms is faster as one fused loop.
    both = contract("hast,hatzy->ythsaz", moves, shown)
    pairs = itertools.product(range(unseen), range(states))
    terms = (both[y, t, ..., None] * later[:, None, None, None, y, t] for y, t in pairs)
    return functools.reduce(jnp.add, terms)


def _joint_actions(team: Team, agent: int, policies: Sequence[Array]) -> list[Array]:
    """For each step, `[h, a]`: the joint action after each history of the others, if the agent
    takes a. In h, the others' first joint observation varies slowest."""
    others = [other for other in range(len(policies)) if other != agent]
    counts = [team.observations[other] for other in others]
    shown = jnp.indices(counts, jnp.int32).reshape(len(others), math.prod(counts))
    rows, steps = jnp.zeros((len(others), 1), jnp.int32), []
    widths = jnp.array(counts, jnp.int32)[:, None, None]
    for _ in range(team.horizon):
        taken = {other: policies[other][n][:, None] for other, n in zip(others, rows, strict=True)}
        taken[agent] = jnp.arange(team.actions[agent], dtype=jnp.int32)[None]
        parts = (x * math.prod(team.actions[i + 1 :]) for i, x in taken.items())
        steps.append(functools.reduce(jnp.add, parts))
        rows = widths * rows[:, :, None] + 1 + shown[:, None]
        rows = rows.reshape(len(others), math.prod(rows.shape[1:]))
    return steps
