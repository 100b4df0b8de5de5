"""Backward induction on one zero-sum game."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.precision import relative_tolerance
from jaxrl_tab._core.status import Status
from jaxrl_tab.games._markov.dynamics import Dynamics
from jaxrl_tab.games._markov.newton import Estimate
from jaxrl_tab.games._markov.stage import solve_stages
from jaxrl_tab.mdp._search.certificate import problem_scale, unit_error, verdict
from jaxrl_tab.mdp._search.problem import Problem
from jaxrl_tab.models.normal_form import joint


def blank_course(horizon: int, stationary: Estimate) -> Estimate:
    def over(steps: int, tree: Any) -> Any:
        return jax.tree.map(lambda x: jnp.zeros_like(x, shape=(steps, *x.shape)), tree)

    q_values, vertex = over(horizon, (stationary.q_values, stationary.vertex))
    return stationary._replace(
        values=over(horizon + 1, stationary.values), q_values=q_values, vertex=vertex
    )


def induct(horizon: int, problem: Problem, masks: tuple[Array, ...], final: Array) -> Estimate:
    """Each step discounts the last one's error, and adds its own rounding and exploitability."""
    dynamics, unit = Dynamics.of(problem), unit_error(final)

    def step(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Any]:
        later, bound = carry
        advantage, error = dynamics.advantages(problem, later)
        slack = 0.1 * relative_tolerance(later.dtype) * jnp.abs(later).max() / max(horizon, 1)
        stages = solve_stages(advantage, error, masks, slack)
        values = jnp.where(problem.terminal, problem.rewards.max(1), later + stages.value)
        q_values = jnp.where(problem.live, later[:, None] + advantage, problem.rewards)
        own = jnp.maximum(stages.upper - stages.value, stages.value - stages.lower)
        own = jnp.where(problem.terminal, 0, own + unit * jnp.abs(values)).max()
        bound = (problem.discount * bound + own) * (1 + 8 * unit)
        played = joint(stages.vertex[:2]).reshape(q_values.shape)
        scale = problem_scale(problem, played, jnp.abs(values).max())
        return (values, bound), (values, q_values, stages.vertex, bound, scale)

    start = (final, jnp.zeros_like(final[0]))
    values, q_values, vertex, bounds, scales = lax.scan(step, start, None, horizon, True)[1]
    values, bound = jnp.concatenate([values, final[None]]), bounds.max(initial=0)
    largest = jnp.abs(values).max()
    status = verdict(problem, bound, largest, scales.max(initial=0), at_floor=jnp.bool_(True))
    status = jnp.where(dynamics.sound, status, Status.INVALID.value)
    bound = jnp.where(jnp.isfinite(bound), bound, jnp.inf)
    return Estimate(values, q_values, vertex, bound, jnp.int32(horizon), status)
