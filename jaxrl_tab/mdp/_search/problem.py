"""The form in which every search receives a problem and hands back its answer.

Axes are counted from the front, so the same code serves arrays with a last axis of problems.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.precision import relative_tolerance
from jaxrl_tab._core.reductions import extremes, first_index, row_max
from jaxrl_tab._core.status import Status
from jaxrl_tab.mdp.solution import Path
from jaxrl_tab.models.rewards import Averaging
from jaxrl_tab.models.validation import Prepared


class Settings(NamedTuple):
    """What a caller asks for, besides the model."""

    temperature: Array | None
    start: Array | None
    tol: Array | None
    max_steps: Array


def step_limit(max_steps: Array | None, model: Prepared) -> Array:
    """Policy iteration may need a step for each state, when reward lies down a corridor."""
    return jnp.int32(1000 + 4 * len(model.rewards)) if max_steps is None else max_steps


class Problem(NamedTuple):
    """One MDP, with what is asked of it."""

    rows: Any
    """`Rows`, or a `Table` of positions in the batch's tables for a search that reads in place."""
    rewards: Array
    """`[S, A]`: -inf for an illegal action, and the terminal value in a terminal state."""
    discount: Array
    continuation: Array | None
    terminal: Array
    policy: Array | None
    """The actions or normalised probabilities to evaluate, or None to optimise."""
    averaging: Averaging | None
    temperature: Array | None
    start: Array | None
    tol: Array | None
    max_steps: Array

    @classmethod
    def of(cls, model: Prepared, settings: Settings) -> "Problem":
        # A terminal state pays its value whichever action a policy names.
        payable = model.legal if model.policy is None else model.legal | model.terminal[..., None]
        rewards = jnp.where(payable, model.rewards, -jnp.inf)
        parts = (model.discount, model.continuation, model.terminal, model.policy, model.averaging)
        if settings.start is not None:
            start = jnp.where(model.terminal, model.rewards[..., 0], settings.start)
            settings = settings._replace(start=start)
        return cls(model.rows, rewards, *parts, *settings)

    @property
    def transitions(self) -> Array:
        return self.rows.probabilities

    @property
    def discounts(self) -> Array:
        """A scalar or `[S, A]`."""
        return self.discount if self.continuation is None else self.discount * self.continuation

    @property
    def live(self) -> Array:
        """`[S, A]`: the rows that count. The others may hold anything."""
        return (self.rewards > -jnp.inf) & ~self.terminal[:, None]

    def choose(self, table: Array) -> Array:
        """Reduce an `[S, A]` table by the policy, the soft maximum or the maximum."""
        if self.temperature is None:
            return over_actions(self.policy, table)
        best = table.max(1)
        bonus = jnp.log(jnp.exp((table - best[:, None]) / self.temperature).sum(1))
        return best + jnp.where(self.terminal, 0, self.temperature * bonus)

    def decide(self, table: Array) -> Array:
        """The policy that `choose` follows, as actions or probabilities."""
        if self.temperature is not None:
            return jnp.exp(log_softmax(table, self.temperature))
        return best_action(table) if self.policy is None else self.policy


class Estimate(NamedTuple):
    """The best answer so far."""

    q_values: Array
    error_bound: Array
    steps: Array
    status: Array
    path: Array
    log_policy: Array | None
    """With a temperature. It is taken before the large constant in `q_values` costs digits."""


def blank_estimate(batch: tuple[int, ...], problem: Problem) -> Estimate:
    """What stands in before any search has run."""
    rewards = problem.rewards
    table = jnp.full(batch + rewards.shape[-2:], jnp.nan, rewards.dtype)
    return Estimate(
        q_values=table,
        error_bound=jnp.full(batch, jnp.inf, rewards.dtype),
        steps=jnp.zeros(batch, jnp.int32),
        status=jnp.full(batch, Status.MAX_STEPS.value, jnp.int8),
        path=jnp.full(batch, Path.NEWTON.value, jnp.int8),
        log_policy=None if problem.temperature is None else table,
    )


def best_action(q_values: Array, best: Array | None = None) -> Array:
    """The first maximum over actions."""
    return first_index(q_values, row_max(q_values) if best is None else best)


def log_softmax(table: Array, temperature: Array) -> Array:
    """The Boltzmann policy's logarithm. Subtracting before dividing keeps a cold one finite."""
    scaled = (table - lax.stop_gradient(table.max(1, keepdims=True))) / temperature
    return scaled - jnp.log(jnp.exp(scaled).sum(1, keepdims=True))


def as_probabilities(policy: Array, like: Array) -> Array:
    """A policy as an array shaped and typed `like` the `[S, A]` rewards."""
    if jnp.issubdtype(policy.dtype, jnp.floating):
        return policy
    return (policy[:, None] == lax.broadcasted_iota(policy.dtype, like.shape, 1)).astype(like.dtype)


def over_actions(policy: Array | None, table: Array) -> Array:
    """Reduce an `[S, A]` table by the policy's choice, or by the maximum if there is none."""
    if policy is None:
        return row_max(table)
    weights = as_probabilities(policy, table)
    return jnp.where(weights > 0, weights * table, 0).sum(1)


def starting_values(problem: Problem) -> Array:
    """Centred values to start from: those given if they are all finite, or else one backup of 0."""
    values = problem.choose(problem.rewards)
    if problem.start is not None:
        values = jnp.where(jnp.isfinite(problem.start).all(0), problem.start, values)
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
    return problem.choose(gain) - leak * values


def default_tolerance(problem: Problem, largest: Array) -> Array:
    """A soft policy is as accurate as its values are in units of the temperature."""
    scale = largest if problem.temperature is None else jnp.minimum(largest, problem.temperature)
    return relative_tolerance(largest.dtype) * scale


def span_target(problem: Problem, high: Array, low: Array) -> Array:
    """A span of the residual that is small enough for the tolerance, given its present extremes."""
    leak, tol = 1 - problem.discount, problem.tol
    if tol is None:
        tol = default_tolerance(problem, jnp.abs(high + low) / (2 * leak))
    return 2 * leak * tol
