"""What the MDP solvers return."""

import dataclasses

from jax import Array

from jaxrl_tab._core.pytree import STATIC, pytree
from jaxrl_tab._core.status import Code, Judged
from jaxrl_tab.models.names import Names


class Path(Code):
    """The codes in a result's `path` array: the method that finished each problem."""

    KERNEL = 0
    """Inexact policy iteration in one Triton program for each problem."""
    LANES = 1
    """Policy iteration on tiny models, with the problems side by side in SIMD lanes."""
    SPARSE_SWEEPS = 2
    """Modified policy iteration, or value iteration, on the few successors of each action."""
    DENSE_SWEEPS = 3
    """Value iteration, or modified policy iteration, on the full table."""
    NEWTON = 4
    """Policy iteration on the full table."""
    MATRIX_FREE = 5
    """Modified policy iteration, and then Krylov steps, on a sparse or operator model."""
    TOTAL = 6
    """Policy iteration over policies that end, at discount 1 or with a `continuation`."""
    BACKWARD = 7
    """Backward induction over a finite horizon."""
    SIMPLEX = 8
    """The simplex method."""


@pytree
@dataclasses.dataclass(frozen=True, kw_only=True)
class Evaluation(Judged):
    """The values of a policy. `...` stands for the batch axes.

    Over a horizon H, an axis for time follows them: of H + 1 in `values`, and of H in other tables.

    Attributes:
        values: `[..., S]` expected discounted return from each state.
        q_values: `[..., S, A]` the same after each first action; -inf where it is illegal.
        start_value: `[...]` the mean of `values` under the initial distribution.
        error_bound: `[...]` no entry of `values` is further than this from the exact one.
        steps: `[...]` the number of updates made.
        status: `[...]` codes from `Status`.
        path: `[...]` codes from `Path`.
        names: The model's names.
    """

    values: Array
    q_values: Array
    start_value: Array
    error_bound: Array
    steps: Array
    status: Array
    path: Array
    names: Names | None = dataclasses.field(default=None, metadata=STATIC)


@pytree
@dataclasses.dataclass(frozen=True, kw_only=True)
class Solution(Evaluation):
    """The optimal values, with the fields of `Evaluation`, and a policy.

    Attributes:
        policy: `[..., S]` an action with the largest `q_values`, and -1 where the value is NaN or
            +inf. With a temperature it is `[..., S, A]` probabilities.
        log_policy: With a temperature, the logarithms of those, which never underflow.
    """

    policy: Array
    log_policy: Array | None = None
