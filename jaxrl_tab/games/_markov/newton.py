"""The values of a discounted zero-sum game, by Newton's method with a safeguard.

A Newton step evaluates the pair of policies that solve the present stage games (Pollatschek and
Avi-Itzhak, 1969). That is fast, but may cycle. When it stops setting records, the row policy is
instead held until the column player has a best response, and only then improved (Hoffman and Karp,
1966). That converges from anywhere. Newton's method is tried again after a number of such
improvements, which doubles each time.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.chunks import anywhere
from jaxrl_tab._core.driver import iterate, select
from jaxrl_tab._core.reductions import extremes
from jaxrl_tab._core.status import Status
from jaxrl_tab.games._markov.dynamics import Dynamics
from jaxrl_tab.games._markov.stage import Stages, solve_stages
from jaxrl_tab.games._minimax.certificate import Vertex
from jaxrl_tab.mdp._search.certificate import (
    conclude,
    resting_level,
)
from jaxrl_tab.mdp._search.problem import Problem, centred
from jaxrl_tab.models.normal_form import joint

_PATIENCE = 6
"""Newton steps without a record, before the safeguard takes over."""
_RECORD = 0.9
_SWEPT_ROUNDS = 20
"""After these, or once the safeguard has been needed, policies are evaluated exactly."""


class Estimate(NamedTuple):
    values: Array
    q_values: Array
    vertex: Vertex
    error_bound: Array
    steps: Array
    status: Array


class _Point(NamedTuple):
    values: Array
    slack: Array
    record: Array
    """The least span of the residual in this run of Newton steps."""
    idle: Array
    held: Array
    """`[S, A]` the safeguard's row policy."""
    left: Array
    """Improvements of that policy before the next Newton step."""
    length: Array


class _Sight(NamedTuple):
    advantage: Array
    stages: Stages
    resting: Array
    goal: Array


def blank_estimate(problem: Problem, masks: tuple[Array, ...]) -> Estimate:
    values, zero = jnp.zeros_like(problem.rewards[:, 0]), jnp.zeros_like(problem.max_steps)
    weights = (jnp.zeros_like(x, values.dtype) for x in masks)
    vertex = Vertex._make([*weights, *masks, jnp.zeros_like(values, jnp.int32)])
    return Estimate(values, problem.rewards, vertex, values[0], zero, zero.astype(jnp.int8))


def search(newton: bool, inputs: tuple[Problem, tuple[Array, ...]]) -> Estimate:
    """Without `newton`, each step is V ← TV (Shapley, 1953)."""
    problem, masks = inputs
    dynamics = Dynamics.of(problem)

    def measure(point: _Point, steps: Array) -> tuple[Estimate, _Sight]:
        values = point.values
        advantage, error = dynamics.advantages(problem, values)
        stages = solve_stages(advantage, error, masks, point.slack)
        played = _joint(*stages.vertex[:2])
        judged = conclude(problem, values, stages[1:], played)
        reached = values + stages.value + judged.shift
        estimate = Estimate(
            jnp.where(problem.terminal, problem.rewards.max(1), reached),
            jnp.where(problem.live, values[:, None] + advantage + judged.shift, problem.rewards),
            stages.vertex,
            judged.error_bound,
            steps,
            jnp.where(dynamics.sound, judged.status, Status.INVALID.value),
        )
        return estimate, _Sight(advantage, stages, judged.resting, judged.goal)

    def proceed(estimate: Estimate, *_: object) -> Array:
        return (estimate.status == Status.MAX_STEPS.value) & (estimate.steps < problem.max_steps)

    def advance(point: _Point, sight: _Sight, rounds: Array) -> _Point:
        point = point._replace(slack=0.1 * (1 - problem.discount) * sight.goal)
        step = sight.stages.value - sight.resting
        if newton:
            point, policy, residual = _next_policy(problem, masks, point, sight)
            exact = anywhere((rounds >= _SWEPT_ROUNDS) | (point.length > 1))
            step = dynamics.resolve(problem, policy, residual, exact)
        return point._replace(values=centred(point.values + step))

    blank = blank_estimate(problem, masks)
    start = jnp.where(problem.terminal, problem.rewards.max(1), 0)
    if problem.start is not None:
        given = jnp.where(problem.terminal, start, problem.start)
        start = jnp.where(jnp.isfinite(given).all(), given, start)
    zero, none = blank.error_bound, blank.steps
    point = _Point(centred(start), zero, zero + jnp.inf, none, blank.vertex[0], none, none + 1)
    return iterate(measure, proceed, advance, point, blank)[1]


def _joint(x: Array, y: Array) -> Array:
    return joint([x, y]).reshape(len(x), -1)


def _next_policy(
    problem: Problem, masks: tuple[Array, ...], point: _Point, sight: _Sight
) -> tuple[_Point, Array, Array]:
    """The joint policy to evaluate, and its residual."""
    stages, (x, y) = sight.stages, sight.stages.vertex[:2]
    span = jnp.subtract(*extremes(stages.value))
    table = sight.advantage.reshape(len(x), x.shape[1], -1)

    def reply(policy: Array) -> tuple[Array, Array]:
        conceded = jnp.where(policy[..., None] > 0, policy[..., None] * table, 0).sum(1)
        conceded = jnp.where(masks[1], conceded, jnp.inf)
        return conceded.min(1), conceded.argmin(1)

    noise = (stages.upper - stages.lower).max()
    unanswered = jnp.subtract(*extremes(reply(point.held)[0]))
    answered = (point.left > 0) & (unanswered <= 0.1 * (1 - problem.discount) * span + noise)
    record = (point.left > 0) | (span < _RECORD * point.record)
    idle = jnp.where(record, 0, point.idle + 1)
    failed = idle >= _PATIENCE
    left = jnp.where(failed, point.length, point.left - answered)
    point = point._replace(
        record=jnp.where(record, span, point.record),
        idle=jnp.where(failed, 0, idle),
        held=jnp.where(failed | answered, x, point.held),
        left=left,
        length=jnp.where(failed, 2 * point.length, point.length),
    )
    conceded, answer = reply(point.held)
    pure = (answer[:, None] == jnp.arange(y.shape[1])[None]).astype(y.dtype)
    x, y, residual = select(left > 0, (point.held, pure, conceded), (x, y, stages.value))
    ended = jnp.where(problem.terminal, residual, -jnp.inf).max()
    return point, _joint(x, y), residual - resting_level(ended, residual.min())
