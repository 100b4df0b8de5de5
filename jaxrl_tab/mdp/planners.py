"""Optimal values and policies, and the values of a given policy."""

from typing import Any

from jax.typing import ArrayLike

from jaxrl_tab.mdp._fixed_point import certified_values
from jaxrl_tab.mdp._frontend import (
    Algorithm,
    policy_argument,
    require_model,
    run,
    timed_policy_argument,
)
from jaxrl_tab.mdp._horizon import horizon_values
from jaxrl_tab.mdp._search.plan import Method, Plan
from jaxrl_tab.mdp.solution import Evaluation, Solution
from jaxrl_tab.models.base import Model
from jaxrl_tab.models.time_varying import TimeVarying, checked_horizon

_SWEEP_LIMIT = 1_000_000
_HORIZON_ENTRIES = 2**31


def solve(
    mdp: Model | TimeVarying,
    *,
    horizon: int | None = None,
    temperature: ArrayLike | None = None,
    tol: ArrayLike | None = None,
    max_steps: ArrayLike | None = None,
    init: ArrayLike | None = None,
) -> Solution:
    """Solve V(s) = maxₐ R(s,a) + γ·Σ P(s′|s,a)·V(s′), by the fastest method for the data.

    At discount 1 the values are the best expected total over policies that end, or that settle
    where nothing is paid. The policy earns them, and the status is `UNBOUNDED` if any is infinite.

    Args:
        mdp: One model or a batch.
        horizon: The number of steps, after which `terminal_values` are paid. By default there is no
            limit, or a `TimeVarying` model has as many as its axis for time.
        temperature: `[...]` τ > 0 replaces the maximum by τ·log Σₐ exp(·/τ), which adds τ times the
            policy's entropy to each reward. The policy is then softmax(Q/τ), and is differentiable.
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
    if horizon is None and not isinstance(mdp, TimeVarying):
        return _plan("fastest", mdp, tol, max_steps, init, temperature=(temperature, ""))
    return _induct(
        mdp, checked_horizon(mdp, horizon), tol, max_steps, init, temperature=(temperature, "")
    )


def evaluate(
    mdp: Model | TimeVarying,
    policy: ArrayLike,
    *,
    horizon: int | None = None,
    tol: ArrayLike | None = None,
    max_steps: ArrayLike | None = None,
    init: ArrayLike | None = None,
) -> Evaluation:
    """Solve V(s) = Σₐ π(a|s)·[R(s,a) + γ·Σ P(s′|s,a)·V(s′)].

    `policy` is `[..., S]` integer actions or `[..., S, A]` floating probabilities, in which the
    values are differentiable too. Over a horizon its last batch axis, if it has any, is time: of
    length H, as `solve` returns it, or 1. The other arguments are those of `solve`.

    Example:
        >>> always_cut = [1, 1, 1]
        >>> print(tab.evaluate(tab.problems.forest(discount=0.9), always_cut).values[1:].round(2))
        [1. 2.]
    """
    if horizon is None and not isinstance(mdp, TimeVarying):
        return _plan("fastest", mdp, tol, max_steps, init, policy=policy_argument(policy))
    horizon = checked_horizon(mdp, horizon)
    return _induct(
        mdp, horizon, tol, max_steps, init, policy=timed_policy_argument(policy, horizon)
    )


def value_iteration(
    mdp: Model,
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
    return _plan(1, mdp, tol, steps, init)


def modified_policy_iteration(
    mdp: Model,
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
    return _plan(sweeps, mdp, tol, steps, init)


def policy_iteration(
    mdp: Model,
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
    return _plan("exact", mdp, tol, max_steps, init)


def _plan(method: Method, mdp: Any, tol: Any, max_steps: Any, init: Any, **more: Any) -> Any:
    algorithm = Algorithm(
        certified_values, (Plan.of(require_model(mdp), method),), checks_rows=True
    )
    return run(algorithm, mdp, init=(init, "S"), tol=(tol, ""), max_steps=(max_steps, ""), **more)


def _induct(mdp: Any, horizon: int, tol: Any, max_steps: Any, init: Any, **more: Any) -> Any:
    if max_steps is not None or init is not None:
        raise ValueError("max_steps and init have no meaning over a horizon; see terminal_values")
    model = mdp.stages if isinstance(mdp, TimeVarying) else require_model(mdp)
    if horizon * model.num_states * model.num_actions > _HORIZON_ENTRIES:
        raise ValueError(
            f"a horizon of {horizon} needs more than 2³¹ action values for each problem"
        )
    return run(
        Algorithm(horizon_values, (horizon,), checks_rows=True, timed=True),
        mdp,
        tol=(tol, ""),
        **more,
    )
