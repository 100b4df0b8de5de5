"""Newton's method for the soft optimum. Its policy tries every action, so it ends if any does."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.driver import iterate
from jaxrl_tab._core.precision import relative_tolerance, roundoff
from jaxrl_tab._core.status import Status
from jaxrl_tab.mdp._search.certificate import reward_error
from jaxrl_tab.mdp._search.problem import log_softmax, over_actions
from jaxrl_tab.mdp._search.total.choices import Choices

_DOUBTS = 30
"""Steps without a policy that provably ends, after which the optimum is taken to be infinite."""


class _Report(NamedTuple):
    advantage: Array
    bound: Array
    steps: Array
    status: Array


def log_policy(choices: Choices, advantage: Array) -> Array:
    problem = choices.problem
    assert problem.temperature is not None
    table = jnp.where(problem.terminal[:, None], problem.rewards, advantage)
    return log_softmax(table, problem.temperature)


def newton(choices: Choices, worth: Array, values: Array) -> tuple[Array, ...]:
    """The values, advantages, bound, steps and status. It stops wherever `worth` is finite."""
    problem, stopped, unit = choices.problem, worth > -jnp.inf, roundoff(values.dtype)
    blank = jnp.zeros_like(problem.rewards)

    def choose(table: Array) -> Array:
        return jnp.where(stopped, 0, problem.choose(table))

    def measure(point: tuple[Array, ...], steps: Array) -> tuple[_Report, tuple[Array, ...]]:
        values, durations, doubts = point
        (advantage, delay), (error, delay_error) = jax.vmap(choices.advantages)(
            jnp.stack([problem.rewards, blank]),
            jnp.stack([blank + reward_error(problem), blank]),
            jnp.stack([values, durations]),
        )
        policy = jnp.exp(log_policy(choices, advantage))
        residual, late = choose(advantage), jnp.where(stopped, 0, 1 + over_actions(policy, delay))
        ends = (jnp.abs(late).max() <= 0.5) & (durations >= 0).all()

        # V ± margin·durations bracket the optimum if the operator moves each of them inwards.
        size, rounding = jnp.abs(values).max(), jnp.where(stopped, 0, over_actions(policy, error))
        margin = 4 * (jnp.abs(residual) + rounding).max() + jnp.finfo(values.dtype).tiny / unit
        shift = jnp.where(choices.open, margin * delay, 0)
        blur = 2 * (error + margin * delay_error + unit * jnp.abs(shift))
        upper, lower = choose(advantage + shift + blur), choose(advantage - shift - blur)
        proved = ends & (upper <= 0).all() & (lower >= 0).all()
        at_floor = jnp.abs(residual).max() <= 8 * unit * size + rounding.max()
        status = jnp.select(
            [ends & at_floor, choices.gaining(advantage - error).any() | (doubts > _DOUBTS)],
            [Status.CONVERGED.value, Status.UNBOUNDED.value],
            Status.MAX_STEPS.value,
        )
        bound = jnp.where(proved, 1.01 * margin * durations.max(), jnp.inf)
        report = _Report(advantage, bound, steps, status.astype(jnp.int8))
        return report, (policy, jnp.stack([residual, late]), ends)

    def proceed(report: _Report, _: _Report, __: Array) -> Array:
        return (report.status == Status.MAX_STEPS.value) & (report.steps < problem.max_steps)

    def advance(point: tuple[Array, ...], detail: tuple[Array, ...], _: Array) -> tuple[Array, ...]:
        policy, residuals, ends = detail
        invert = jax.vmap(choices.chain(policy, stopped).invert, (0, None))
        corrections = jnp.where(
            stopped[None], 0, invert(residuals, relative_tolerance(blank.dtype))
        )
        return point[0] + corrections[0], point[1] + corrections[1], point[2] + ~ends

    start: tuple[Array, ...] = (
        jnp.where(stopped, worth, values),
        jnp.zeros_like(values),
        jnp.int32(0),
    )
    before = _Report(blank, jnp.zeros_like(values[0]), jnp.int32(0), jnp.int8(0))
    point, report = iterate(measure, proceed, advance, start, before)
    return point[0], *report
