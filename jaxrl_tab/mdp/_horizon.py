"""One model's values over a finite horizon, and their derivative."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.chunks import each
from jaxrl_tab._core.implicit import partial_jvp
from jaxrl_tab._core.stages import scan_stages
from jaxrl_tab._core.whole_batch import call_on_whole_batch
from jaxrl_tab.mdp._answer import Answer, Facts, d_log_policy, held_backup
from jaxrl_tab.mdp._search import backward
from jaxrl_tab.mdp._search.certificate import problem_scale, verdict
from jaxrl_tab.mdp._search.problem import Problem, Settings, best_action
from jaxrl_tab.mdp.solution import Evaluation, Path
from jaxrl_tab.models.validation import Prepared


def horizon_values(
    stages: Prepared, horizon: int, tol: Array | None = None, temperature: Array | None = None
) -> tuple[Evaluation, Array]:
    """Solve `stages`, whose leaves start with an axis for time, or evaluate their policy."""
    answer = _induction(horizon, stages, temperature, tol)
    evaluated = stages.policy is not None
    return answer.published(stages.valid[0], stages.initial[0], answer.values[0], evaluated)


def _final_values(stages: Prepared) -> Array:
    worth = stages.terminal_values
    return jnp.zeros_like(stages.initial[0]) if worth is None else worth[-1]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _induction(
    horizon: int, stages: Prepared, temperature: Array | None, tol: Array | None
) -> Answer:
    settings = Settings(temperature, None, tol, jnp.int32(horizon))
    problem = Problem.of(stages, jax.tree.map(lambda x: x[None], settings))
    final = _final_values(stages)
    like = backward.blank_course((), horizon, problem)
    course = call_on_whole_batch(backward.Plan(horizon), (problem, final), like=like)
    values = jnp.concatenate([course.values, final[None]])
    actions, bound = jax.vmap(best_action)(course.q_values), course.error_bound

    largest = jnp.abs(values).max()
    scale = largest
    if horizon > 0:
        taken = actions if problem.policy is None else problem.policy
        scale = each(problem_scale)(problem._replace(rows=None), taken, largest[None]).max()
    status = verdict(
        problem._replace(tol=tol, temperature=None), bound, largest, scale, jnp.bool_(True)
    )
    bound = jnp.where(jnp.isfinite(bound), bound, jnp.inf)
    facts = Facts(bound, jnp.int32(horizon), status, jnp.int8(Path.BACKWARD.value), actions)
    q_values = course.q_values
    if stages.policy is not None:  # Only then does a terminal state pay for illegal actions.
        q_values = jnp.where(stages.legal, q_values, -jnp.inf)
    return Answer(values, q_values, course.log_policy, facts)


@functools.partial(_induction.defjvp, symbolic_zeros=True)
def _(horizon: int, primals: tuple[Prepared, Any, Any], tangents: Any) -> tuple[Answer, Answer]:
    """Differentiate the same induction with each step's policy held fixed."""
    stages, temperature, _ = primals
    answer = _induction(horizon, *primals)

    def replay(parts: tuple[Prepared, Array | None]) -> tuple[Array, Array]:
        def step(values: Array, now: Any) -> tuple[Array, tuple[Array, Array]]:
            both = held_backup(now[0], parts[1], values, *now[1:])
            return both[0], both

        final, held = _final_values(parts[0]), (parts[0], answer.facts.actions, answer.log_policy)
        values, q_values = scan_stages(step, final, held, horizon, reverse=True)[1]
        return jnp.concatenate([values, final[None]]), q_values

    d_values, d_q_values = partial_jvp(replay, primals[:2], tangents[:2])
    d_advantages = d_q_values - d_values[:-1, :, None]
    d_log = d_log_policy(stages.live, answer.log_policy, temperature, tangents[1], d_advantages)
    return answer, answer.tangent(d_values, d_q_values, d_log)
