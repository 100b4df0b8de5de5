"""What the functions of a team return."""

import dataclasses
from typing import Self

from jax import Array

from jaxrl_tab._core.pytree import pytree
from jaxrl_tab._core.restarts import best_of
from jaxrl_tab._core.status import Judged


@pytree
@dataclasses.dataclass(frozen=True, kw_only=True)
class Evaluation(Judged):
    """The worth of a joint policy.

    Attributes:
        value: `[...]` the team's expected discounted return from the initial distribution.
        status: `[...]` codes from `Status`.
    """

    value: Array
    status: Array

    @property
    def start_value(self) -> Array:
        """`value`, by the name that it has for other models."""
        return self.value


@pytree
@dataclasses.dataclass(frozen=True, kw_only=True)
class Solution(Evaluation):
    """A joint policy and its `Evaluation`.

    Attributes:
        policies: For each agent, `[..., N]` actions: one for each history, as `act` reads them.
        steps: `[...]` the work done, in the units of `max_steps`.
    """

    policies: tuple[Array, ...]
    steps: Array


@pytree
@dataclasses.dataclass(frozen=True, kw_only=True)
class Equilibrium(Solution):
    """A `Solution` for each restart. If it has converged, no agent gains by changing alone.

    Attributes:
        history: `[..., max_steps]` the value after each best response, which never falls. The last
            is repeated.
    """

    history: Array

    def best(self, axis: int = -1) -> Self:
        """The restart with the highest value along this batch axis."""
        return best_of(self, self.value, axis)
