"""Policy iteration on tiny models, with the problems along the last axis.

A model of a few states cannot fill a vector unit, or pay for a call to LAPACK. A chunk of them can.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core import resolvent
from jaxrl_tab._core.chunks import each
from jaxrl_tab._core.driver import iterate
from jaxrl_tab._core.precision import relative_tolerance
from jaxrl_tab.mdp._search import dense
from jaxrl_tab.mdp._search.certificate import Direction
from jaxrl_tab.mdp._search.descent import descend
from jaxrl_tab.mdp._search.problem import (
    Estimate,
    Problem,
    as_probabilities,
    over_actions,
    starting_values,
)
from jaxrl_tab.mdp.solution import Path


def solve(problems: Problem, earlier: Estimate) -> Estimate:
    """Solve a chunk, handing it to the shared code as if it were one problem."""
    size = len(earlier.steps)

    def to_lanes(array: Array) -> Array:
        return jnp.moveaxis(jnp.broadcast_to(array, (size, *array.shape[1:])), 0, -1)[None]

    # The barrier keeps the slow transposition from being fused into each of its readers.
    estimate = each(_solve)(*lax.optimization_barrier(jax.tree.map(to_lanes, (problems, earlier))))
    return jax.tree.map(lambda x: jnp.moveaxis(x[0], -1, 0), estimate)


def _solve(problem: Problem, earlier: Estimate) -> Estimate:
    def correct(direction: Direction, _: Array) -> Array:
        weights = as_probabilities(direction.policy, problem.rewards)
        chain = dense.chain(problem.transitions, weights, problem.terminal, direction.mass)
        return resolvent.by_elimination(chain, problem.discount, direction.residual[:, None])[:, 0]

    if problem.start is None:
        problem = problem._replace(start=_opening_guess(problem))
    return descend(problem, earlier, dense.backups(problem.transitions), correct, path=Path.LANES)


def _opening_guess(problem: Problem) -> Array:
    """Bare sweeps finish a model that mixes fast, and save any other about two linear solves."""
    leak = 1 - problem.discount
    earned = jnp.where(problem.live, problem.rewards, leak * problem.rewards)

    def measure(values: Array, _: Array) -> tuple[Array, Array]:
        moves = (
            problem.transitions[:, :, t] * (values[t] - values)[:, None] for t in range(len(values))
        )
        drift = jnp.where(problem.live, functools.reduce(lax.add, moves), 0)
        residual = over_actions(problem.policy, earned + problem.discount * drift) - leak * values
        high, low = residual.max(0), residual.min(0)
        return (high - low) / (jnp.abs(high) + jnp.abs(low)), residual

    def proceed(span: Array, previous: Array, rounds: Array) -> Array:
        useful = (rounds < 5) | (span < previous / 2)
        return useful & (span > relative_tolerance(span.dtype) / 2)

    start = starting_values(problem, None)
    return iterate(measure, proceed, lambda values, residual, _: values + residual, start, leak)[0]
