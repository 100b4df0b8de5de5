"""Step a problem's values towards the fixed point, certifying each iterate."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.chunks import anywhere
from jaxrl_tab._core.driver import Patience, iterate
from jaxrl_tab._core.reductions import extremes
from jaxrl_tab._core.status import Status
from jaxrl_tab.mdp._search.certificate import Backup, Direction, certify
from jaxrl_tab.mdp._search.problem import (
    Estimate,
    Problem,
    centred,
    rough_residual,
    span_target,
    starting_values,
)
from jaxrl_tab.mdp.solution import Path


def descend(
    problem: Problem,
    earlier: Estimate,
    back_up: Callable[[Array], Backup],
    correct: Callable[[Direction, Array], Array],
    *,
    path: Path,
    patience: Callable[[Array], Array] | None = None,
) -> Estimate:
    """Continue from `earlier` by V ← V + `correct(direction, round)`.

    Every method here has that form, and differs in how nearly the correction is (I - γP)⁻¹ times
    the residual: not at all in value iteration, and exactly in policy iteration. A method with
    `patience` gives up in the first round for which that is false.
    """

    def measure(values: Array, steps: Array) -> tuple[Estimate, Direction]:
        return certify(problem, values, back_up(values), earlier.steps + steps, path)

    def proceed(estimate: Estimate, _: Estimate, rounds: Array) -> Array:
        unfinished = (estimate.status == Status.MAX_STEPS.value) & is_pending(earlier)
        unfinished &= estimate.steps < problem.max_steps
        return unfinished if patience is None else unfinished & patience(rounds)

    def advance(values: Array, direction: Direction, rounds: Array) -> Array:
        return centred(values + correct(direction, rounds))

    start = starting_values(problem)
    return iterate(measure, proceed, advance, start, earlier)[1]


def with_opening_guess(
    problem: Problem, drift: Callable[[Array], Array], patience: Patience
) -> Problem:
    """Improve a problem's start by bare value iteration, which needs only a rough Σp(V′-V).

    It stops where it expects the next backup to meet the tolerance, as that one must be certified.
    """

    def one_sweep(carry: Any) -> Any:
        values, previous, rounds, running = carry
        residual = rough_residual(problem, values, drift(values))
        high, low = extremes(residual)
        span = high - low
        factor = span / previous
        values = jnp.where(running, values + residual, values)
        forecast = 3 * span * factor  # With a margin, since a certified backup costs more.
        running &= patience(rounds, factor) & (forecast > span_target(problem, high, low))
        return values, span, rounds + 1, running

    values = starting_values(problem)
    start = (values, jnp.subtract(*extremes(values)), jnp.int32(0), problem.max_steps > 0)
    return problem._replace(
        start=lax.while_loop(lambda carry: anywhere(carry[-1]), one_sweep, start)[0]
    )


def is_pending(estimate: Estimate) -> Array:
    """Whether a surer method should take over."""
    return (estimate.status == Status.MAX_STEPS.value) | (estimate.status == Status.DIVERGED.value)


def untried(estimate: Estimate) -> Array:
    return is_pending(estimate) & (estimate.error_bound == jnp.inf)
