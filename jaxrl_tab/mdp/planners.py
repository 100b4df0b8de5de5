"""Optimal values and policies, and the values of a given policy, under a discount."""

import dataclasses
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from jaxrl_tab.mdp._fixed_point import certified_values
from jaxrl_tab.mdp._frontend import Algorithm, policy_argument, run
from jaxrl_tab.mdp._search import plan
from jaxrl_tab.mdp.solution import Evaluation, Solution
from jaxrl_tab.models.mdp import MDP

_SWEEP_LIMIT = 1_000_000


def solve(
    mdp: MDP,
    *,
    tol: ArrayLike | None = None,
    max_steps: ArrayLike | None = None,
    init: ArrayLike | None = None,
) -> Solution:
    """Solve V(s) = maxₐ R(s,a) + γ·Σ P(s′|s,a)·V(s′), by the fastest method for the data.

    Args:
        mdp: One model or a batch.
        tol: `[...]` the error bound to reach, in the units of the values. The default is 1e-4 of
            the largest value (1e-9 in float64), or the rounding floor if that is higher.
        max_steps: `[...]` the most updates to make. The default is 1000 + 4S.
        init: `[..., S]` values to start from. If any is not finite, that problem starts cold.

    Returns:
        A `Solution`, whose `error_bound` holds whatever the status. Its values are differentiable
        in every floating array of the model.

    Raises:
        InvalidModelError: If a model is invalid. Under `jit` or `vmap` it gets the status
            `INVALID` and NaN values instead.

    Example:
        >>> solution = tab.solve(tab.problems.forest(discount=0.9))
        >>> print(solution.values.round(2), solution.policy)
        [26.24 29.48 33.48] [0 0 0]
    """
    return _plan(plan.fastest, mdp, tol, max_steps, init)


def evaluate(
    mdp: MDP,
    policy: ArrayLike,
    *,
    tol: ArrayLike | None = None,
    max_steps: ArrayLike | None = None,
    init: ArrayLike | None = None,
) -> Evaluation:
    """Solve V(s) = Σₐ π(a|s)·[R(s,a) + γ·Σ P(s′|s,a)·V(s′)].

    `policy` is `[..., S]` integer actions or `[..., S, A]` floating probabilities, in which the
    values are differentiable too. The other arguments are those of `solve`.

    Example:
        >>> always_cut = [1, 1, 1]
        >>> print(tab.evaluate(tab.problems.forest(discount=0.9), always_cut).values[1:].round(2))
        [1. 2.]
    """
    return _plan(plan.fastest, mdp, tol, max_steps, init, policy=policy_argument(policy))


def value_iteration(
    mdp: MDP,
    *,
    tol: ArrayLike | None = None,
    max_steps: ArrayLike | None = None,
    init: ArrayLike | None = None,
) -> Solution:
    """Repeat V ← TV (Bellman, 1957), stopping on the span of TV - V.

    Arguments and guarantees are those of `solve`, but `max_steps` defaults to a million.

    Example:
        >>> print(tab.mdp.value_iteration(tab.problems.forest(discount=0.9)).values.round(2))
        [26.24 29.48 33.48]
    """
    steps = _SWEEP_LIMIT if max_steps is None else max_steps
    return _plan(plan.modified_policy_iteration(1), mdp, tol, steps, init)


def modified_policy_iteration(
    mdp: MDP,
    *,
    sweeps: int = 20,
    tol: ArrayLike | None = None,
    max_steps: ArrayLike | None = None,
    init: ArrayLike | None = None,
) -> Solution:
    """Apply the greedy policy's operator `sweeps` times in each step (Puterman and Shin, 1978).

    Arguments and guarantees are those of `solve`, but `max_steps` defaults to a million sweeps.

    Example:
        >>> forest = tab.problems.forest(discount=0.9)
        >>> print(tab.mdp.modified_policy_iteration(forest, sweeps=5).values.round(2))
        [26.24 29.48 33.48]
    """
    if not isinstance(sweeps, int) or sweeps < 1:
        raise ValueError(f"sweeps must be a positive int, not {sweeps!r}")
    steps = max(1000, _SWEEP_LIMIT // sweeps) if max_steps is None else max_steps
    return _plan(plan.modified_policy_iteration(sweeps), mdp, tol, steps, init)


def policy_iteration(
    mdp: MDP,
    *,
    tol: ArrayLike | None = None,
    max_steps: ArrayLike | None = None,
    init: ArrayLike | None = None,
) -> Solution:
    """Evaluate the greedy policy exactly in each step (Howard, 1960).

    It stops on the error bound, so ties cannot make it cycle. Arguments and guarantees are those
    of `solve`.

    Example:
        >>> print(tab.mdp.policy_iteration(tab.problems.forest(discount=0.9)).values.round(2))
        [26.24 29.48 33.48]
    """
    return _plan(plan.policy_iteration, mdp, tol, max_steps, init)


def _plan(method: plan.Plan, mdp: MDP, tol: Any, max_steps: Any, init: Any, **policy: Any) -> Any:
    if isinstance(max_steps, int | float | np.integer):
        max_steps = int(min(max_steps, 2**31 - 1))
    result = run(
        Algorithm(certified_values, (method,), checks_rows=True),
        mdp,
        init=(init, "S"),
        tol=(tol, ""),
        max_steps=(max_steps, ""),
        **policy,
    )
    return result if mdp.names is None else dataclasses.replace(result, names=mdp.names)
