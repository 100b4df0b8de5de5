"""All the players of a game as one agent, whose action and reward have an entry for each.

Its task's `game` holds the players' own tasks, and its masks are tuples.
"""

import abc
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.pytree import STATIC, unchecked_replace
from jaxrl_tab._core.status import InvalidModelError
from jaxrl_tab.learn._settings import setting
from jaxrl_tab.learn._worlds.base import Estimates
from jaxrl_tab.learn.fixed import Follower
from jaxrl_tab.learn.games._advice import choose
from jaxrl_tab.learn.games.joint_q import JointQ
from jaxrl_tab.learn.games.seats import JointStep
from jaxrl_tab.learn.protocol import Agent, Task, Transition
from jaxrl_tab.models.faults import Fault


class Lineup(Agent):
    counts: tuple[int, ...] = dataclasses.field(metadata=STATIC)
    self_play: bool = dataclasses.field(metadata=STATIC)

    @abc.abstractmethod
    def players(self) -> tuple[Agent, ...]: ...

    @abc.abstractmethod
    def estimates(self, state: Any, masks: tuple[Array, ...]) -> list[Estimates]:
        """Each player's, before illegal actions and terminal states are marked."""

    def check_sizes(self, sizes: dict[str, int | None]) -> None:
        for player, (agent, count) in enumerate(zip(self.players(), self.counts, strict=True)):
            try:
                agent.check_sizes({**sizes, "A": count})
            except InvalidModelError as error:
                raise InvalidModelError(f"for player {player}, {error}") from None

    def faults(self, task: Task) -> list[Fault]:
        return [
            fault.about(f"player {i}")
            for i, agent in enumerate(self.players())
            for fault in agent.faults(task.game[i])
        ]


class Separate(Lineup):
    """Each agent has its own state and its own random numbers."""

    agents: tuple[Agent, ...] = setting(axes=None)

    def players(self) -> tuple[Agent, ...]:
        return self.agents

    def init(self, key: Array, task: Task) -> tuple[Any, ...]:
        shared, *keys = jax.random.split(key, len(self.agents) + 1)
        return tuple(
            agent.init(own, unchecked_replace(x, game=unchecked_replace(x.game, key=shared)))
            for agent, own, x in zip(self.agents, keys, task.game, strict=True)
        )

    def act(self, state: Any, key: Array, observation: Any, legal: Any = None) -> Array:
        actions = (
            agent.act(state[i], jax.random.fold_in(key, i), observation, legal[i])
            for i, agent in enumerate(self.agents)
        )
        return jnp.stack([jnp.asarray(x, jnp.int32) for x in actions])

    def update(self, state: Any, step: Transition) -> tuple[Any, ...]:
        return tuple(x.update(state[i], _seen_by(i, step)) for i, x in enumerate(self.agents))

    def estimates(self, state: Any, masks: tuple[Array, ...]) -> list[Estimates]:
        return list(map(_estimates, self.agents, state, masks))


class Shared(Lineup):
    """One `JointQ` in every seat: one table, one solve and one draw serve all the players."""

    agent: JointQ

    def players(self) -> tuple[Agent, ...]:
        return (self.agent,) * len(self.counts)

    def init(self, key: Array, task: Task) -> Any:
        return self.agent.init(key, task.game[0])

    def act(self, state: Any, key: Array, observation: Any, legal: Any = None) -> Array:
        return choose(self.agent.exploration, state, key, observation, dict(enumerate(legal)))

    def update(self, state: Any, step: Transition) -> Any:
        return self.agent.update(state, _seen_by(0, step))

    def estimates(self, state: Any, masks: tuple[Array, ...]) -> list[Estimates]:
        return [state.of_player(player) for player in range(len(masks))]


def lineup(agents: Any, counts: tuple[int, ...]) -> Lineup:
    """From one agent for all the players, or a tuple with one for each."""
    if isinstance(agents, JointQ):
        return Shared(counts, True, agents)
    if isinstance(agents, Agent):
        return Separate(counts, True, (agents,) * len(counts))
    if not isinstance(agents, list | tuple) or not all(isinstance(x, Agent) for x in agents):
        raise TypeError(f"expected an agent, such as JointQ(), or a tuple of them, not {agents!r}")
    if len(agents) != len(counts):
        raise ValueError(f"there are {len(agents)} agents for {len(counts)} players")
    return Separate(counts, False, tuple(agents))


def _seen_by(player: int, step: Transition) -> Transition:
    own = {x: getattr(step, x)[player] for x in ("action", "reward", "legal", "next_legal")}
    return step._replace(**own, game=JointStep(step.action, step.reward, step.legal))


def _estimates(agent: Agent, state: Any, legal: Array) -> Estimates:
    policy = agent.learned_policy(state, legal)
    if policy is None and isinstance(agent, Follower):  # So that the tuple can be evaluated.
        policy = Follower.target_policy(agent, legal)
    return Estimates(agent.q_values(state), agent.values(state, legal), policy)
