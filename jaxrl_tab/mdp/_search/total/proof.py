"""Bound the error of a policy iteration's answer by running it again on another task.

If W ≥ |TV - V| + BW along the policy, and W ≥ Q - V + BW for every other choice, then the exact
values are within W of V. The least such W is itself an optimal total reward. Where tied choices
form a cycle there is none, and the bound is infinite.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.precision import roundoff
from jaxrl_tab.mdp._search.certificate import reward_error
from jaxrl_tab.mdp._search.problem import over_actions
from jaxrl_tab.mdp._search.total.choices import Choices
from jaxrl_tab.mdp._search.total.improvement import Ending, Point, Task, improve, starting_point
from jaxrl_tab.mdp._search.total.structure import Structure

_STEPS = 30


def improve_and_bound(
    choices: Choices, found: Structure, worth: Array, values: Array
) -> tuple[Point, Ending, Array]:
    """Improve the policy that was `found`, from a guess at its `values`."""
    problem, unit, stop = choices.problem, roundoff(values.dtype), found.allowed.shape[1]
    worth = jnp.where(found.endless != 0, 0, worth)
    values = jnp.where(found.policy == stop, worth, values)
    zeros = jnp.zeros_like(values)

    # As two turns of one loop, the search and the proof are compiled once.
    def one_turn(carry: tuple[Task, Point, Array, Array], _: None) -> Any:
        task, point, had_slack, slack = carry
        point, (excess, moves, ending) = improve(choices, found.allowed, task, point)
        holds = (excess <= jnp.where(had_slack, 0.9 * slack, 0)).all() & (point.values >= 0).all()
        # Slack along the policy, with W ≥ 0, also proves that the policy ends.
        ends = (
            (point.policy == stop) | (over_actions(point.policy, moves.astype(zeros.dtype)) > 0)
        ).all()

        least = unit * jnp.abs(point.values).max() + jnp.finfo(zeros.dtype).tiny / unit**2
        slack = over_actions(point.policy, excess).max() + least
        rewards = jnp.where(found.allowed, (excess + jnp.where(moves, slack, 0))[:, :-1], 0)
        rewards = jnp.broadcast_to(rewards, task.rewards.shape)
        proof = Task(rewards, jnp.zeros_like(task.reward_error), excess[:, -1], jnp.int32(_STEPS))
        start = starting_point(zeros, point.durations, point.policy)
        return (proof, start, moves, slack), (point, ending, holds, ends)

    task = Task(problem.rewards, zeros[0] + reward_error(problem), worth, problem.max_steps)
    nothing = jnp.zeros((len(values), stop + 1), bool)
    first = (task, starting_point(values, zeros, found.policy), nothing, zeros[0])
    points, endings, holds, ends = lax.scan(one_turn, first, length=2)[1]
    point, ending = jax.tree.map(lambda x: x[0], (points, endings))
    return point, ending, jnp.where(ends[0] & holds[1], points.values[1].max(), jnp.inf)
