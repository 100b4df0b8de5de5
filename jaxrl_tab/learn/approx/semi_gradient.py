"""Prediction and control by semi-gradient updates."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxrl_tab.learn import _actions, _tables
from jaxrl_tab.learn.approx import _policies
from jaxrl_tab.learn.approx.base import Errors, GradientAgent, Learning
from jaxrl_tab.learn.exploration import (
    UCB1,
    Choice,
    EpsilonGreedy,
    Exploration,
    Optimism,
    check_rule,
)
from jaxrl_tab.learn.protocol import Task, Transition
from jaxrl_tab.models.faults import Fault


class TD(GradientAgent):
    """w ← w + α·ρ·δ·∇V(s), with δ = r + γ·V(s′) - V(s) (Sutton, 1988).

    A linear function converges on-policy (Tsitsiklis and Van Roy, 1997), and can diverge off it.
    `GradientAgent` describes the other fields. By default `policy` is uniform.

    Attributes:
        target: The policy to evaluate, in any of the forms of `policy`, which is the default. Each
            update is weighted by ρ = target(a|s)/policy(a|s).

    Example:
        >>> agent = tab.learn.approx.TD(tab.learn.features.StateTable([[1], [2]]), step_size=0.5)
        >>> state = agent.init(jax.random.key(0), tab.learn.Task(2, 1, discount=0.9))
        >>> print(agent.values(agent.update(state, tab.learn.Transition(0, 0, 4.0, 1, 0.9))))
        [2. 4.]
    """

    _: dataclasses.KW_ONLY
    target: Any = _policies.policy_field()

    PER_ACTION = False

    def errors(self, state: Learning, step: Transition) -> Errors:
        def estimate(weights: Any) -> Array:
            return self.output(state, weights, step.observation)

        def error(weights: Any) -> Array:
            following = self.output(state, weights, _safe_successor(step))
            return step.target(following) - estimate(weights)

        dtype = state.outlook.horizon.dtype
        ratio = _policies.importance_ratio(self.policy, self.target, step, state.actions, dtype)
        return Errors(estimate, error, ratio)

    def chances(self, state: Learning, observation: Any, legal: Array) -> Array:
        return _policies.or_uniform(self.policy).chances(observation, legal)

    def values(self, state: Learning, legal: Array | None = None) -> Array | None:
        return self.table(state)

    def target_policy(self, legal: Array) -> Array:
        return _policies.as_table(self.policy if self.target is None else self.target, legal)

    def faults(self, task: Task) -> list[Fault]:
        return super().faults(task) + _policies.policy_faults(self.policy, self.target, task)


class QLearning(GradientAgent):
    """w ← w + α·δ·∇Q(s,a), with δ = r + γ·max Q(s′,·) - Q(s,a).

    With one-hot features this is `tab.learn.QLearning`. With others it can diverge (Baird, 1995).
    `GradientAgent` describes the other fields.

    Attributes:
        exploration: How to act, unless there is a `policy`. Observations that are not numbered
            count as one state, so a rate falls with the steps, and `UCB1` and `Optimism` refuse.

    Example:
        >>> agent = tab.learn.approx.QLearning(tab.learn.features.OneHot(2), step_size=0.5)
        >>> state = agent.init(jax.random.key(0), tab.learn.Task(2, 2, discount=0.9))
        >>> print(agent.predict(agent.update(state, tab.learn.Transition(0, 1, 4.0, 1, 0.9)), 0))
        [0. 2.]
    """

    _: dataclasses.KW_ONLY
    exploration: Exploration = EpsilonGreedy()

    PER_ACTION = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_rule(self.exploration)

    def init(self, key: Array, task: Task) -> Learning:
        if task.observations is None and isinstance(self.exploration, UCB1 | Optimism):
            raise ValueError(
                f"{type(self.exploration).__name__} counts the tries in each observation, so they "
                "must be numbered; use EpsilonGreedy, Boltzmann or optimistic initial_weights"
            )
        tries = jnp.zeros((task.observations or 1, task.actions), jnp.int32)
        return dataclasses.replace(super().init(key, task), tries=tries)

    def choice(self, state: Learning, weights: Any, observation: Any, legal: Any) -> Choice:
        tries = _tables.row(state.tries, _counted_as(state, observation))
        legal = _actions.all_if_none(legal, state.actions)
        return Choice(self.output(state, weights, observation), legal, tries, state.outlook)

    def errors(self, state: Learning, step: Transition) -> Errors:
        def estimate(weights: Any) -> Array:
            return _actions.pick(self.output(state, weights, step.observation), step.action)

        def error(weights: Any) -> Array:
            following = self.choice(state, weights, _safe_successor(step), step.next_legal)
            best = _actions.best(self.exploration.hopes(following), following.legal)
            return step.target(best) - estimate(weights)

        return Errors(estimate, error, jnp.ones_like(state.outlook.horizon))

    def chances(self, state: Learning, observation: Any, legal: Array) -> Array:
        if self.policy is not None:
            return self.policy.chances(observation, legal)
        return self.exploration.weights(self.choice(state, state.weights, observation, legal))

    def update(self, state: Learning, step: Transition) -> Learning:
        row = _counted_as(state, step.observation)
        visits = _actions.pick(_tables.row(state.tries, row), step.action)
        tries = _tables.put(state.tries, *_tables.after_reading(((row, step.action), visits + 1)))
        return dataclasses.replace(super().update(state, step), tries=tries)

    def q_values(self, state: Learning) -> Array | None:
        return self.table(state)

    def faults(self, task: Task) -> list[Fault]:
        own = _policies.policy_faults(self.policy, None, task)
        return [*super().faults(task), *own, *self.exploration.faults(task)]


def _counted_as(state: Learning, observation: Any) -> Any:
    return 0 if state.observations is None else observation


def _safe_successor(step: Transition) -> Array:
    """What follows termination may be anything, and must not put NaN in a gradient."""
    here, there = jnp.asarray(step.observation), jnp.asarray(step.next_observation)
    return jnp.where(step.terminated, here, there)
