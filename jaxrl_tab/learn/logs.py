"""Logged transitions: record them, check them, and learn from them."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl_tab._core.arrays import whole_number
from jaxrl_tab._core.pytree import STATIC
from jaxrl_tab.learn import _tables
from jaxrl_tab.learn._log import Log
from jaxrl_tab.learn.fixed import FixedPolicy
from jaxrl_tab.learn.protocol import Agent, Task, Transition, require_teachable
from jaxrl_tab.learn.results import RunState, Training
from jaxrl_tab.learn.training import train
from jaxrl_tab.models.normal_form import NormalFormGame
from jaxrl_tab.models.stochastic_games import MarkovGame


class _Recorder(FixedPolicy):
    length: int = dataclasses.field(default=1, metadata=STATIC)

    def init(self, key: Array, task: Task) -> Any:
        def blank(dtype: Any, *shape: int) -> Array:
            return jnp.zeros((self.length, *shape), dtype)

        kind = task.dtype if task.observations is None else jnp.int32
        seen, number = blank(kind, *task.observation_shape), blank(task.dtype)
        flag, mask = blank(bool), blank(bool, task.actions)
        log = Transition(seen, blank(jnp.int32), number, seen, number, flag, flag, mask, mask)
        return jnp.int32(0), log

    def act(self, state: Any, key: Array, observation: Any, legal: Any = None) -> Array:
        return self.follow(key, observation, legal)

    def update(self, state: Any, step: Transition) -> Any:
        time, log = state
        return time + 1, jax.tree.map(lambda x, y: _tables.put(x, (time,), y), log, step)


def collect(
    key: Array,
    model: Any,
    policy: ArrayLike | None = None,
    *,
    steps: int,
    episode_length: ArrayLike | None = None,
    reward_noise: ArrayLike | None = None,
) -> Transition:
    """Follow a policy for so many steps, episode after episode, and return them as a log.

    `policy` is `[..., S]` actions or `[..., S, A]` probabilities; by default every legal action is
    as likely. The other arguments are those of `train`. Each field of the result is `[..., T]`, or
    `[..., T, A]` for a mask.

    Example:
        >>> log = tab.learn.collect(jax.random.key(0), tab.problems.forest(discount=0.5), steps=4)
        >>> log.legal.shape, bool((log.next_observation[:-1] == log.observation[1:]).all())
        ((4, 2), True)
    """
    if isinstance(model, MarkovGame | NormalFormGame):
        raise TypeError("collect is for one agent; tab.games.best_response_mdp fixes the others")
    agent = _Recorder(policy, whole_number("steps", steps))
    options: dict[str, Any] = {"episode_length": episode_length, "reward_noise": reward_noise}
    result = train(key, agent, model, steps=steps, record_every=steps, exact=False, **options)
    log, valid = result.state.agent[1], result.state.breach == 0
    return log._replace(reward=jnp.where(valid[..., None], log.reward, jnp.nan))


def replay(
    key: Array,
    agent: Agent,
    task: Task,
    log: Transition,
    *,
    passes: int = 1,
    record_every: int | None = None,
    exact: Any = False,
    state: RunState | None = None,
) -> Training:
    """Let an agent learn from each step of a log in turn, without acting.

    An episode counts as truncated where the next step starts from another observation, and at the
    end of the log. So a log may be shuffled, for an agent that needs only one step at a time.

    Args:
        key: `[...]` keys, for agents that start at random.
        task: `Task.of(model)`, or one of your own.
        log: Fields of shape `[..., T]`, whose batch axes broadcast with the rest.
        passes: How often to go through the log.
        exact: A solution, for the curves of error.

    The other arguments and the result are those of `train`.

    Example:
        >>> log = tab.learn.Transition([0, 1], [0, 0], [0, 1], [1, 0], 0.5, [False, True])
        >>> agent, task = tab.learn.QLearning(step_size=1), tab.learn.Task(2, 1, 0.5)
        >>> print(tab.learn.replay(jax.random.key(0), agent, task, log, passes=2).values)
        [0.5 1. ]
    """
    require_teachable(agent, "a log")
    checked = Log.of(task, log)
    steps = checked.action.shape[-1] * whole_number("passes", passes)
    state = state._replace(place=None) if isinstance(state, RunState) else state
    options: dict[str, Any] = {"record_every": record_every, "exact": exact, "state": state}
    result = train(key, agent, checked, steps=steps, **options)
    return dataclasses.replace(result, state=result.state._replace(place=None))
