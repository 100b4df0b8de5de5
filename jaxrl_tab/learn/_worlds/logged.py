"""A log, which decides the actions too."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_tab.learn._dice import Dice
from jaxrl_tab.learn._log import Log
from jaxrl_tab.learn._tables import row
from jaxrl_tab.learn._worlds.base import NEVER, Exact, Outcome, World, table_axes
from jaxrl_tab.learn.protocol import Agent
from jaxrl_tab.models.faults import none_broken


class LoggedWorld(World):
    """A place is a step of the log, and whether that has been taken."""

    episode_length = NEVER

    def __init__(self, log: Log) -> None:
        self.faults = log.faults()
        valid = none_broken(self.faults)
        log = jax.tree.map(lambda x: x if x.dtype == bool else jnp.where(valid, x, 0), log)
        self.task, self.steps = log.task, log.steps

    @classmethod
    def cast(cls, model: Log, dtype: Any) -> Log:
        types = {"mask": bool, "indices": jnp.int32, None: dtype}
        kinds = model.kinds()
        return jax.tree.map_with_path(
            lambda path, x: jnp.asarray(x, types[kinds.get(path[0].name)]), model
        )

    @classmethod
    def exact_axes(cls, model: Log) -> Exact:
        return table_axes(model.observations, model.actions)

    def start(self, dice: Dice) -> tuple[Array, Array]:
        return jnp.int32(0), jnp.bool_(False)

    def next_place(self, outcome: Outcome, ended: Array, dice: Dice) -> tuple[Array, Array]:
        index = outcome.place[0] + 1
        return jnp.where(index < len(self.steps.action), index, 0), jnp.bool_(False)

    def observe(self, place: tuple[Array, Array]) -> tuple[Array, Array]:
        (index, taken), steps = place, self.steps
        pairs = ((steps.next_observation, steps.observation), (steps.next_legal, steps.legal))
        seen, legal = (jnp.where(taken, row(x, index), row(y, index)) for x, y in pairs)
        return seen, legal

    def taken(self, place: tuple[Array, Array], action: Array) -> Array:
        return row(self.steps.action, place[0])

    def step(self, place: tuple[Array, Array], action: Array, dice: Dice) -> Outcome:
        own = jax.tree.map(lambda x: row(x, place[0]), self.steps)
        after = (place[0], jnp.bool_(True))
        return Outcome(after, own.reward, own.discount, own.terminated, own.truncated)

    def regrets(self, agent: Agent, exact: Exact) -> None:
        return None
