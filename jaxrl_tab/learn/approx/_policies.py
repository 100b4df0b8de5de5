"""Policies that an agent is given: to behave by, or to evaluate."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.pytree import STATIC
from jaxrl_tab._core.status import InvalidModelError
from jaxrl_tab.learn import _actions
from jaxrl_tab.learn._settings import setting
from jaxrl_tab.learn.fixed import FixedPolicy, Follower
from jaxrl_tab.learn.protocol import Task, Transition
from jaxrl_tab.models.faults import Fault

Policy = FixedPolicy | None
"""None is the uniform one."""


class _Computed(FixedPolicy):
    function: Callable[[Any], Array] = dataclasses.field(kw_only=True, metadata=STATIC)

    def chances(self, observation: Any, legal: Array) -> Array:
        chances = jnp.asarray(self.function(observation))
        if chances.shape != legal.shape:
            raise InvalidModelError(
                f"a policy must return [{len(legal)}] probabilities, not {list(chances.shape)}"
            )
        return jnp.where(legal, chances, 0.0)


def _as_policy(given: Any) -> FixedPolicy:
    if isinstance(given, FixedPolicy):
        return given
    return _Computed(function=given) if callable(given) else FixedPolicy(given)


def policy_field() -> Any:
    """For `[..., S]` actions, `[..., S, A]` probabilities, or `observation -> [A]` of those."""
    return setting(None, convert=_as_policy)


def or_uniform(policy: Policy) -> FixedPolicy:
    return FixedPolicy() if policy is None else policy


def probabilities(policy: Policy, observation: Any, legal: Array, dtype: Any) -> Array:
    chances = or_uniform(policy).chances(observation, legal).astype(dtype)
    mass = _actions.total(chances)
    return chances / jnp.where(mass > 0, mass, 1)


def as_table(policy: Policy, legal: Array) -> Array:
    """What `tab.evaluate` takes, for a `[..., S, A]` mask."""
    if not isinstance(policy, _Computed):
        return Follower.target_policy(or_uniform(policy), legal)
    chances = jax.vmap(policy.function)(jnp.arange(legal.shape[-2], dtype=jnp.int32))
    chances = jnp.where(legal, jnp.broadcast_to(chances, legal.shape), 0.0)
    return chances / chances.sum(-1, keepdims=True)


def importance_ratio(
    behaviour: Policy, target: Policy, step: Transition, actions: int, dtype: Any
) -> Array:
    """ρ = π(a|s)/b(a|s)."""
    if target is None:
        return jnp.ones((), dtype)
    legal = _actions.all_if_none(step.legal, actions)
    wanted, taken = (
        _actions.pick(probabilities(x, step.observation, legal, dtype), step.action)
        for x in (target, behaviour)
    )
    return jnp.where(taken > 0, wanted / jnp.where(taken > 0, taken, 1), 0)


def policy_faults(behaviour: Policy, target: Policy, task: Task) -> list[Fault]:
    faults = or_uniform(behaviour).faults(task)
    if target is None or task.observations is None:
        return faults + or_uniform(target).faults(task)
    legal = task.live()
    states = jnp.arange(task.observations, dtype=jnp.int32)
    wanted, taken = (jax.vmap(or_uniform(x).chances)(states, legal) for x in (target, behaviour))
    message = "the target takes {place}, which the behaviour never does"
    return [
        *faults,
        *(x.about("the target") for x in target.faults(task)),
        Fault(legal & (wanted > 0) & (taken == 0), message, wanted),
    ]
