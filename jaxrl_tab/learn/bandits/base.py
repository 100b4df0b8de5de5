"""What the bandit agents have in common."""

import abc
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab.learn import _actions, _tables
from jaxrl_tab.learn._dice import uniform
from jaxrl_tab.learn._settings import setting
from jaxrl_tab.learn.bandits.hoeffding import argument_faults
from jaxrl_tab.learn.exploration import Choice, Outlook
from jaxrl_tab.learn.protocol import Agent, Task, Transition
from jaxrl_tab.learn.tabular import Table, visited
from jaxrl_tab.models.faults import Fault


class BanditAgent(Agent):
    """The base of agents that pull the arm with the best score. `q_values` are the mean rewards."""

    @abc.abstractmethod
    def weights(self, state: Table, choice: Choice, key: Array, observation: Any) -> Array:
        """`[A]` numbers in proportion to the chances of pulling each arm."""

    def init(self, key: Array, task: Task) -> Table:
        means, tries = (jnp.zeros(task.shape, x) for x in (task.dtype, jnp.int32))
        return Table(means, tries, Outlook.of(task))

    def act(self, state: Table, key: Array, observation: Any, legal: Array | None = None) -> Array:
        choice = lax.stop_gradient(state.choice(observation, legal))
        weights = self.weights(state, choice, jax.random.fold_in(key, 1), observation)
        return _actions.draw(lax.stop_gradient(weights), uniform(key, weights.dtype))

    def update(self, state: Table, step: Transition) -> Table:
        place = step.observation, step.action
        mean, tries = (_tables.entry(x, place) for x in (state.q_values, state.tries))
        mean += (step.reward - mean) / (tries + 1).astype(mean.dtype)
        return visited(state, step, mean, tries)

    def q_values(self, state: Table) -> Array:
        return state.q_values

    def faults(self, task: Task) -> list[Fault]:
        message = "the discount is {value:g}, but a bandit agent needs 0, as it never looks ahead"
        return [Fault(task.discount != 0, message, task.discount)]


class BoundedAgent(BanditAgent):
    """The base of agents that rely on a range of the rewards.

    Attributes:
        low: The least reward.
        high: The largest. `train` refuses a reward outside the range, and `update` makes it NaN.
    """

    _: dataclasses.KW_ONLY
    low: Any = 0.0
    high: Any = 1.0

    def accepts(self, step: Transition) -> Any:
        return (step.reward >= self.low) & (step.reward <= self.high)

    def update(self, state: Table, step: Transition) -> Table:
        reward = jnp.where(self.accepts(step), step.reward, jnp.nan)
        return super().update(state, step._replace(reward=reward))

    def faults(self, task: Task) -> list[Fault]:
        faults = [*super().faults(task), *argument_faults(low=self.low, high=self.high)]
        if task.max_reward is not None:
            outside = (task.max_reward > self.high) | (task.max_reward < self.low)
            message = "the best mean reward is {value:g}; give a low and a high around the rewards"
            faults.append(Fault(outside, message, task.max_reward))
        return faults


class BetaAgent(BoundedAgent):
    """The base of agents that believe each mean, scaled to [0, 1], to have a Beta distribution.

    A scaled reward x counts as x successes and 1 - x failures.

    Attributes:
        alpha: The prior's successes.
        beta: Its failures.
    """

    _: dataclasses.KW_ONLY
    alpha: Any = setting(1.0, positive=True)
    beta: Any = setting(1.0, positive=True)

    def posterior(self, means: Array, tries: Array) -> tuple[Array, Array]:
        """The two parameters, from mean rewards and their tries."""
        rate = jnp.clip(jnp.nan_to_num((means - self.low) / (self.high - self.low)), 0, 1)
        tries = tries.astype(means.dtype)
        alpha, beta = self.alpha + tries * rate, self.beta + tries * (1 - rate)
        return alpha.astype(means.dtype), beta.astype(means.dtype)
