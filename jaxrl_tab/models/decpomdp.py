"""The decentralised POMDP: a team with one reward, whose agents each see their own observation."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.arrays import as_array, whole_number
from jaxrl_tab._core.pytree import STATIC, pytree
from jaxrl_tab.models.faults import Fault
from jaxrl_tab.models.names import GameNames, Names, action_axes, observation_axes
from jaxrl_tab.models.pomdp import _AXES, POMDP
from jaxrl_tab.models.structured import Axes, Declared, Structured

MOST_AGENTS = 24
"""Each has two axes in the observations, and NumPy allows 64."""


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class DecPOMDP(Structured):
    """A `POMDP` with an action axis and an observation axis for each agent, or a batch of them.

    Attributes:
        transitions: `[..., S, A0, A1, …, S]`.
        observations: `[..., A0, A1, …, S, Z0, Z1, …]` the chance of each joint observation, given
            the actions and the next state.
        rewards: `[..., S, A0, A1, …]`, which the team shares.
        num_agents: It is static, and tells the agents' axes from batch axes.
        names: A `GameNames`, whose players are the agents.

    The other fields are those of a `POMDP`.

    Example:
        >>> blind = jnp.ones((2, 2, 1, 1, 1))
        >>> meet = tab.DecPOMDP(jnp.ones((1, 2, 2, 1)), blind, [[[1, 0], [0, 2]]], 1, num_agents=2)
        >>> meet.num_states, meet.num_actions, meet.num_observations
        (1, (2, 2), (1, 1))
    """

    transitions: Array
    observations: Array
    rewards: Array
    discount: Array
    _: dataclasses.KW_ONLY
    num_agents: int = dataclasses.field(metadata=STATIC)
    terminal: Array | None = None
    initial: Array | None = None
    transition_rewards: Array | None = None
    terminal_values: Array | None = None
    names: GameNames | None = dataclasses.field(default=None, metadata=STATIC)

    def __post_init__(self) -> None:
        vars(self)["num_agents"] = whole_number("num_agents", self.num_agents)
        if self.num_agents > MOST_AGENTS:
            raise ValueError(f"num_agents is {self.num_agents}, and the limit is {MOST_AGENTS}")
        for field in _AXES:
            vars(self)[field] = as_array(field, vars(self)[field], floating=field != "terminal")
        self.check()

    def axes(self) -> dict[str, Declared]:
        return {field: by_agent(axes, self.num_agents) for field, axes in _AXES.items()}

    @property
    def num_states(self) -> int:
        return self.transitions.shape[-1]

    @property
    def num_actions(self) -> tuple[int, ...]:
        return self.rewards.shape[-self.num_agents :]

    @property
    def num_observations(self) -> tuple[int, ...]:
        return self.observations.shape[-self.num_agents :]

    def joint(self) -> POMDP:
        """The POMDP of one planner that sees every observation and picks every action.

        In a joint action or observation, the last agent varies fastest.
        """
        fields = {field: vars(self)[field] for field in _AXES}
        for field, axes in _AXES.items():
            if fields[field] is not None and "A" in axes:
                batch = fields[field].shape[: -len(by_agent(axes, self.num_agents))]
                sizes = [math.prod(self._sizes(axis)) for axis in axes]
                fields[field] = jnp.reshape(fields[field], (*batch, *sizes))
        if (own := self.names) is not None:
            fields["names"] = Names(own.states, joined(own.actions), joined(own.observations))
        return POMDP(**fields)

    def faults(self) -> list[Fault]:
        def split(fault: Fault) -> Fault:
            axes = fault.axes[: fault.broken.ndim]
            shape = [size for axis in axes for size in self._sizes(axis)]
            broken, value = (jnp.reshape(x, shape) for x in (fault.broken, fault.value))
            return Fault(broken, fault.message, value, by_agent(axes, self.num_agents))

        return [split(fault) for fault in self.joint().faults()]

    def _sizes(self, axis: str) -> tuple[int, ...]:
        return {"S": (self.num_states,), "A": self.num_actions, "Z": self.num_observations}[axis]


def by_agent(axes: Sequence[str], agents: int) -> Axes:
    """A POMDP's axes, with one for each agent in place of "A" and of "Z"."""
    own = {"A": action_axes(agents), "Z": observation_axes(agents)}
    return tuple(part for axis in axes for part in own.get(axis, (axis,)))


def joined(labels: Sequence[Sequence[str]] | None) -> Any:
    """The labels of joint items, from those of each agent."""
    return labels and [" ".join(parts) for parts in itertools.product(*labels)]
