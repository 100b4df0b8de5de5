"""The form in which every search receives a problem and hands back its answer.

Axes are counted from the front, so the same code serves arrays with a last axis of problems.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.precision import relative_tolerance
from jaxrl_tab._core.reductions import extremes
from jaxrl_tab._core.status import Status
from jaxrl_tab.mdp.solution import Path
from jaxrl_tab.models.rewards import Averaging


class Problem(NamedTuple):
    """One MDP, with what is asked of it."""

    transitions: Array
    rewards: Array
    """`[S, A]`: -inf for an illegal action, and the terminal value in a terminal state."""
    discount: Array
    terminal: Array
    policy: Array | None
    """The actions or normalised probabilities to evaluate, or None to optimise."""
    averaging: Averaging | None
    start: Array | None
    tol: Array | None
    max_steps: Array

    @property
    def live(self) -> Array:
        """`[S, A]`: the rows of `transitions` that count. The others may hold anything."""
        return (self.rewards > -jnp.inf) & ~self.terminal[:, None]


class Estimate(NamedTuple):
    """The best answer so far."""

    q_values: Array
    error_bound: Array
    steps: Array
    status: Array
    path: Array


def blank_estimate(batch: tuple[int, ...], rewards: Array) -> Estimate:
    """What stands in before any search has run."""
    return Estimate(
        q_values=jnp.full(batch + rewards.shape[-2:], jnp.nan, rewards.dtype),
        error_bound=jnp.full(batch, jnp.inf, rewards.dtype),
        steps=jnp.zeros(batch, jnp.int32),
        status=jnp.full(batch, Status.MAX_STEPS.value, jnp.int8),
        path=jnp.full(batch, Path.NEWTON.value, jnp.int8),
    )


def best_action(q_values: Array, best: Array | None = None) -> Array:
    """The first maximum over actions. Two plain reductions are faster than `argmax`."""
    beaten = q_values < (q_values.max(1) if best is None else best)[:, None]
    index = lax.broadcasted_iota(jnp.int32, q_values.shape, 1)
    return jnp.where(beaten, q_values.shape[1], index).min(1)


def as_probabilities(policy: Array, like: Array) -> Array:
    """A policy as an array shaped and typed `like` the `[S, A]` rewards."""
    if jnp.issubdtype(policy.dtype, jnp.floating):
        return policy
    return (policy[:, None] == lax.broadcasted_iota(policy.dtype, like.shape, 1)).astype(like.dtype)


def over_actions(policy: Array | None, table: Array) -> Array:
    """Reduce an `[S, A]` table by the policy's choice, or by the maximum if there is none."""
    if policy is None:
        return table.max(1)
    weights = as_probabilities(policy, table)
    return jnp.where(weights > 0, weights * table, 0).sum(1)


def starting_values(problem: Problem) -> Array:
    """Centred values to start from: those given if they are all finite, or else one backup of 0."""
    values = over_actions(problem.policy, problem.rewards)
    if problem.start is not None:
        values = jnp.where(
            jnp.isfinite(problem.start).all(0) & ~problem.terminal, problem.start, values
        )
    return centred(values)


def centred(values: Array) -> Array:
    """A constant offset changes neither the policy nor the bounds, and would cost digits."""
    high, low = extremes(values)
    return values - (high / 2 + low / 2)


def rough_residual(problem: Problem, values: Array, drift: Array) -> Array:
    """TV - V from Σp(V′-V), for steering: it comes with no bound on its rounding."""
    leak = 1 - problem.discount
    gain = jnp.where(
        problem.live, problem.rewards + problem.discount * drift, leak * problem.rewards
    )
    return over_actions(problem.policy, gain) - leak * values


def span_target(problem: Problem, high: Array, low: Array) -> Array:
    """A span of the residual that is small enough for the tolerance, given its present extremes."""
    if problem.tol is not None:
        return 2 * (1 - problem.discount) * problem.tol
    return relative_tolerance(high.dtype) * jnp.abs(high + low)
