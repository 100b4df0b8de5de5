"""Step a problem's values towards the fixed point, certifying each iterate."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.driver import iterate
from jaxrl_tab._core.status import Status
from jaxrl_tab.mdp._search.certificate import Backup, Direction, certify
from jaxrl_tab.mdp._search.problem import (
    Estimate,
    Problem,
    centred,
    over_actions,
    relative_residual,
    starting_values,
)
from jaxrl_tab.mdp.solution import Path

Patience = Callable[[Array, Array], Array]
"""`(round, the last step's factor on the bound) -> whether this method is worth another step`."""


def descend(
    problem: Problem,
    earlier: Estimate,
    back_up: Callable[[Array], Backup],
    correct: Callable[[Direction, Array], Array],
    *,
    path: Path,
    patience: Patience | None = None,
    tight: bool = True,
) -> Estimate:
    """Continue from `earlier` by V ← V + `correct(direction, round)`.

    Every method here has that form, and differs in how nearly the correction is (I - γP)⁻¹ times
    the residual: not at all in value iteration, and exactly in policy iteration.
    """

    def measure(values: Array, steps: Array) -> tuple[Estimate, Direction]:
        return certify(problem, values, back_up(values), earlier.steps + steps, path, tight)

    def proceed(estimate: Estimate, previous: Estimate, rounds: Array) -> Array:
        unfinished = (estimate.status == Status.MAX_STEPS.value) & is_pending(earlier)
        unfinished &= estimate.steps < problem.max_steps
        if patience is None:
            return unfinished
        factor = jnp.where(rounds == 0, 0, estimate.error_bound / previous.error_bound)
        return unfinished & patience(rounds, factor)

    def advance(values: Array, direction: Direction, rounds: Array) -> Array:
        residual = relative_residual(direction.residual, problem.terminal)
        return centred(values + correct(direction._replace(residual=residual), rounds))

    start = starting_values(problem, over_actions(problem.policy, earlier.q_values))
    return iterate(measure, proceed, advance, start, earlier)[1]


def is_pending(estimate: Estimate) -> Array:
    """Whether a surer method should take over."""
    return (estimate.status == Status.MAX_STEPS.value) | (estimate.status == Status.DIVERGED.value)
