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
from jaxrl_tab._core.status import Status
from jaxrl_tab.mdp._search.certificate import reward_error
from jaxrl_tab.mdp._search.expectation import chosen
from jaxrl_tab.mdp._search.total.choices import Choices
from jaxrl_tab.mdp._search.total.improvement import Ending, Point, Task, improve, starting_point
from jaxrl_tab.mdp._search.total.structure import Structure

_STEPS = 100


def improve_and_bound(
    choices: Choices, found: Structure, worth: Array, values: Array
) -> tuple[Point, Ending, Array]:
    """Improve the policy that was `found`, from a guess at its `values`."""
    problem, unit, stop = choices.problem, roundoff(values.dtype), found.allowed.shape[1]
    worth = jnp.where(found.endless != 0, 0, worth)
    values = jnp.where(found.policy == stop, worth, values)
    zeros = jnp.zeros_like(values)

    # As two turns of one loop, the search and the proof are compiled once.
    def one_turn(carry: tuple[Task, Point, Array], _: None) -> Any:
        task, point, latest = carry
        advantage, error = choices.advantages(problem.rewards, reward_error(problem), latest)
        gaining = choices.gaining(jnp.where(found.allowed, advantage - error, -jnp.inf))
        task = task._replace(max_steps=jnp.where(gaining.any(), 0, task.max_steps))
        point, (excess, ending) = improve(choices, found.allowed, task, point)
        # Slack along the policy, with W ≥ 0, also proves that the policy ends.
        holds = (excess <= task.allowance).all() & (point.values >= 0).all()
        moves = _moves(choices, point.policy == stop)
        ends = ((point.policy == stop) | chosen(moves, point.policy)).all()

        least = unit * jnp.abs(point.values).max() + jnp.finfo(zeros.dtype).tiny / unit**2
        slack = jnp.where(moves, chosen(excess, point.policy).max() + least, 0)
        rewards = jnp.where(found.allowed, (excess + slack)[:, :-1], 0)
        rewards = jnp.broadcast_to(rewards, task.rewards.shape)
        proof = Task(
            rewards,
            jnp.zeros_like(task.reward_error),
            excess[:, -1],
            jnp.int32(_STEPS),
            0.9 * slack,
        )
        start = starting_point(zeros, point.durations, point.policy)
        return (proof, start, point.values), (point, ending, gaining, holds, ends)

    never = jnp.full((len(values), stop + 1), -jnp.inf, zeros.dtype)
    task = Task(problem.rewards, zeros[0] + reward_error(problem), worth, problem.max_steps, never)
    first = (task, starting_point(values, zeros, found.policy), values)
    points, endings, gaining, holds, ends = lax.scan(one_turn, first, length=2)[1]
    point, ending = jax.tree.map(lambda x: x[0], (points, endings))
    cycling = jnp.where(
        ending.status == Status.UNBOUNDED.value, ending.cycling, False
    ) | gaining.any(0)
    status = jnp.where(cycling.any(), Status.UNBOUNDED.value, ending.status)
    ending = ending._replace(cycling=cycling, status=status)
    return point, ending, jnp.where(ends[0] & holds[1], points.values[1].max(), jnp.inf)


def _moves(choices: Choices, stopped: Array) -> Array:
    """The `[S, C + 1]` choices that need slack. Staying put, or among stopped states, is exact."""
    labels = jnp.where(stopped, 0, jnp.arange(1, len(stopped) + 1, dtype=choices.leak.dtype))
    nothing = jnp.zeros_like(labels[0])
    return jnp.pad(choices.advantages(nothing, nothing, labels)[1] > 0, ((0, 0), (0, 1)))
