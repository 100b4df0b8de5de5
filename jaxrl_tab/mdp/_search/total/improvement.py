"""Policy iteration that never leaves the policies which end (Bertsekas and Tsitsiklis, 1991).

A choice changes only for a strict gain, so a cycle that pays nothing is never entered. If a clear
gain does close a cycle, that cycle pays, and the optimum is infinite. Beside the values it solves
for the expected steps to the end, which turn a residual into an error.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.driver import closure, iterate
from jaxrl_tab._core.precision import relative_tolerance, roundoff
from jaxrl_tab._core.reductions import maxima, row_max
from jaxrl_tab._core.status import Status
from jaxrl_tab.mdp._search.certificate import STALL_FRACTION
from jaxrl_tab.mdp._search.expectation import chosen
from jaxrl_tab.mdp._search.problem import as_probabilities, best_action
from jaxrl_tab.mdp._search.total.choices import Choices


class Task(NamedTuple):
    """The `[S, A]` rewards to maximise, with their rounding error, and the worth of stopping."""

    rewards: Array
    reward_error: Array
    worth: Array
    """`[S]`, and -inf where the process cannot stop."""
    max_steps: Array
    allowance: Array
    """`[S, C + 1]`: the search may stop once each excess is within this. -inf asks for all."""


class Point(NamedTuple):
    values: Array
    durations: Array
    """The expected discounted steps until the policy stops."""
    policy: Array
    change: Array
    """The size of the last correction to this policy's values; inf before the first."""
    earlier_change: Array


class Ending(NamedTuple):
    cycling: Array
    """`[S]`: the states that an improvement would keep in a paying cycle."""
    evaluated: Array
    """Whether the values are those of the policy, as nearly as rounding allows."""
    steps: Array
    status: Array


class Report(NamedTuple):
    """What a backup says about a point."""

    excess: Array
    """`[S, C + 1]`: an upper bound on Q - V, and on its size for the policy's own choices."""
    ending: Ending


def starting_point(values: Array, durations: Array, policy: Array) -> Point:
    unknown = jnp.full_like(values[0], jnp.inf)
    return Point(values, durations, policy, unknown, unknown)


def improve(choices: Choices, allowed: Array, task: Task, point: Point) -> tuple[Point, Report]:
    """Iterate over the `allowed` choices until the policy is stable under exact evaluation."""
    stop, unit = allowed.shape[1], roundoff(point.values.dtype)
    goals = jnp.stack([task.worth, jnp.zeros_like(task.worth)])

    def tables(timing: Array, worth: Array, values: Array) -> tuple[Array, Array]:
        rewards, known = jnp.where(timing, 1, task.rewards), jnp.where(timing, 0, task.reward_error)
        advantage, error = choices.advantages(rewards, known, values)
        advantage = jnp.column_stack([jnp.where(allowed, advantage, -jnp.inf), worth - values])
        return advantage, jnp.pad(jnp.where(allowed, error, 0), ((0, 0), (0, 1)))

    def measure(point: Point, steps: Array) -> tuple[Report, tuple[Array, Array]]:
        columns = jnp.stack([point.values, point.durations])
        both = jax.vmap(tables)(jnp.array([False, True]), goals, columns)
        (advantage, delay), (error, _) = both
        own, own_error, late = (chosen(x, point.policy) for x in (advantage, error, delay))
        residual, rounding, lateness, size, longest, negative = maxima(
            [abs(own), own_error, abs(late), abs(point.values), point.durations, -point.durations],
            0,
        )
        ends = (lateness <= 0.5) & (negative <= 0.5)
        settled = (point.change <= 4 * unit * size) | (point.change > 0.8 * point.earlier_change)

        best = row_max(advantage - error)
        gain = best - own
        growth = jnp.maximum(1, 1 - choices.leak.min())
        doubt, allowed_gain = 4 * growth * (residual + rounding) * longest, task.allowance.max() / 4
        clear = ends & (gain > jnp.where(allowed_gain > 0, allowed_gain, doubt))
        noise = 8 * unit * size + jnp.where(ends, 4 * point.change, 0)
        switching = jnp.where(clear.any(), clear, settled & (gain > noise))
        proposal = jnp.where(switching, best_action(advantage - error, best), point.policy)
        # Where every step costs, a clear gain cannot close a cycle.
        harmless = clear.any() & ~(choices.lasting & (choices.merged(task.rewards) >= 0)).any()
        cycling = ~_ending(choices, proposal, surely=harmless | ~switching.any())
        policy = jnp.where(cycling, point.policy, proposal)

        stable = settled & (policy == point.policy).all()
        grows = stable & (lateness <= 0.5) & ~ends
        evaluated = ends & (residual <= 16 * unit * size + 2 * rounding)
        evaluated &= point.change <= STALL_FRACTION * size + 4 * rounding
        taken = as_probabilities(point.policy, advantage) > 0
        excess = jnp.where(taken, jnp.abs(advantage), advantage) + error
        outcomes = {
            Status.UNBOUNDED: (clear.any() & cycling.any()) | grows,
            Status.DIVERGED: ~jnp.isfinite(size + residual),
            Status.CONVERGED: (stable & evaluated & (rounding * longest <= STALL_FRACTION * size))
            | (excess <= task.allowance).all(),
            Status.STALLED: stable,
        }
        codes = [status.value for status in outcomes]
        status = jnp.select(list(outcomes.values()), codes, Status.MAX_STEPS.value)
        report = Report(excess, Ending(cycling, evaluated, steps, status.astype(jnp.int8)))
        return report, (policy, jnp.stack([chosen(x, policy) for x in (advantage, delay)]))

    def proceed(report: Report, _: Report, __: Array) -> Array:
        return (report.ending.status == Status.MAX_STEPS.value) & (
            report.ending.steps < task.max_steps
        )

    def advance(point: Point, detail: tuple[Array, Array], _: Array) -> Point:
        policy, residuals = detail
        stopped = policy == stop
        chain = choices.chain(jnp.minimum(policy, stop - 1), stopped)
        # The durations need only be within a fraction of a step.
        wanted = jnp.stack([relative_tolerance(goals.dtype), 0.1 / jnp.abs(residuals[1]).max()])
        corrections = jax.vmap(chain.invert)(residuals, wanted)
        old = jnp.stack([point.values, point.durations])
        values, durations = jnp.where(stopped[None], goals, old + corrections)
        earlier = jnp.where((policy == point.policy).all(), point.change, jnp.inf)
        return Point(values, durations, policy, jnp.abs(corrections[0]).max(), earlier)

    table = jnp.zeros((len(allowed), stop + 1), goals.dtype)
    blank = Report(table, Ending(table[:, 0] > 0, jnp.bool_(False), jnp.int32(0), jnp.int8(0)))
    return iterate(measure, proceed, advance, point, blank)


def _ending(choices: Choices, policy: Array, surely: Array) -> Array:
    """The states from which `policy` may stop or leak; all of them if that is `surely` known."""
    stop = choices.leak.shape[1]
    moving = jnp.minimum(policy, stop - 1)
    chain = choices.chain(moving, policy == stop)
    exits = surely | (policy == stop) | (chosen(choices.leak, moving) > 0)
    return closure(
        lambda found: found | (chain.apply(found.astype(choices.leak.dtype)) > 0),
        exits,
        exits.all(),
    )
