"""What the solvers of stochastic games return. `...` stands for the batch axes.

Over a horizon H, an axis for time follows those: of H + 1 in `values`, and of H in other tables.
"""

import dataclasses

from jax import Array

from jaxrl_tab._core.pytree import STATIC, pytree
from jaxrl_tab._core.status import Judged
from jaxrl_tab.models.names import GameNames


@pytree
@dataclasses.dataclass(frozen=True, kw_only=True)
class GameEvaluation(Judged):
    """The values of n players. For a `ZeroSumGame` they are the row player's, without an axis n.

    Attributes:
        values: `[..., n, S]` expected discounted return from each state.
        q_values: `[..., n, S, A0, A1, …]` the same after each joint action; 0 where it is illegal.
        start_value: `[..., n]` the mean of `values` under the initial distribution.
        error_bound: `[...]` no entry of `values` is further than this from the exact one.
        steps: `[...]` the number of updates made.
        status: `[...]` codes from `Status`.
        names: The game's names.
    """

    values: Array
    q_values: Array
    start_value: Array
    error_bound: Array
    steps: Array
    status: Array
    names: GameNames | None = dataclasses.field(default=None, metadata=STATIC)


@pytree
@dataclasses.dataclass(frozen=True, kw_only=True)
class ZeroSumSolution(GameEvaluation):
    """The minimax values, with the fields of `GameEvaluation`, and a policy for each player.

    Attributes:
        row_policy: `[..., S, A]` probabilities.
        column_policy: `[..., S, B]` probabilities.
        exploitability: `[...]` a bound, for every state, on the sum of what the players could gain
            by solving their best-response MDPs.
    """

    row_policy: Array
    column_policy: Array
    exploitability: Array

    @property
    def policies(self) -> tuple[Array, Array]:
        return self.row_policy, self.column_policy


@pytree
@dataclasses.dataclass(frozen=True, kw_only=True)
class GameSolution(GameEvaluation):
    """Values that a stage solver reproduces, with the fields of `GameEvaluation`.

    Attributes:
        distribution: `[..., S, A0, A1, …]` the joint actions that the stage solver chose.
        policies: For each player, the `[..., S, Ai]` marginals of that.
    """

    distribution: Array
    policies: tuple[Array, ...]
