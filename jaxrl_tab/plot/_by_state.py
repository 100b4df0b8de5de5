"""Any result as a number and an action for each state."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrl_tab.games.solutions import ZeroSumSolution
from jaxrl_tab.learn.approx.results import Fit
from jaxrl_tab.learn.results import Training
from jaxrl_tab.mdp.average import AverageReward
from jaxrl_tab.mdp.constraints import ConstrainedSolution
from jaxrl_tab.mdp.solution import Evaluation
from jaxrl_tab.models.names import Names
from jaxrl_tab.plot._canvas import named, require_one

_RESULTS = (Evaluation, AverageReward, ConstrainedSolution, ZeroSumSolution, Training, Fit)


class ByState(NamedTuple):
    values: np.ndarray
    """`[S]`."""
    quantity: str
    """What the values are."""
    chances: np.ndarray | None
    """`[S, A]` if the policy is given as probabilities."""
    actions: np.ndarray | None
    """`[S]` the likeliest action, or -1 if there is none to show."""
    indifferent: np.ndarray
    """`[S]` where all actions have the same value, as in a terminal state."""
    state_names: Sequence[str] | None
    action_names: Sequence[str] | None

    def choice(self, state: int) -> str:
        assert self.actions is not None
        if (action := self.actions[state]) < 0:
            return "(any)" if self.indifferent[state] else "(none)"
        chance = 1 if self.chances is None else self.chances[state, action]
        return named(self.action_names, action) + (f" ({chance:.0%})" if chance < 0.995 else "")


def by_state(result: Any, time: int | None) -> ByState:
    if not isinstance(result, _RESULTS):
        raise TypeError(
            "expected a solution of an MDP or a zero-sum game, or what was learned in an MDP, not "
            f"{type(result).__module__}.{type(result).__name__}"
        )
    learned = isinstance(result, Training)
    require_one(
        (result.diverged if isinstance(result, Training) else result.status).shape, "result"
    )
    values, quantity = _numbers(result)
    policy, q_values, names = (getattr(result, x, None) for x in ("policy", "q_values", "names"))
    if isinstance(result, ZeroSumSolution):
        policy, q_values = result.row_policy, None
        names = names and Names(names.states, names.actions and names.actions[0])
    policy, q_values = (None if x is None else np.asarray(x) for x in (policy, q_values))
    if values.ndim == 2:
        time, horizon = step_at(time, len(values)), len(values) - 1
        values, quantity = values[time], f"{quantity} at time {time} of {horizon}"
        policy, q_values = (
            None if x is None or time == horizon else x[time] for x in (policy, q_values)
        )
    elif time is not None:
        raise ValueError("time= is for a result with a horizon, and this one has none")

    indifferent = np.zeros(len(values), bool)
    if q_values is not None and q_values.shape[1] > 1:
        legal = q_values > -np.inf
        tied = ((q_values == q_values.max(1, keepdims=True)) | ~legal).all(1)
        indifferent = tied & (legal.sum(1) > 1)
    chances = policy if policy is not None and policy.ndim == 2 else None
    if policy is not None:
        likeliest = policy if chances is None else chances.argmax(1)
        policy = np.where(indifferent | np.isnan(values), -1, likeliest)
    names = names or Names()
    # In a POMDP an agent's tables are by observation.
    states = names.states if len(names.states or ()) == len(values) else None
    if learned and names.observations and len(names.observations) + 1 == len(values):
        states = (*names.observations, "(start)")
    return ByState(values, quantity, chances, policy, indifferent, states, names.actions)


def step_at(time: int | None, count: int) -> int:
    time = 0 if time is None else operator.index(time)
    if not 0 <= time < count:
        raise ValueError(f"time is {time}, but the times are 0 to {count - 1}")
    return time


def _numbers(result: Any) -> tuple[np.ndarray, str]:
    if isinstance(result, ConstrainedSolution):
        return np.asarray(result.occupancy, float).sum(1), "discounted visits"
    if isinstance(result, AverageReward):
        gain = np.asarray(result.gain, float)
        if np.ptp(gain) <= 1e-5 * abs(gain).max():
            return np.asarray(result.bias, float), f"bias (the gain is {gain[0]:.4g})"
        return gain, "gain"
    if result.values is None or isinstance(result.values, tuple):
        raise ValueError("this result does not have one value for each state")
    return np.asarray(result.values, float), "value"
