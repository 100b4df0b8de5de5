"""Rules that turn the values of a state's actions into chances of taking them."""

import abc
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.lanes import stored
from jaxrl_tab.learn import _actions
from jaxrl_tab.learn._dice import uniform
from jaxrl_tab.learn._settings import Settings, setting
from jaxrl_tab.learn.protocol import Task
from jaxrl_tab.learn.rates import Clock, InverseSqrt, current, rate
from jaxrl_tab.models.faults import Fault


class Outlook(NamedTuple):
    """What an agent keeps of its task, and its age."""

    steps: Array
    horizon: Array
    optimism: Array

    @classmethod
    def of(cls, task: Task) -> "Outlook":
        # Unknown optimism is refused where it is used, and NaN would look like divergence.
        return cls(jnp.int32(0), task.horizon, jnp.nan_to_num(task.optimism))

    def older(self) -> "Outlook":
        return self._replace(steps=self.steps + 1)

    def clock(self, visits: Array) -> Clock:
        return Clock(visits, self.steps, self.horizon)


class Choice(NamedTuple):
    """What an agent knows of the actions in one state.

    Attributes:
        values: `[A]` its estimates. Those of illegal actions mean nothing.
        legal: `[A]` bool.
        tries: `[A]` how often it has taken each there.
        outlook: Its `steps` so far, and the task's `horizon` and `optimism`.
    """

    values: Array
    legal: Array
    tries: Array
    outlook: Outlook

    @property
    def clock(self) -> Clock:
        return self.outlook.clock(_actions.total(self.tries))

    def best_by(self, scores: Array) -> Array:
        """Equal weights for the legal actions with the highest score."""
        return _actions.ties(scores, self.legal).astype(self.values.dtype)


class Exploration(Settings, abc.ABC):
    """The base of the rules. Like an agent's, a subclass's fields are numbers that can be swept."""

    @abc.abstractmethod
    def weights(self, choice: Choice) -> Array:
        """`[A]` numbers in proportion to the chances, which must be 0 for illegal actions."""

    def hopes(self, choice: Choice) -> Array:
        """`[A]` the values that an agent bootstraps from."""
        return choice.values

    def faults(self, task: Task) -> list[Fault]:
        return []

    def choose(self, choice: Choice, key: Array) -> Array:
        weights = lax.stop_gradient(jnp.asarray(self.weights(choice), choice.values.dtype))
        if weights.shape != choice.legal.shape:
            raise TypeError(f"weights must return [{len(choice.legal)}], not {list(weights.shape)}")
        return _actions.draw(weights, uniform(key, weights.dtype))


class EpsilonGreedy(Exploration):
    """Take any legal action with the chance ε, and otherwise a best one.

    Attributes:
        epsilon: A constant, a schedule, or a rate that falls with the visits to each state. The
            default, 1/√(1 + n/100), tries everything for ever and is greedy in the limit.
    """

    epsilon: Any = rate(InverseSqrt(scale=100.0), high=1)

    def weights(self, choice: Choice) -> Array:
        epsilon = jnp.clip(current(self.epsilon, choice.clock), 0, 1)
        best = choice.best_by(choice.values)
        legal = choice.legal.astype(best.dtype)
        shares = stored((epsilon * _actions.total(best), (1 - epsilon) * _actions.total(legal)))
        return shares[0] * legal + shares[1] * best


class Boltzmann(Exploration):
    """Take an action with a chance in proportion to exp(Q/τ).

    Attributes:
        temperature: τ, in the units of the values: a constant, a schedule or a rate. 0 is greedy.
    """

    temperature: Any = rate(1.0)

    def weights(self, choice: Choice) -> Array:
        temperature = current(self.temperature, choice.clock)
        losses = choice.values - _actions.best(choice.values, choice.legal)
        worse = choice.legal & (losses < 0)
        warm = temperature > 0
        odds = jnp.exp(jnp.where(choice.legal, losses, 0) / jnp.where(warm, temperature, 1))
        return jnp.where(choice.legal & (warm | ~worse), jnp.where(odds == odds, odds, 1), 0)


class Optimism(Exploration):
    """Be greedy, but act and bootstrap as if an action were worth `value` until it is well tried.

    Attributes:
        tries: Nₑ, how often an action must be tried before its estimate is believed.
        value: By default max(Rmax, 0)/(1-γ). It must be given if γ is 1 or Rmax is unknown.
    """

    tries: Any = setting(20, low=0)
    value: Any = None

    def hopes(self, choice: Choice) -> Array:
        value = choice.outlook.optimism if self.value is None else self.value
        return jnp.where(choice.tries < self.tries, value, choice.values)

    def weights(self, choice: Choice) -> Array:
        return choice.best_by(self.hopes(choice))

    def faults(self, task: Task) -> list[Fault]:
        return optimism_faults(task, self.value, "Optimism(value=...)")


class UCB1(Exploration):
    """Take the best of Q + scale·√(2·ln N/n), and an untried action first (Auer et al., 2002).

    Attributes:
        scale: The width of the range of the values. N counts the visits to the state, and n the
            tries of the action.
    """

    scale: Any = setting(1.0, low=0)

    def weights(self, choice: Choice) -> Array:
        tries = choice.tries.astype(choice.values.dtype)
        doubt = 2 * jnp.log(jnp.maximum(_actions.total(tries), 1)) / jnp.maximum(tries, 1)
        scores = choice.values + self.scale * jnp.sqrt(doubt)
        return choice.best_by(jnp.where(tries > 0, scores, jnp.inf))


def check_rule(given: Any) -> None:
    if not isinstance(given, Exploration):
        raise TypeError(f"exploration must be a rule, as in EpsilonGreedy(0.1), not {given!r}")


def optimism_faults(task: Task, value: Any, remedy: str) -> list[Fault]:
    """The rule for an optimistic value that was left to its default."""
    if value is not None:
        return []
    cause = "the task has no max_reward" if task.max_reward is None else "the discount is 1"
    bound = task.optimism
    return [
        Fault(
            jnp.isnan(bound),
            f"no value is known to be optimistic, as {cause}; give {remedy}",
            bound,
        )
    ]
