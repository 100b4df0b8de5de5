"""The fixed point of one model's Bellman operator, and its implicit derivative."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.implicit import partial_jvp, zero_tangent
from jaxrl_tab._core.status import Status
from jaxrl_tab._core.whole_batch import call_on_whole_batch
from jaxrl_tab.mdp._dynamics import continuation, resolve
from jaxrl_tab.mdp._frontend import blanked
from jaxrl_tab.mdp._search.plan import Plan
from jaxrl_tab.mdp._search.problem import (
    Estimate,
    Problem,
    as_probabilities,
    best_action,
    blank_estimate,
    over_actions,
)
from jaxrl_tab.mdp.solution import Evaluation, Solution
from jaxrl_tab.models.validation import Prepared


class _Settings(NamedTuple):
    init: Array | None
    tol: Array | None
    max_steps: Array


def certified_values(
    model: Prepared,
    plan: Plan,
    init: Array | None = None,
    tol: Array | None = None,
    max_steps: Array | None = None,
) -> tuple[Evaluation, Array]:
    """Solve `model`, or evaluate its policy if it has one."""
    if max_steps is None:
        # Policy iteration may need a step for each state, when reward lies down a corridor.
        max_steps = jnp.int32(1000 + 4 * len(model.rewards))
    values, estimate = _fixed_point(plan, model, _Settings(init, tol, max_steps))
    valid = model.valid & (estimate.status != Status.INVALID.value)
    status = jnp.where(valid, estimate.status, Status.INVALID.value)
    result = Evaluation(
        values=blanked(valid, values),
        q_values=blanked(valid, estimate.q_values),
        start_value=blanked(valid, (model.initial * jnp.where(valid, values, 0)).sum()),
        error_bound=jnp.where(valid, estimate.error_bound, jnp.inf),
        steps=estimate.steps,
        status=status,
        path=estimate.path,
    )
    if model.policy is None:
        result = Solution(**vars(result), policy=blanked(valid, best_action(estimate.q_values)))
    return result, status


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _fixed_point(plan: Plan, model: Prepared, settings: _Settings) -> tuple[Array, Estimate]:
    # A terminal state pays its value whichever action a policy names.
    payable = model.legal if model.policy is None else model.legal | model.terminal[:, None]
    problem = Problem(
        transitions=model.transitions,
        rewards=jnp.where(payable, model.rewards, -jnp.inf),
        discount=model.discount,
        terminal=model.terminal,
        policy=model.policy,
        averaging=model.averaging,
        start=settings.init,
        tol=settings.tol,
        max_steps=settings.max_steps,
    )
    estimate = call_on_whole_batch(plan, problem, like=blank_estimate((), model.rewards))
    q_values = estimate.q_values
    values = jnp.where(model.terminal, q_values.max(1), over_actions(model.policy, q_values))
    return values, estimate._replace(q_values=jnp.where(model.legal, q_values, -jnp.inf))


@functools.partial(_fixed_point.defjvp, symbolic_zeros=True)
def _(plan: Plan, primals: tuple[Prepared, _Settings], tangents: Any) -> tuple[Any, Any]:
    """V = T(θ, V) with the policy held fixed, so (I - γP)·dV = ∂T/∂θ·dθ."""
    model = primals[0]
    values, estimate = answer = _fixed_point(plan, *primals)
    sound = estimate.status != Status.INVALID.value
    policy = best_action(estimate.q_values) if model.policy is None else model.policy
    values = jnp.where(sound, values, 0)
    cleaned = model.only_if(sound)

    def backup(model: Prepared) -> tuple[Array, Array]:
        model = model.only_if(sound)
        q_values = model.rewards + continuation(model, values)
        weights = as_probabilities(policy if model.policy is None else model.policy, q_values)
        return (weights * q_values).sum(1), q_values

    direct, direct_q = partial_jvp(backup, model, tangents[0])
    d_values = resolve(cleaned, policy, direct)
    d_q_values = direct_q + jax.jvp(lambda x: continuation(cleaned, x), [values], [d_values])[1]
    d_estimate = jax.tree.map(zero_tangent, estimate)
    return answer, (d_values, d_estimate._replace(q_values=jnp.where(model.legal, d_q_values, 0)))
