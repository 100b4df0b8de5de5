"""Find the total reward, and prove a bound on its error where one exists.

If W ≥ |TV - V| + BW along the policy, and W ≥ Q - V + BW for every other choice, then the exact
values are within W of V. That W is itself the optimum of a problem, so the same policy iteration
finds it. Where tied choices form a cycle there is no such W, and the bound is infinite.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.chunks import chunk_max
from jaxrl_tab._core.precision import roundoff
from jaxrl_tab._core.status import Status
from jaxrl_tab.mdp._search.certificate import problem_scale, reward_error, verdict
from jaxrl_tab.mdp._search.problem import (
    Estimate,
    Problem,
    as_probabilities,
    best_action,
    blank_estimate,
)
from jaxrl_tab.mdp._search.total import soft, structure
from jaxrl_tab.mdp._search.total.choices import Choices
from jaxrl_tab.mdp._search.total.improvement import Point, Report, Task, improve, starting_point
from jaxrl_tab.mdp.solution import Path

_BOUNDING_STEPS = 30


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
        point, report, bound = _improve_and_bound(choices, found, worth, values)
        values, advantage, steps, status = (
            point.values,
            report.advantage,
            report.steps,
            report.status,
        )
        stopped = point.policy == choices.open.shape[1]
        actions = jnp.where(stopped, best_action(idling.astype(values.dtype)), point.policy)
        endless = jnp.where(report.cycling, jnp.inf, jnp.nan)
        endless = jnp.where(status == Status.UNBOUNDED.value, endless, found.endless)
    else:
        stopped = worth > -jnp.inf
        values, advantage, bound, steps, status = soft.newton(choices, worth, values)
        actions = best_action(advantage)
        endless = jnp.where(status == Status.UNBOUNDED.value, jnp.full_like(values, jnp.nan), 0)

    lost = endless != 0
    largest, stable = jnp.abs(values).max(), status == Status.CONVERGED.value
    taken = actions if problem.policy is None else problem.policy
    earned = verdict(problem, bound, largest, problem_scale(problem, taken, largest), stable)
    status = jnp.where(bound < jnp.inf, earned, status)
    status = jnp.where(lost.any(), Status.UNBOUNDED.value, status)
    q_values = _q_values(choices, values, endless)
    estimate = blank_estimate((), problem)._replace(
        q_values=q_values,
        error_bound=jnp.where(lost.any(), jnp.inf, bound),
        steps=steps,
        status=jnp.where(choices.valid, status, Status.INVALID.value),
        path=jnp.int8(Path.TOTAL.value),
        log_policy=None if problem.temperature is None else soft.log_policy(choices, advantage),
    )
    first_legal = best_action((problem.rewards > -jnp.inf).astype(values.dtype))
    actions = jnp.where(lost | problem.terminal, first_legal, actions)
    return Outcome(estimate, values + endless, actions, stopped | lost)


def _opening(choices: Choices, worth: Array) -> tuple[Array, Array]:
    """Values to start from, with their `[S, C + 1]` table of returns.

    A policy that merely ends may take too long for any arithmetic. Value iteration, for about as
    many sweeps as cross a square grid, points to a good one.
    """
    problem = choices.problem

    def sweep(_: Array, table: Array) -> Array:
        moving = jnp.where(choices.open, choices.rewards + choices.carry(table.max(1)), -jnp.inf)
        return jnp.column_stack([moving, worth])

    values, sweeps = jnp.where(worth > -jnp.inf, worth, 0), 8 + 2 * math.isqrt(len(worth))
    if problem.start is not None:
        warm = jnp.isfinite(problem.start).all()
        values = jnp.where(warm & ~problem.terminal, problem.start, values)
    table = jnp.broadcast_to(values[:, None], (len(values), choices.open.shape[1] + 1))
    if problem.start is None:
        table = lax.fori_loop(0, sweeps, sweep, table)
        return table.max(1), table

    def sweep_if_cold(k: Array, table: Array) -> Array:
        return jnp.where(warm & (k > 0), table, sweep(k, table))

    table = lax.fori_loop(jnp.int32(0), chunk_max(jnp.where(warm, 1, sweeps)), sweep_if_cold, table)
    return jnp.where(warm, values, table.max(1)), table


def _improve_and_bound(
    choices: Choices, found: structure.Structure, worth: Array, values: Array
) -> tuple[Point, Report, Array]:
    problem, unit = choices.problem, roundoff(values.dtype)
    worth = jnp.where(found.endless != 0, 0, worth)
    stopping = found.policy == found.allowed.shape[1]
    values = jnp.where(stopping, worth, values)
    blank = jnp.zeros_like(problem.rewards)

    # As two turns of one loop, the search and the proof are compiled once.
    def one_turn(carry: tuple[Task, Point], _: None) -> Any:
        task, point = carry
        point, report = improve(choices, found.allowed, task, point)
        taken = as_probabilities(point.policy, report.advantage) > 0
        needed = jnp.where(taken, jnp.abs(report.advantage), report.advantage) + report.error
        least = unit * jnp.abs(point.values).max() + jnp.finfo(values.dtype).tiny / unit**2
        slack = jnp.where(report.moves, jnp.where(taken, needed, 0).max() + least, 0)
        # Stopping is exact where it is taken, and elsewhere loses V - worth.
        rewards = blank + jnp.where(found.allowed, (needed + slack)[:, :-1], 0)
        proof = Task(rewards, blank, needed[:, -1], jnp.int32(_BOUNDING_STEPS))
        start = starting_point(jnp.zeros_like(values), point.durations, point.policy)
        return (proof, start), (point, report, slack, taken)

    task = Task(problem.rewards, blank + reward_error(problem), worth, problem.max_steps)
    first = (task, starting_point(values, jnp.zeros_like(values), found.policy))
    turns = lax.scan(one_turn, first, length=2)[1]
    point, report, slack, taken = jax.tree.map(lambda x: x[0], turns)
    margin, check, *_ = jax.tree.map(lambda x: x[1], turns)
    holds = check.advantage + check.error <= 0.9 * slack
    # Slack along the policy, with W ≥ 0, also proves that it ends.
    ends = (~taken | report.moves)[:, :-1].all() & (margin.values >= 0).all()
    return point, report, jnp.where(holds.all() & ends, margin.values.max(), jnp.inf)


def _q_values(choices: Choices, values: Array, endless: Array) -> Array:
    """`[S, A]`. An action that may lead to a state with no finite value inherits that."""
    problem = choices.problem
    parts = jnp.stack([values, endless == jnp.inf, endless == -jnp.inf, jnp.isnan(endless)])
    following, *chances = jax.vmap(choices.carry_by_action)(parts)
    for chance, value in zip(chances, (jnp.inf, -jnp.inf, jnp.nan), strict=True):
        following += jnp.where(chance > 0, value, 0)
    return problem.rewards + jnp.where(problem.live, following, 0)
