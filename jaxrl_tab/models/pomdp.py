"""The partially observable Markov decision process."""

import dataclasses
from typing import Any

from jax import Array

from jaxrl_tab._core.arrays import as_array
from jaxrl_tab._core.pytree import STATIC, pytree
from jaxrl_tab.models.faults import Fault, distribution_faults
from jaxrl_tab.models.mdp import MDP
from jaxrl_tab.models.names import Names
from jaxrl_tab.models.structured import Declared, Structured
from jaxrl_tab.models.validation import prepare, row_faults

_AXES: dict[str, Any] = {
    "transitions": ("S", "A", "S"),
    "observations": ("A", "S", "Z"),
    "rewards": ("S", "A"),
    "discount": (),
    "terminal": ("S",),
    "initial": ("S",),
    "transition_rewards": ("S", "A", "S"),
    "terminal_values": ("S",),
}


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class POMDP(Structured):
    """An MDP whose state is hidden, or a batch of them. Each step emits an observation.

    Attributes:
        observations: `[..., A, S, Z]` the chance of each, given the action and the next state.

    The other fields are those of an `MDP`. Every action is legal.

    Example:
        >>> blurred = tab.POMDP(jnp.eye(2)[:, None], [[[0.8, 0.2], [0.2, 0.8]]], [[0], [1]], 0.9)
        >>> blurred.num_states, blurred.num_actions, blurred.num_observations
        (2, 1, 2)
    """

    transitions: Array
    observations: Array
    rewards: Array
    discount: Array
    _: dataclasses.KW_ONLY
    terminal: Array | None = None
    initial: Array | None = None
    transition_rewards: Array | None = None
    terminal_values: Array | None = None
    names: Names | None = dataclasses.field(default=None, metadata=STATIC)

    def __post_init__(self) -> None:
        for field in _AXES:
            vars(self)[field] = as_array(field, vars(self)[field], floating=field != "terminal")
        self.check()

    def axes(self) -> dict[str, Declared]:
        return _AXES

    @property
    def num_states(self) -> int:
        return self.rewards.shape[-2]

    @property
    def num_actions(self) -> int:
        return self.rewards.shape[-1]

    @property
    def num_observations(self) -> int:
        return self.observations.shape[-1]

    def underlying(self) -> MDP:
        """The same process with its state in view."""
        fields = {field: vars(self)[field] for field in _AXES if field != "observations"}
        names = self.names and dataclasses.replace(self.names, observations=None)
        return MDP(**fields, names=names)

    def faults(self) -> list[Fault]:
        model, faults = prepare(self.underlying(), None, timed=True)
        return [*self.hiding_faults(), *faults, *row_faults(model)]

    def hiding_faults(self) -> list[Fault]:
        """The rules beyond those of the underlying MDP."""
        barred = self.rewards == -float("inf")
        if self.transition_rewards is not None:
            barred |= ((self.transition_rewards == -float("inf")) & (self.transitions > 0)).any(2)
        return [
            *distribution_faults(
                "the observations' distribution", self.observations, _AXES["observations"]
            ),
            Fault(barred, "the reward of {place} is -inf, but every action must be legal", barred),
        ]
