"""The fixed point of one model's Bellman operator, and its implicit derivative."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.implicit import own_value, partial_jvp
from jaxrl_tab._core.precision import finite
from jaxrl_tab._core.status import Status
from jaxrl_tab._core.whole_batch import call_on_whole_batch
from jaxrl_tab.mdp._answer import Answer, Facts, boltzmann, d_log_policy, held_backup
from jaxrl_tab.mdp._dynamics import continuation, resolve
from jaxrl_tab.mdp._search.plan import Plan
from jaxrl_tab.mdp._search.problem import Problem, Settings, best_action, step_limit
from jaxrl_tab.mdp.solution import Evaluation, Path
from jaxrl_tab.models.validation import Prepared


def certified_values(
    model: Prepared,
    plan: Plan,
    init: Array | None = None,
    tol: Array | None = None,
    max_steps: Array | None = None,
    temperature: Array | None = None,
) -> tuple[Evaluation, Array]:
    """Solve `model`, or evaluate its policy if it has one."""
    settings = Settings(temperature, init, tol, step_limit(max_steps, model))
    answer = _fixed_point(plan, model, settings)
    return answer.published(model.valid, model.initial, answer.values, model.policy is not None)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _fixed_point(plan: Plan, model: Prepared, settings: Settings) -> Answer:
    problem = Problem.of(model, settings)
    found = call_on_whole_batch(plan, problem, like=plan.blank(problem))
    estimate = found.estimate if plan.total else found
    q_values = estimate.q_values
    values = jnp.where(model.terminal, q_values.max(1), problem.choose(q_values))
    actions, stopped = best_action(q_values), None
    if plan.total:
        total = estimate.path == Path.TOTAL.value
        values = jnp.where(total, found.values, values)
        actions, stopped = jnp.where(total, found.actions, actions), found.stopped
    facts = Facts(
        estimate.error_bound, estimate.steps, estimate.status, estimate.path, actions, stopped
    )
    return Answer(values, jnp.where(model.legal, q_values, -jnp.inf), estimate.log_policy, facts)


@functools.partial(_fixed_point.defjvp, symbolic_zeros=True)
def _(plan: Plan, primals: tuple[Prepared, Settings], tangents: Any) -> tuple[Answer, Answer]:
    """V = T(θ, V) with the policy held fixed, so (I - γP)·dV = ∂T/∂θ·dθ."""
    model, temperature, d_temperature = primals[0], primals[1].temperature, tangents[1].temperature
    answer = own_value(_fixed_point, primals, plan)
    facts, log_policy = answer.facts, answer.log_policy
    sound = facts.status != Status.INVALID.value
    values, cleaned = jnp.where(sound, finite(answer.values), 0), model.only_if(sound)

    def backup(parts: tuple[Prepared, Array | None]) -> tuple[Array, Array]:
        return held_backup(parts[0].only_if(sound), parts[1], values, facts.actions, log_policy)

    direct, direct_q = partial_jvp(backup, (model, temperature), (tangents[0], d_temperature))
    ended = cleaned
    if facts.stopped is not None:
        direct = jnp.where(facts.stopped & ~model.terminal, 0, direct)
        ended = cleaned._replace(terminal=cleaned.terminal | facts.stopped)
    policy = facts.actions if model.policy is None else model.policy
    d_values = resolve(
        ended, policy if log_policy is None else boltzmann(cleaned, log_policy), direct
    )
    d_q_values = direct_q + jax.jvp(lambda x: continuation(cleaned, x), [values], [d_values])[1]
    d_advantages = d_q_values - d_values[:, None]
    d_log = d_log_policy(cleaned.live, log_policy, temperature, d_temperature, d_advantages)
    return answer, answer.tangent(d_values, d_q_values, d_log)
