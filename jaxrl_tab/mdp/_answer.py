"""A search's answer, split into what has a derivative and what has not, and its public form."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxrl_tab._core.implicit import zero_tangent
from jaxrl_tab._core.precision import finite
from jaxrl_tab._core.status import Status, blanked
from jaxrl_tab.mdp._dynamics import continuation
from jaxrl_tab.mdp._search.problem import as_probabilities
from jaxrl_tab.mdp.solution import Evaluation, Solution
from jaxrl_tab.models.validation import Prepared


class Facts(NamedTuple):
    """The parts without a derivative."""

    error_bound: Array
    steps: Array
    status: Array
    path: Array
    actions: Array
    stopped: Array | None = None
    """The states, besides terminal ones, at which a derivative ends."""


class Answer(NamedTuple):
    values: Array
    q_values: Array
    log_policy: Array | None
    facts: Facts

    def tangent(self, d_values: Array, d_q_values: Array, d_log_policy: Array | None) -> "Answer":
        d_q_values = jnp.where(jnp.isfinite(self.q_values), d_q_values, 0)
        return Answer(d_values, d_q_values, d_log_policy, jax.tree.map(zero_tangent, self.facts))

    def published(self, valid: Array, initial: Array, first_values: Array, evaluated: bool) -> Any:
        """An `Evaluation` or a `Solution`, with its status."""
        facts = self.facts
        valid &= facts.status != Status.INVALID.value
        status = jnp.where(valid, facts.status, Status.INVALID.value)
        # A state that no episode starts in may have no finite value.
        counted = valid & ((initial > 0) | jnp.isfinite(first_values))
        result = Evaluation(
            values=blanked(valid, self.values),
            q_values=blanked(valid, self.q_values),
            start_value=blanked(valid, (initial * jnp.where(counted, first_values, 0)).sum()),
            error_bound=jnp.where(valid, facts.error_bound, jnp.inf),
            steps=facts.steps,
            status=status,
            path=facts.path,
        )
        if evaluated:
            return result, status
        if self.log_policy is None:
            return Solution(**vars(result), policy=blanked(valid, facts.actions)), status
        log_policy = jnp.where(valid, self.log_policy, 0)
        policy, log_policy = blanked(valid, jnp.exp(log_policy)), blanked(valid, log_policy)
        return Solution(**vars(result), policy=policy, log_policy=log_policy), status


def held_backup(
    model: Prepared, temperature: Array | None, values: Array, actions: Array, log_policy: Any
) -> tuple[Array, Array]:
    """V and Q after one backup with the optimal policy held fixed, which keeps the derivative."""
    q_values = model.rewards + continuation(model, values)
    if temperature is None:
        weights = as_probabilities(actions if model.policy is None else model.policy, q_values)
        return (weights * q_values).sum(1), q_values
    bonus = jnp.where(model.live, -temperature * finite(log_policy), 0)
    return (boltzmann(model, log_policy) * (q_values + bonus)).sum(1), q_values


def boltzmann(model: Prepared, log_policy: Array) -> Array:
    """The probabilities, or a stand-in where the search found none."""
    known = model.valid & ~jnp.isnan(log_policy)
    return jnp.exp(jnp.where(known, log_policy, -jnp.log(log_policy.shape[1])))


def d_log_policy(
    live: Array, log_policy: Any, temperature: Any, d_temperature: Any, d_advantages: Array
) -> Array | None:
    """From τ·log π = Q - V."""
    if temperature is None:
        return None
    if not isinstance(d_temperature, SymbolicZero):
        d_advantages -= finite(log_policy) * d_temperature
    return jnp.where(live & jnp.isfinite(log_policy), d_advantages / temperature, 0)
