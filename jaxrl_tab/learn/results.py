"""What training returns."""

import dataclasses
from typing import Any, NamedTuple

from jax import Array

from jaxrl_tab._core.pytree import STATIC, pytree


class RunState(NamedTuple):
    """All that a run needs to go on. Every array starts with the batch axes."""

    agent: Any
    """The agent's own state, for its methods."""
    steps: Array
    """The steps taken so far."""
    place: Any
    """The environment's state."""
    episode_steps: Array
    episode_reward: Array
    regret: Any
    """The total so far."""
    first_size: Array
    """That of the estimates before the first step. With the next, it shows divergence."""
    largest_reward: Array
    breach: Array
    """Flags for the rules that the agent or the environment broke."""


@pytree
@dataclasses.dataclass(frozen=True, kw_only=True)
class Curves:
    """Measurements at the end of each of T intervals, as `[..., T]` arrays.

    In a game, those that differ between players are `[..., T, players]`. The last three are None
    without an exact answer to compare with.

    Attributes:
        steps: The steps taken so far, earlier calls included.
        reward: The mean reward of the interval's steps.
        episodes: How many episodes ended in the interval, by termination or truncation.
        returns: Their mean sum of rewards, not discounted; NaN if there were none.
        regret: Σ V*(s) - Q*(s, a) over every step so far. None for an agent that predicts.
        error: The largest distance of an estimate from its exact value. It covers the legal
            actions, or without `q_values` the values, of the states in which an agent can act.
        rms_error: The root of the mean square of the same distances.
    """

    steps: Array
    reward: Array
    episodes: Array
    returns: Array
    regret: Array | None = None
    error: Array | None = None
    rms_error: Array | None = None


@pytree
@dataclasses.dataclass(frozen=True, kw_only=True)
class Training:
    """What each run learned. `...` stands for the batch axes.

    An estimate that the agent does not have is None. In a game each is a tuple, by player.

    Attributes:
        q_values: `[..., S, A]`; -inf where an action is illegal.
        values: `[..., S]`. A terminal state has its terminal value.
        policy: `[..., S]` greedy actions, or `[..., S, A]` probabilities.
        curves: Measurements along the way.
        state: Pass it as `state=` to go on. `state.agent` is the agent's own.
        diverged: `[...]` whether the estimates left every plausible range.
        names: The model's names.
    """

    q_values: Any
    values: Any
    policy: Any
    curves: Curves
    state: RunState
    diverged: Array
    names: Any = dataclasses.field(default=None, metadata=STATIC)
