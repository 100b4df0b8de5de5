"""A model that varies in time. The agent sees t·S + s, and the horizon ends each episode."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.chunks import each
from jaxrl_tab._core.precision import finite
from jaxrl_tab._core.pytree import unchecked_replace
from jaxrl_tab._core.shapes import Shape
from jaxrl_tab.learn._dice import Dice, Stream
from jaxrl_tab.learn._tables import row
from jaxrl_tab.learn._worlds.base import NEVER, Estimates, Exact, Outcome, World
from jaxrl_tab.learn._worlds.markov import entered, start_fault
from jaxrl_tab.learn.protocol import Agent, Task
from jaxrl_tab.mdp import planners
from jaxrl_tab.models.base import Model
from jaxrl_tab.models.faults import Fault, none_broken
from jaxrl_tab.models.sampling import Flat, Lottery, Sampler
from jaxrl_tab.models.time_varying import TimeVarying
from jaxrl_tab.models.validation import Prepared, prepare, row_faults


def _checked(stage: Model) -> tuple[Prepared, list[Fault]]:
    prepared, faults = prepare(stage, None, True)
    faults += row_faults(prepared)
    return prepared.only_if(none_broken(faults)), faults


class TimedWorld(World):
    """A place is a time and a state."""

    episode_length = NEVER

    def __init__(self, model: TimeVarying) -> None:
        given = model.stages
        stages = jax.tree.map(lambda x, rank: x if x.ndim > rank else x[None], given, given.ranks())
        prepared, faults = each(_checked)(stages)
        first = jax.tree.map(lambda x: x[0], prepared._replace(rows=None))
        self.faults = [*(x.at_worst_step() for x in faults), start_fault(first)]
        self.prepared, self.rows = prepared, stages.rows()
        self.horizon, self.states, actions = prepared.live.shape
        rewards = jnp.where(prepared.live, finite(stages.rewards), 0)
        self.sampler = Sampler.of(self.rows, rewards, getattr(stages, "transition_rewards", None))
        self.initial = Lottery.of(jnp.where(first.terminal, 0, first.initial))
        worth = prepared.terminal_values
        self.worth = jnp.zeros_like(prepared.initial) if worth is None else worth
        self.discounts = jax.vmap(lambda x: x.discounts)(prepared._replace(rows=None))
        discount = jnp.minimum(self.discounts.max(), 1)
        largest = jnp.where(prepared.live, prepared.rewards, 0).max()
        self.task = Task(
            self.horizon * self.states,
            actions,
            discount,
            legal=prepared.live.reshape(-1, actions),
            max_reward=largest + discount * jnp.maximum(self.worth.max(), 0),
            episodic=True,
        )

    @classmethod
    def batch_shape(cls, model: TimeVarying) -> Shape:
        return model.check()

    @classmethod
    def ranks(cls, model: TimeVarying) -> TimeVarying:
        own = model.stages.ranks()
        return TimeVarying(jax.tree.map(lambda x, n: min(jnp.ndim(x), n + 1), model.stages, own))

    @classmethod
    def without_names(cls, model: TimeVarying) -> tuple[Any, Any]:
        return TimeVarying(unchecked_replace(model.stages, names=None)), model.stages.names

    @classmethod
    def solve(cls, model: TimeVarying, agent: Agent) -> Any:
        horizon, states, actions = cls.exact_axes(model).q_values
        live = model.stages.live()
        live = jnp.broadcast_to(live, (*live.shape[:-3], horizon, states, actions))
        policy = agent.target_policy(live.reshape(*live.shape[:-3], -1, actions))
        if policy is None:
            return planners.solve(model)
        own = (actions,) * jnp.issubdtype(policy.dtype, jnp.floating)
        return planners.evaluate(
            model, policy.reshape(*policy.shape[: -1 - len(own)], horizon, states, *own)
        )

    @classmethod
    def exact_axes(cls, model: TimeVarying) -> Exact:
        horizon, states = model.horizon, model.stages.num_states
        return Exact((horizon + 1, states), (horizon, states, model.stages.num_actions))

    def start(self, dice: Dice) -> tuple[Array, Array]:
        return jnp.int32(0), self.initial.draw(dice.uniform(Stream.MOVE, 1, self.task.dtype))

    def observe(self, place: tuple[Array, Array]) -> tuple[Array, Array]:
        seen = jnp.minimum(place[0], self.horizon - 1) * self.states + place[1]
        return seen, row(self.task.legal, seen)

    def step(self, place: tuple[Array, Array], action: Array, dice: Dice) -> Outcome:
        uniform = dice.uniform(Stream.MOVE, 0, self.task.dtype)
        state, outcome = self.sampler.move(uniform, *place, action)
        time, discount = place[0] + 1, Flat.of(self.discounts)[*place, action]
        arrival = (jnp.minimum(time, self.horizon - 1), state)
        ended = (time == self.horizon) | Flat.of(self.prepared.terminal)[arrival]
        reward = finite(self.sampler.reward(outcome, *place, action))
        reward += jnp.where(ended, discount * Flat.of(self.worth)[arrival], 0)
        return Outcome((time, state), reward, discount, ended)

    def estimates(self, agent: Agent, state: Any) -> Estimates:
        q_values, values, policy = jax.tree.map(
            lambda x: x.reshape(self.horizon, self.states, *x.shape[1:]),
            super().estimates(agent, state),
        )
        ended = self.prepared.terminal
        if q_values is not None:
            q_values = jnp.where(
                ended[..., None] & self.prepared.legal, self.prepared.rewards, q_values
            )
        if values is not None:
            values = jnp.concatenate([jnp.where(ended, self.worth, values), self.worth[-1:]])
        return Estimates(q_values, values, policy)

    def counted(self) -> Array:
        def onward(here: Array, time: Array) -> tuple[Array, Array]:
            rows = jax.tree.map(lambda x: x[time if len(x) > 1 else 0], self.rows)
            taken = here[:, None] & self.prepared.live[time]
            return entered(rows, taken, self.task.dtype), taken

        times = jnp.arange(self.horizon, dtype=jnp.int32)
        return lax.scan(onward, self.prepared.initial[0] > 0, times)[1]

    def errors(self, estimates: Estimates, exact: Exact, counted: Array) -> tuple[Any, Any]:
        values = None if estimates.values is None else estimates.values[:-1]
        exact = exact._replace(values=exact.values[:-1])
        return super().errors(estimates._replace(values=values), exact, counted)
