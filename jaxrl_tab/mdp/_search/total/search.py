"""Solve one problem for its total reward: its graph first, and then its numbers."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.chunks import anywhere
from jaxrl_tab._core.precision import finite, roundoff
from jaxrl_tab._core.reductions import maxima
from jaxrl_tab._core.status import Status
from jaxrl_tab.mdp._search.certificate import problem_scale, verdict
from jaxrl_tab.mdp._search.problem import (
    Estimate,
    Problem,
    best_action,
    blank_estimate,
)
from jaxrl_tab.mdp._search.total import proof, soft, structure
from jaxrl_tab.mdp._search.total.choices import Choices
from jaxrl_tab.mdp.solution import Path
from jaxrl_tab.models.rows import Table


class Outcome(NamedTuple):
    """An estimate, with what its `q_values` cannot say when actions tie in a cycle."""

    estimate: Estimate
    values: Array
    actions: Array
    stopped: Array
    """The states at which a derivative ends: terminal, idle or with no finite value."""


def blank_outcome(estimate: Estimate) -> Outcome:
    shape, dtype = estimate.q_values.shape[:-1], estimate.q_values.dtype
    return Outcome(estimate, *(jnp.zeros(shape, x) for x in (dtype, jnp.int32, bool)))


@jax.jit  # Traced once for every size of batch.
def solve(problem: Problem, _: Outcome) -> Outcome:
    choices = Choices(problem)
    problem = choices.problem
    free = choices.lasting & (choices.rewards == 0)
    if problem.temperature is not None:  # Any choice at all earns entropy.
        free &= choices.open.sum(1, keepdims=True) == 1
    idling = choices.staying(free, ~problem.terminal)
    worth = jnp.where(
        idling.any(1), 0, jnp.where(problem.terminal, problem.rewards.max(1), -jnp.inf)
    )
    values, table = _opening(choices, worth)

    if problem.temperature is None:
        margin = 16 * roundoff(values.dtype) * jnp.abs(values).max()
        found = structure.analyse(
            choices, worth > -jnp.inf, table >= table.max(1)[:, None] - margin
        )
        point, (cycling, evaluated, steps, status), bound = proof.improve_and_bound(
            choices, found, worth, values
        )
        values, log_policy = point.values, None
        stopped = point.policy == choices.open.shape[1]
        actions = jnp.where(stopped, best_action(idling.astype(values.dtype)), point.policy)
        endless = jnp.where(cycling, jnp.inf, jnp.full_like(values, jnp.nan))
        endless = jnp.where(status == Status.UNBOUNDED.value, endless, found.endless)
    else:
        stopped, evaluated = worth > -jnp.inf, jnp.bool_(True)
        values, advantage, bound, steps, status = soft.newton(choices, worth, values)
        actions, log_policy = best_action(advantage), soft.log_policy(choices, advantage)
        endless = jnp.where(status == Status.UNBOUNDED.value, jnp.full_like(values, jnp.nan), 0)

    lost = endless != 0
    largest, stable = jnp.abs(values).max(), status != Status.MAX_STEPS.value
    taken = actions if problem.policy is None else problem.policy
    earned = verdict(problem, bound, largest, problem_scale(problem, taken, largest), stable)
    status = jnp.where(bound < jnp.inf, earned, status)
    status = jnp.where(lost.any(), Status.UNBOUNDED.value, status)
    # A policy too slow for this precision leaves numbers that mean nothing.
    endless = jnp.where(
        (status == Status.STALLED.value) & ~evaluated & (bound == jnp.inf), jnp.nan, endless
    )
    q_values = _q_values(choices, values, endless)
    estimate = blank_estimate((), problem)._replace(
        q_values=q_values,
        error_bound=jnp.where(lost.any(), jnp.inf, bound),
        steps=steps,
        status=jnp.where(choices.valid, status, Status.INVALID.value),
        path=jnp.int8(Path.TOTAL.value),
        log_policy=log_policy,
    )
    first_legal = best_action((problem.rewards > -jnp.inf).astype(values.dtype))
    actions = jnp.where(lost | problem.terminal, first_legal, actions)
    actions = jnp.where(endless <= 0, actions, -1)  # In a trap, any action earns the -inf.
    return Outcome(estimate, values + endless, actions, stopped | (endless != 0))


def _opening(choices: Choices, worth: Array) -> tuple[Array, Array]:
    """Values to start from, with their `[S, C + 1]` table of returns.

    A policy that merely ends may take too long for any arithmetic. Value iteration from below
    points to one that ends soon, where from above it would favour cheap loops.
    """
    problem = choices.problem

    movable = choices.open
    if problem.temperature is not None:  # Idling and stopping are one choice, with no entropy.
        movable &= (worth == -jnp.inf)[:, None]

    def returns(values: Array) -> Array:
        moving = jnp.where(movable, choices.rewards + choices.carry(values), -jnp.inf)
        return jnp.column_stack([moving, worth])

    states, cost = len(worth), jnp.where(choices.open, -choices.rewards, jnp.inf).min(1)
    lowest = finite(worth).min() - states * jnp.maximum(finite(cost), 0).max()
    values, cold = jnp.where(worth > -jnp.inf, worth, lowest), jnp.bool_(True)
    if problem.start is not None:
        cold = ~jnp.isfinite(problem.start).all()
        values = jnp.where(cold, values, problem.start)
    # Enough to cross a square grid a few times. On a table, linear solves soon cost less.
    sweeps = 8 + math.isqrt(states) * (2 if isinstance(problem.rows, Table) else 10)

    optimum = problem._replace(policy=None)

    def sweep(carry: Any) -> Any:
        values, count, running = carry
        new = jnp.where(running, optimum.choose(returns(values)), values)
        change, size = maxima([jnp.abs(new - values), jnp.abs(new)], 0)
        return new, count + 1, (change > 2 * roundoff(new.dtype) * size) & (count < sweeps)

    values = lax.while_loop(lambda x: anywhere(x[-1]), sweep, (values, jnp.int32(1), cold))[0]
    return values, returns(values)


def _q_values(choices: Choices, values: Array, endless: Array) -> Array:
    """`[S, A]`. An action that may lead to a state with no finite value inherits that."""
    problem = choices.problem
    parts = jnp.stack([values, ~(endless <= 0), ~(endless >= 0)])
    following, rises, falls = jax.vmap(choices.carry_by_action)(parts)
    following = jnp.where(rises > 0, jnp.inf, following) - jnp.where(falls > 0, jnp.inf, falls)
    return problem.rewards + jnp.where(problem.live, following, 0)
