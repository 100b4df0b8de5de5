"""Discounted problems whose rows are listed successors or an operator. Nothing here is S×S."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core import resolvent
from jaxrl_tab._core.chunks import anywhere
from jaxrl_tab._core.precision import relative_tolerance, roundoff
from jaxrl_tab._core.reductions import extremes, maxima
from jaxrl_tab.mdp._search import expectation
from jaxrl_tab.mdp._search.certificate import Direction, resting_level
from jaxrl_tab.mdp._search.descent import descend
from jaxrl_tab.mdp._search.expectation import Chain
from jaxrl_tab.mdp._search.problem import (
    Estimate,
    Problem,
    centred,
    rough_advantages,
    span_target,
    starting_values,
)
from jaxrl_tab.mdp.solution import Path

_OPENING_STEPS = 100
"""Sweeps that have not converged by then are on a chain that Krylov steps suit better."""
_FORCING = 0.02
"""How far to shrink the residual before the policy is improved again."""


def solve(
    problem: Problem, earlier: Estimate, *, method: Literal["fastest", "exact"] | int
) -> Estimate:
    """Take Krylov steps, after cheap ones if `"fastest"`, or steps of so many sweeps."""
    count, mass = expectation.census(problem.rows)
    factors = expectation.chain_factors(problem.live, problem.discount, mass)
    chain_of = functools.partial(expectation.chain_of, problem.rows, factors=factors)

    def correct(direction: Direction, _: Array) -> Array:
        residual = direction.residual
        if method == 1:
            return residual
        chain = chain_of(direction.policy)
        if isinstance(method, int):
            return resolvent.add_terms(chain.apply, residual, residual, method - 1)
        exact = method == "exact"
        return chain.invert(residual, relative_tolerance(residual.dtype) if exact else _FORCING)

    if method == "fastest":
        problem = problem._replace(start=_opening(problem, mass, chain_of))
    back_up = functools.partial(expectation.back_up, problem.rows, count, mass)
    return descend(problem, earlier, back_up, correct, path=Path.MATRIX_FREE)


def _opening(problem: Problem, mass: Array, chain_of: Callable[[Array], Chain]) -> Array:
    """Uncertified modified policy iteration, until the next backup should meet the tolerance.

    The sweeps in a step are extrapolated. Their number doubles while they shrink the residual too
    little, up to a few times what a backup costs.
    """
    longest_stride = min(max(6, problem.rewards.shape[1] // 4), 24)

    def one_step(carry: Any) -> Any:
        values, previous, stride, steps, running = carry
        drift = problem.rows.expect(values) / mass - values[:, None]
        table = rough_advantages(problem, values, drift)
        residual = problem.choose(table)
        ended = jnp.where(problem.terminal, residual, -jnp.inf)
        high, depth, ended, size = maxima([residual, -residual, ended, jnp.abs(values)], 0)
        span, floor = high + depth, 16 * roundoff(values.dtype) * size
        residual -= resting_level(ended, -depth)
        apply = chain_of(problem.decide(table)).apply
        sums = resolvent.partial_sums(apply, residual, stride)
        correction = resolvent.extrapolate(residual, sums, up_to_constant=True)
        values = jnp.where(running, centred(values + correction), values)

        left = jnp.subtract(*extremes(sums[2] - sums[1])) / stride
        slow = anywhere(running & (left > _FORCING * span))
        stride = jnp.minimum(stride << slow.astype(jnp.int32), longest_stride)
        forecast = span * jnp.minimum(span / previous, 1)
        running &= forecast > jnp.maximum(span_target(problem, high, -depth) / 2, floor)
        return values, span, stride, steps + 1, running & (steps < budget)

    budget = jnp.minimum(problem.max_steps - 1, _OPENING_STEPS)
    values = starting_values(problem)
    start = (values, jnp.zeros_like(values[0]), jnp.int32(1), jnp.int32(0), problem.max_steps > 0)
    return lax.while_loop(lambda carry: anywhere(carry[-1]), one_step, start)[0]
