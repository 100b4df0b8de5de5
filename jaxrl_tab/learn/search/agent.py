"""An agent that searches afresh before each step."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_tab._core.precision import finite
from jaxrl_tab._core.pytree import STATIC, unchecked_replace
from jaxrl_tab._core.status import InvalidModelError
from jaxrl_tab.learn._actions import all_if_none
from jaxrl_tab.learn._settings import setting
from jaxrl_tab.learn._worlds.base import World
from jaxrl_tab.learn.environment import Environment
from jaxrl_tab.learn.protocol import Agent, Task, Transition
from jaxrl_tab.learn.search._root import search_from
from jaxrl_tab.learn.search._simulation import Simulator
from jaxrl_tab.learn.search._tuning import Tuning, searchable
from jaxrl_tab.learn.search.planner import search
from jaxrl_tab.models.faults import Fault
from jaxrl_tab.models.structured import Entry


class UCT(Tuning, Agent):
    """Takes the action that `uct` finds, with that function's options. It learns nothing.

    Attributes:
        model: The MDP or `Environment` to plan in, with any batch axes. It need not be the one
            that the agent acts in, and its own discount is the one that counts.
        state_of: `observation -> state` of that model; by default the observation itself.
    """

    model: Any = setting(axes=None, convert=lambda x: searchable(x).without_names(x)[0])
    state_of: Callable[[Any], Any] | None = dataclasses.field(
        default=None, kw_only=True, metadata=STATIC
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        searchable(self.model)
        if getattr(self.model, "observe", None) is not None and self.state_of is None:
            raise ValueError("the model has an observe function, so give its inverse as state_of=")

    def init(self, key: Array, task: Task) -> tuple[()]:
        return ()

    def act(self, state: Any, key: Array, observation: Any, legal: Array | None = None) -> Array:
        root = observation if self.state_of is None else self.state_of(observation)
        if (simulator := vars(self).get("simulator")) is None:
            tuning = {x.name: vars(self)[x.name] for x in dataclasses.fields(Tuning)}
            return search(key, self.model, root, legal, tuning).action
        found = search_from(simulator, key, root, all_if_none(legal, simulator.world.task.actions))
        return jnp.where(found.breach == 0, found.q_values.argmax(), -1).astype(jnp.int32)

    def update(self, state: Any, step: Transition) -> Any:
        return state

    def faults(self, task: Task) -> list[Fault]:
        world = self._world()
        own, sizes = world.task, [("actions", task.actions)]
        if self.state_of is None and not isinstance(self.model, Environment):
            sizes.append(("observations", task.observations))  # type: ignore[arg-type]
        for name, size in sizes:
            if (found := getattr(own, name)) != size:
                raise InvalidModelError(f"the agent's model has {found} {name}, not {size}")
        faults = [*world.faults, *self.policy.faults(own)]
        if (final := getattr(self.model, "terminal_values", None)) is not None:
            message = "the terminal value of {place} is {value}"
            faults.append(Fault(~jnp.isfinite(final), message, final))
        return [x.about("the agent's model") for x in faults]

    def within_range(self) -> Self:
        """The runner calls this once, so the model's tables are built here, outside its loop.

        In the agent's state they would be copied for each run.
        """
        agent = super().within_range()
        final = jax.tree.map(finite, getattr(self.model, "terminal_values", None))
        return unchecked_replace(agent, simulator=Simulator(agent._world(), agent, final))

    def entries(self) -> list[Entry]:
        batch = np.broadcast_to(False, searchable(self.model).batch_shape(self.model))
        return [*super().entries(), ("the agent's model", batch, ())]

    def ranks(self) -> Self:
        return unchecked_replace(super().ranks(), model=searchable(self.model).ranks(self.model))

    def cast(self, dtype: Any) -> Self:
        model = searchable(self.model).cast(self.model, dtype)
        return unchecked_replace(super().cast(dtype), model=model)

    def _world(self) -> World:
        return searchable(self.model)(self.model)
