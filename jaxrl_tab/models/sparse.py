"""An MDP that lists the successors of each action."""

import dataclasses
from typing import Any

from jax import Array

from jaxrl_tab._core.pytree import axes, pytree
from jaxrl_tab.models.base import Model
from jaxrl_tab.models.names import Names
from jaxrl_tab.models.rows import Successors


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class SparseMDP(Model):
    """An MDP with at most K successors for each action, for which nothing allocates S×S.

    Attributes:
        successors: `[..., S, A, K]` integer next states. One may be listed more than once.
        probabilities: `[..., S, A, K]` their chances, under the rules of `MDP.transitions`. Pad
            shorter rows with probability 0.
        transition_rewards: `[..., S, A, K]`, added to `rewards` for the successor that happens.

    The other fields are those of `Model`.

    Example:
        >>> stay_or_swap = [[[0], [1]], [[1], [0]]]
        >>> mdp = tab.SparseMDP(stay_or_swap, jnp.ones((2, 2, 1)), [[0, 0], [1, 0]], 0.5)
        >>> print(tab.solve(mdp).values.round(3))
        [1. 2.]
    """

    successors: Array = dataclasses.field(metadata=axes("SAK"))
    probabilities: Array = dataclasses.field(metadata=axes("SAK"))
    transition_rewards: Array | None = dataclasses.field(metadata=axes("SAK"))

    _REQUIRED = ("successors", "probabilities", "rewards", "discount")

    def __init__(
        self,
        successors: Any,
        probabilities: Any,
        rewards: Any,
        discount: Any,
        *,
        legal: Any = None,
        terminal: Any = None,
        initial: Any = None,
        transition_rewards: Any = None,
        terminal_values: Any = None,
        continuation: Any = None,
        names: Names | None = None,
    ) -> None:
        self._fill(locals())

    def rows(self) -> Successors:
        return Successors(self.successors, self.probabilities)
