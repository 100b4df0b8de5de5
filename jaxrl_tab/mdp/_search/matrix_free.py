"""Discounted problems whose rows are listed successors or an operator. Nothing here is S×S."""

import math
from typing import Any, Literal

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import entr

from jaxrl_tab._core import resolvent
from jaxrl_tab._core.chunks import anywhere
from jaxrl_tab._core.precision import relative_tolerance, roundoff
from jaxrl_tab._core.reductions import extremes, maxima, rough_argmax, row_max
from jaxrl_tab._core.status import Status
from jaxrl_tab.mdp._search import expectation
from jaxrl_tab.mdp._search.certificate import Backup, Direction, resting_level
from jaxrl_tab.mdp._search.descent import descend
from jaxrl_tab.mdp._search.expectation import Chain
from jaxrl_tab.mdp._search.problem import (
    Estimate,
    Problem,
    centred,
    over_actions,
    span_target,
    starting_values,
)
from jaxrl_tab.mdp.solution import Path
from jaxrl_tab.models.mass import is_unit
from jaxrl_tab.models.rows import Operator

_LONGEST_STRIDE = 6
_FORCING = 0.1
"""How far to shrink the residual before the policy is improved again."""


def solve(
    problem: Problem, earlier: Estimate, *, method: Literal["fastest", "exact"] | int
) -> Estimate:
    """Take Krylov steps, after cheap ones if `"fastest"`, or steps of so many sweeps."""

    def correct(direction: Direction, _: Array) -> Array:
        residual = direction.residual
        if method == 1:
            return residual
        chain = _chain(problem, direction.policy)
        if isinstance(method, int):
            return resolvent.add_terms(chain.apply, residual, residual, method - 1)
        # The error is up to 1/(1-γ) times what is left. Unless that is small, the steps diverge.
        accuracy = _FORCING * jnp.clip(direction.shrinkage, 1 - problem.discount, 1)
        if method == "exact":
            accuracy = jnp.minimum(accuracy, relative_tolerance(residual.dtype))
        return chain.invert(residual, accuracy)

    rows = problem.rows
    count, mass = expectation.census(rows)
    sound = row_max((problem.live & ~is_unit(mass)).astype(mass.dtype)).max() == 0
    problem = problem._replace(max_steps=jnp.where(sound, problem.max_steps, 0))

    def back_up(values: Array) -> Backup:
        # An operator's census is cheaper to repeat than to store.
        known = expectation.census(rows) if isinstance(rows, Operator) else (count, mass)
        return expectation.back_up(rows, *known, values)._replace(mass=None)

    if method == "fastest":
        problem = problem._replace(start=_opening(problem))
    estimate = descend(problem, earlier, back_up, correct, path=Path.MATRIX_FREE)
    return estimate._replace(status=jnp.where(sound, estimate.status, Status.INVALID.value))


def _chain(problem: Problem, policy: Array) -> Chain:
    return expectation.chain_of(problem.rows, policy, problem.discount, problem.terminal)


def _greedy_step(problem: Problem, values: Array) -> tuple[Chain, Array]:
    """The chain of a policy that is about the best for `values`, and its residual.

    Only the chosen rows are normalised, so the full table is read once and never written.
    """
    rewards, policy, temperature = problem.rewards, problem.policy, problem.temperature
    if policy is None:
        gain = problem.discount * problem.rows.expect(values) - values[:, None]
        table = rewards + jnp.where(problem.live, gain, 0)
        policy = rough_argmax(table) if temperature is None else problem.decide(table)
    by_index = jnp.issubdtype(policy.dtype, jnp.integer)
    earned = expectation.chosen(rewards, policy) if by_index else over_actions(policy, rewards)
    if temperature is not None:
        earned += jnp.where(problem.terminal, 0, temperature * entr(policy).sum(1))
    chain = _chain(problem, policy)
    residual = earned + (chain.apply(values) - values)
    return chain, jnp.where(problem.terminal, (1 - problem.discount) * residual, residual)


def _opening(problem: Problem) -> Array:
    """Uncertified modified policy iteration, until the next backup should meet the tolerance.

    The sweeps in a step are extrapolated. Their number doubles, up to a limit, while they shrink
    the residual too little.
    """

    def one_step(carry: Any) -> Any:
        values, previous, left, stride, steps, running = carry
        chain, residual = _greedy_step(problem, values)
        ended = jnp.where(problem.terminal, residual, -jnp.inf)
        high, depth, ended, size = maxima([residual, -residual, ended, jnp.abs(values)], 0)
        span, floor = high + depth, 16 * roundoff(values.dtype) * size
        residual -= resting_level(ended, -depth)
        # More sweeps help only if what the last ones left is much of the new residual.
        slow = anywhere(running & (left > _FORCING * span))
        stride = jnp.minimum(stride << slow.astype(jnp.int32), _LONGEST_STRIDE)
        sums = resolvent.partial_sums(chain.apply, residual, stride)
        correction = resolvent.extrapolate(residual, sums, up_to_constant=True)
        values = jnp.where(running, centred(values + correction), values)

        left = jnp.subtract(*extremes(sums[2] - sums[1])) / stride
        forecast = span * jnp.minimum(span / previous, 1) ** 2  # The last steps speed up.
        running &= forecast > jnp.maximum(span_target(problem, high, -depth) / 2, floor)
        return values, span, left, stride, steps + 1, running & (steps < budget)

    # News of a reward crosses a square grid in that time. After it, Krylov steps do better.
    budget = jnp.minimum(problem.max_steps - 1, 50 + 2 * math.isqrt(len(problem.rewards)))
    values = starting_values(problem)
    zero = jnp.zeros_like(values[0])
    start = (values, zero, zero, jnp.int32(1), jnp.int32(0), problem.max_steps > 0)
    return lax.while_loop(lambda carry: anywhere(carry[-1]), one_step, start)[0]
