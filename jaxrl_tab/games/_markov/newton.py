"""The values of a discounted zero-sum game, by Newton's method with a safeguard.

A Newton step evaluates the pair of policies that solve the present stage games (Pollatschek and
Avi-Itzhak, 1969). That may diverge, as it does on soccer at discount 0.99. Here the policies are
followed only for a random time, whose mean is the `reach`: 0 gives Shapley's step V ← TV, and
infinity gives Newton's. The reach grows while the policies predict the next residual well, and
shrinks when they do not. If the residual still sets no record for long, the search goes back to
Shapley's step from the last record, which must set a new one.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.driver import iterate, select
from jaxrl_tab._core.status import Status
from jaxrl_tab.games._markov.dynamics import Dynamics
from jaxrl_tab.games._markov.stage import solve_stages
from jaxrl_tab.games._minimax.certificate import Vertex
from jaxrl_tab.mdp._search.certificate import conclude
from jaxrl_tab.mdp._search.problem import Problem, centred, default_tolerance, over_actions
from jaxrl_tab.models.normal_form import joint

_FIRST_REACH = 8
_GROWTH = 4
_FIRST_PATIENCE = 16
_TRUST = 0.7
"""A good prediction is off by this fraction of the last residual, and less after each setback."""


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
    reach: Array
    policy: Array
    """The last step's, which predicts the residual if the stage games keep their solutions."""
    allowance: Array
    """How far that may be off."""
    record: Array
    """The least span of any residual."""
    refuge: Array
    """TV at that record."""
    idle: Array
    setbacks: Array


class _Sight(NamedTuple):
    policy: Array
    residual: Array
    surprise: Array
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
        played = joint(stages.vertex[:2]).reshape(advantage.shape)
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
        usual = default_tolerance(problem, jnp.abs(reached).max())
        goal = usual if problem.tol is None else problem.tol
        surprise = stages.value - over_actions(point.policy, advantage)
        return estimate, _Sight(played, stages.value - judged.resting, surprise, goal)

    def proceed(estimate: Estimate, *_: object) -> Array:
        return (estimate.status == Status.MAX_STEPS.value) & (estimate.steps < problem.max_steps)

    def advance(point: _Point, sight: _Sight, _: Array) -> _Point:
        point = point._replace(slack=0.1 * (1 - problem.discount) * sight.goal)
        if newton:
            return _newton_step(problem, dynamics, point, sight)
        return point._replace(values=centred(point.values + sight.residual))

    blank = blank_estimate(problem, masks)
    start = jnp.where(problem.terminal, problem.rewards.max(1), 0)
    if problem.start is not None:
        given = jnp.where(problem.terminal, start, problem.start)
        start = jnp.where(jnp.isfinite(given).all(), given, start)
    zero, none, start = blank.error_bound, blank.steps, centred(start)
    reach, far = zero + _FIRST_REACH / _GROWTH, zero + jnp.inf
    point = _Point(start, zero, reach, jnp.zeros_like(problem.rewards), far, far, start, none, none)
    return iterate(measure, proceed, advance, point, blank)[1]


def _deviation(vector: Array) -> Array:
    """A norm that ignores constants, and does not overflow."""
    span = jnp.ptp(vector) + jnp.finfo(vector.dtype).tiny
    return span * (vector / span).std()


def _newton_step(problem: Problem, dynamics: Dynamics, point: _Point, sight: _Sight) -> _Point:
    values, residual, discount = point.values, sight.residual, problem.discount
    trusted = _deviation(sight.surprise) <= point.allowance
    grown = jnp.minimum(_GROWTH * jnp.maximum(point.reach, 0.25), 100 / (1 - discount))
    reach = jnp.where(trusted, grown, point.reach / _GROWTH)
    step = dynamics.follow(problem, sight.policy, residual, reach)

    span = jnp.ptp(residual)
    is_record = span <= (1 + discount) / 2 * point.record
    record, refuge = select(is_record, (span, values + residual), (point.record, point.refuge))
    idle = jnp.where(is_record, 0, point.idle + 1)
    setback = idle >= _FIRST_PATIENCE << point.setbacks
    setbacks = point.setbacks + setback
    allowance = _TRUST ** (1 + setbacks.astype(span.dtype)) * _deviation(residual)
    return _Point(
        centred(jnp.where(setback, refuge, values + step)),
        point.slack,
        jnp.where(setback, 0, reach),
        sight.policy,
        allowance,
        record,
        refuge,
        jnp.where(setback, 0, idle),
        setbacks,
    )
