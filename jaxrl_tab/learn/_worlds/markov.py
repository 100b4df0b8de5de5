"""An MDP, whose state the agent sees."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.driver import closure
from jaxrl_tab._core.precision import finite
from jaxrl_tab._core.pytree import unchecked_replace
from jaxrl_tab.learn._actions import FEW
from jaxrl_tab.learn._dice import Dice, Stream
from jaxrl_tab.learn._tables import row
from jaxrl_tab.learn._worlds.base import NEVER, Estimates, Exact, Outcome, World, table_axes
from jaxrl_tab.learn.protocol import Agent, Task
from jaxrl_tab.mdp import planners
from jaxrl_tab.models.base import Model
from jaxrl_tab.models.faults import Fault, none_broken
from jaxrl_tab.models.rows import Rows
from jaxrl_tab.models.sampling import Flat, Lottery, Sampler
from jaxrl_tab.models.validation import Prepared, prepare, row_faults


class Masks(NamedTuple):
    """A mask for each state. A short one is a word of bits, which costs one read."""

    table: Array

    @classmethod
    def of(cls, masks: Array) -> "Masks":
        if masks.shape[1] > FEW:
            return cls(masks)
        columns = enumerate(jnp.unstack(masks.astype(jnp.int32), axis=1))
        return cls(sum((x << bit for bit, x in columns), jnp.zeros(len(masks), jnp.int32)))

    def at(self, state: Array, width: int) -> Array:
        own = row(self.table, state)
        return own if own.ndim else own & (1 << jnp.arange(width, dtype=jnp.int32)) != 0


class Dynamics(NamedTuple):
    """The tables that episodes are drawn from. Those that are None would change nothing."""

    sampler: Sampler
    initial: Lottery
    discount: Array
    continuation: Flat | None
    terminal: Array | None
    terminal_values: Array | None

    @classmethod
    def of(cls, prepared: Prepared, rewards: Array, paid: Array | None, ends: bool) -> "Dynamics":
        """From a model that was made harmless, with its two kinds of reward as they are stored."""
        rewards = jnp.where(prepared.live, finite(rewards), 0)
        return cls(
            Sampler.of(prepared.rows, rewards, paid),
            Lottery.of(jnp.where(prepared.terminal, 0, prepared.initial)),
            prepared.discount,
            jax.tree.map(Flat.of, prepared.continuation),
            prepared.terminal if ends else None,
            prepared.terminal_values if ends else None,
        )

    def start(self, dice: Dice) -> Array:
        return self.initial.draw(dice.uniform(Stream.MOVE, 1, self.discount.dtype))

    def step(self, state: Array, action: Array, dice: Dice) -> Outcome:
        uniform = dice.uniform(Stream.MOVE, 0, self.discount.dtype)
        following, outcome = self.sampler.move(uniform, state, action)
        reward, discount = self.sampler.reward(outcome, state, action), self.discount
        if self.sampler.transition_rewards is not None:
            reward = finite(reward)  # Only in an invalid model.
        if self.continuation is not None:
            discount *= self.continuation[state, action]
        if self.terminal_values is not None:
            reward += discount * row(self.terminal_values, following)
        terminated = False if self.terminal is None else row(self.terminal, following)
        return Outcome(following, reward, discount, terminated)


def start_fault(prepared: Prepared) -> Fault:
    chance = jnp.where(prepared.terminal, 0, prepared.initial).sum()
    return Fault(chance == 0, "every episode starts in a terminal state", chance)


def largest_reward(prepared: Prepared) -> Array:
    """A bound on the mean of what an agent sees, which includes terminal values."""
    largest = jnp.where(prepared.live, prepared.rewards, -jnp.inf).max()
    if prepared.terminal_values is not None:
        largest += prepared.discounts.max() * jnp.maximum(prepared.terminal_values.max(), 0)
    return finite(largest)


def entered(rows: Rows, taken: Array, dtype: Any) -> Array:
    """`[S]`: the states to which the `[S, A]` actions can lead."""
    inflow = jax.vjp(lax.stop_gradient(rows).cleaned().expect, jnp.zeros(len(taken), dtype))[1]
    return inflow(taken.astype(dtype))[0] > 0


def reachable(prepared: Prepared) -> Array:
    """`[S, A]`: the live actions of the states that some episode can enter."""
    live = prepared.live

    def widen(seen: Array) -> Array:
        return seen | entered(prepared.rows, seen[:, None] & live, prepared.initial.dtype)

    first = (prepared.initial > 0) & live.any(1) | prepared.terminal
    return closure(widen, first, done=first.all())[:, None] & live


def default_episode_length(states: int) -> int:
    return min(max(100, 10 * states), NEVER)


class MarkovWorld(World):
    def __init__(self, model: Model) -> None:
        prepared, faults = prepare(model, None, False)
        self.faults = [*faults, *row_faults(prepared), start_fault(prepared)]
        self.prepared = prepared = prepared.only_if(none_broken(self.faults))
        paid, ends = getattr(model, "transition_rewards", None), model.terminal is not None
        self.dynamics = Dynamics.of(prepared, model.rewards, paid, ends)
        self.masks = Masks.of(prepared.legal)
        self.episode_length = default_episode_length(model.num_states)
        discount = prepared.discount
        if prepared.continuation is not None:
            discount = jnp.minimum(prepared.discounts.max(), 1)
        self.task = Task(
            model.num_states,
            model.num_actions,
            discount,
            legal=prepared.live,
            max_reward=largest_reward(prepared),
            episodic=prepared.terminal.any(),
        )

    @classmethod
    def without_names(cls, model: Any) -> tuple[Any, Any]:
        return unchecked_replace(model, names=None), model.names

    @classmethod
    def solve(cls, model: Model, agent: Agent) -> Any:
        policy = agent.target_policy(model.live())
        return planners.solve(model) if policy is None else planners.evaluate(model, policy)

    @classmethod
    def exact_axes(cls, model: Model) -> Exact:
        return table_axes(model.num_states, model.num_actions)

    def start(self, dice: Dice) -> Array:
        return self.dynamics.start(dice)

    def observe(self, place: Array) -> tuple[Array, Array]:
        return place, self.masks.at(place, self.task.actions)

    def step(self, place: Array, action: Array, dice: Dice) -> Outcome:
        return self.dynamics.step(place, action, dice)

    def estimates(self, agent: Agent, state: Any) -> Estimates:
        q_values, values, policy = super().estimates(agent, state)
        # As in a solution, a terminal state's row holds its terminal value.
        ended, worth = self.prepared.terminal, self.prepared.rewards
        if q_values is not None:
            q_values = jnp.where(ended[:, None] & self.prepared.legal, worth, q_values)
        return Estimates(
            q_values, None if values is None else jnp.where(ended, worth[:, 0], values), policy
        )

    def counted(self) -> Array:
        return reachable(self.prepared)
