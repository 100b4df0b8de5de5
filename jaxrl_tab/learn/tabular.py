"""What the agents that keep a table of action values have in common."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.arrays import as_array
from jaxrl_tab.learn import _actions, _tables
from jaxrl_tab.learn._settings import setting
from jaxrl_tab.learn.exploration import Choice, EpsilonGreedy, Exploration, Outlook, check_rule
from jaxrl_tab.learn.protocol import Agent, Task, Transition
from jaxrl_tab.learn.rates import Harmonic, InverseSqrt, current, rate
from jaxrl_tab.models.faults import Fault


class Table(NamedTuple):
    """The state of a tabular agent."""

    q_values: Array
    tries: Array
    """`[S, A]` how often each action was taken."""
    outlook: Outlook
    memory: Any = None
    """Whatever else the agent needs."""

    def choice(self, observation: Any, legal: Array | None) -> Choice:
        values, tries = (_tables.row(x, observation) for x in (self.q_values, self.tries))
        return Choice(values, _actions.all_if_none(legal, len(values)), tries, self.outlook)


def initial_field(axes: str | tuple[str, ...] | None) -> Any:
    """A table of first estimates. It may be a solution's, with -inf for the illegal actions."""

    def usable(table: Any) -> Any:
        table = as_array("initial_table", table, floating=True)
        return jnp.where(table == -jnp.inf, 0, table) if isinstance(table, Array) else table

    return setting(None, axes=axes, convert=usable)


def first_estimates(agent: Any, shape: tuple[int, ...], dtype: Any) -> Array:
    """From the agent's `initial_value` and `initial_table`."""
    values = jnp.full(shape, agent.initial_value, dtype)
    return values if agent.initial_table is None else values + agent.initial_table.astype(dtype)


class Explorer(Agent):
    """The base of agents that act by an `Exploration` on the values in a `Table`."""

    _: dataclasses.KW_ONLY
    exploration: Exploration = EpsilonGreedy()

    def __post_init__(self) -> None:
        super().__post_init__()
        check_rule(self.exploration)

    def q_values(self, state: Table) -> Array:
        return state.q_values

    def faults(self, task: Task) -> list[Fault]:
        return self.exploration.faults(task)

    def act(self, state: Table, key: Array, observation: Any, legal: Array | None = None) -> Array:
        return self.exploration.choose(state.choice(observation, legal), key)


class TabularAgent(Explorer):
    """The base of agents that move entries of Q towards targets.

    Attributes:
        step_size: A constant, an optax schedule, or a rate that falls with each entry's visits.
            With the defaults, the estimates converge to the true values.
        exploration: How to act on the estimates.
        initial_value: The first estimate of every entry.
        initial_table: `[..., S, A]`, added to that.
    """

    _: dataclasses.KW_ONLY
    step_size: Any = rate(Harmonic())
    initial_value: Any = 0.0
    initial_table: Any = initial_field("SA")

    def init(self, key: Array, task: Task) -> Table:
        q_values = first_estimates(self, task.shape, task.dtype)
        return Table(q_values, jnp.zeros(task.shape, jnp.int32), Outlook.of(task))

    def greedy_value(self, state: Table, step: Transition) -> Array:
        """The largest Q(s′, ·)."""
        following = state.choice(step.next_observation, step.next_legal)
        return _actions.best(self.exploration.hopes(following), following.legal)

    def expected_value(self, state: Table, step: Transition) -> Array:
        """The mean of Q(s′, ·) over the agent's own choice of action."""
        following = state.choice(step.next_observation, step.next_legal)
        return _actions.mean(self.exploration.hopes(following), self.exploration.weights(following))

    def entry(self, state: Table, step: Transition) -> tuple[Array, Array, Array]:
        """Q(s, a), its earlier visits and its step size."""
        value = _actions.pick(_tables.row(state.q_values, step.observation), step.action)
        visits = _tables.entry(state.tries, (step.observation, step.action))
        return value, visits, current(self.step_size, state.outlook.clock(visits))

    def moved(self, state: Table, step: Transition, next_value: Array) -> Table:
        """After Q(s, a) ← Q(s, a) + α·[r + γ·next_value - Q(s, a)]."""
        value, visits, size = self.entry(state, step)
        return visited(state, step, value + size * (step.target(next_value) - value), visits)


class OnPolicyAgent(TabularAgent):
    """The base of agents that learn the values of their own exploring policy.

    Those are near the optimal values only once ε is small, so by default it is 1/√(1 + n/10).
    """

    _: dataclasses.KW_ONLY
    exploration: Exploration = EpsilonGreedy(InverseSqrt(scale=10.0))


def visited(state: Table, step: Transition, value: Array, visits: Array) -> Table:
    """With this new Q(s, a), and one more than these `visits` to it."""
    place, value, visits = _tables.after_reading(((step.observation, step.action), value, visits))
    return state._replace(
        q_values=_tables.put(state.q_values, place, value),
        tries=_tables.put(state.tries, place, visits + 1),
        outlook=state.outlook.older(),
    )
