"""Models from Gymnasium's environments, and as them."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxrl_tab._core.arrays import whole_number
from jaxrl_tab._core.precision import requested_dtype
from jaxrl_tab._core.status import InvalidModelError
from jaxrl_tab.io._steps import Steps
from jaxrl_tab.learn._worlds.markov import default_episode_length
from jaxrl_tab.models.base import Model
from jaxrl_tab.models.mdp import MDP
from jaxrl_tab.models.pomdp import POMDP
from jaxrl_tab.models.time_varying import TimeVarying


def to_gymnasium(model: Model | TimeVarying | POMDP, *, episode_length: float | None = None) -> Any:
    """One model as a Gymnasium environment with discrete spaces, which needs the extra `gym`.

    Episodes are those of `tab.learn.train`. They start from `initial` without its terminal states,
    and the step that ends one also pays γ times the terminal value. The observation is the state,
    or t·S + s in a `TimeVarying` model. A POMDP starts with the extra observation Z.

    `info` holds the `action_mask`, and after a step its `discount` and `illegal_action`. An illegal
    action does what the state's first legal one does, which keeps the optimal values.

    Args:
        model: An MDP of any kind, or a POMDP, without batch axes.
        episode_length: The steps after which an episode is truncated, or `math.inf`. By default 10
            for each state and at least 100, but a `TimeVarying` model runs to its horizon.

    Example:
        >>> env = tab.to_gymnasium(tab.MDP.from_successors([[0, 1], [1, 0]], [[0, 0], [1, 0]], 0.5))
        >>> state, info = env.reset(seed=0)
        >>> state, env.step(0)[:4]
        (1, (1, 1.0, False, False))
    """
    if not isinstance(model, Model | TimeVarying | POMDP):
        raise TypeError(f"expected an MDP or a POMDP, not {type(model).__name__}")
    try:
        from jaxrl_tab.io._environment import ModelEnv
    except ModuleNotFoundError as error:
        raise ImportError('to_gymnasium needs Gymnasium: pip install "jaxrl_tab[gym]"') from error
    if episode_length is None:
        episode_length = (
            math.inf if isinstance(model, TimeVarying) else default_episode_length(model.num_states)
        )
    elif episode_length != math.inf:
        episode_length = whole_number("episode_length", episode_length)
    return ModelEnv(Steps(model), episode_length)


def from_gymnasium(
    env: Any,
    *,
    discount: ArrayLike,
    initial: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> MDP:
    """The MDP in `env.unwrapped.P`, with the start distribution `initial_state_distrib`.

    States and actions keep their numbers. Gymnasium ends an episode on a transition, so a state
    becomes terminal if it is only ever entered that way. Where a state is entered both ways, as in
    Taxi, the endings lead to one extra terminal state, numbered last. Wrappers, and so time limits,
    are not part of the table.

    Args:
        env: An environment with a table, such as FrozenLake, CliffWalking or Taxi.
        discount: `[...]`.
        initial: `[S]` a start distribution to use in place of the environment's.
        dtype: float32 or float64.

    Example:
        >>> import gymnasium
        >>> lake = tab.from_gymnasium(gymnasium.make("FrozenLake-v1"), discount=0.99)
        >>> print(f"{tab.solve(lake).start_value:.3f}")
        0.542
    """
    dtype = requested_dtype(dtype)
    core = getattr(env, "unwrapped", None)
    if core is None:
        raise TypeError(f"expected an environment from gymnasium.make, not {type(env).__name__}")
    name = type(core).__name__
    if not hasattr(core, "P"):
        raise InvalidModelError(
            f"{name} has no transition table `P`, so it cannot be read as an MDP"
        )
    if getattr(core, "fickle_passenger", False):
        raise InvalidModelError(
            "Taxi's fickle passenger is not in its table; use fickle_passenger=False"
        )
    states, actions = int(core.observation_space.n), int(core.action_space.n)
    start = np.asarray(getattr(core, "initial_state_distrib", None) if initial is None else initial)
    if start.shape != (states,):
        raise InvalidModelError(
            f"{name} needs a start distribution: pass initial= with shape [{states}]"
        )

    state, action, chance, successor, reward, ends = _outcomes(core.P, states, actions)
    terminal = _terminal_states(state, successor, ends, start > 0)
    diverted = ends & ~terminal[successor] & ~terminal[state]
    if diverted.any():
        successor = np.where(diverted, states, successor)
        terminal, start = np.append(terminal, True), np.append(start, 0)

    transitions, paid = np.zeros((2, len(terminal), actions, len(terminal)))
    np.add.at(transitions, (state, action, successor), chance)
    rewards = np.zeros(transitions.shape[:2])
    rewards[state, action] = reward
    transition_rewards = None
    if (rewards[state, action] != reward).any():
        # Duplicate successors may pay differently. Their mean keeps every value exact.
        np.add.at(paid, (state, action, successor), chance * reward)
        np.divide(paid, transitions, out=paid, where=transitions > 0)
        rewards, transition_rewards = np.zeros_like(rewards), jnp.asarray(paid, dtype)
    return MDP(
        jnp.asarray(transitions, dtype),
        jnp.asarray(rewards, dtype),
        discount,
        terminal=jnp.asarray(terminal),
        initial=jnp.asarray(start, dtype),
        transition_rewards=transition_rewards,
    )


def _outcomes(table: Any, states: int, actions: int) -> tuple[np.ndarray, ...]:
    """The columns state, action, probability, successor, reward and terminated."""
    rows = []
    for state, action in np.ndindex(states, actions):
        place = f"state {state}, action {action}"
        try:
            outcomes = table[state][action]
        except LookupError:
            raise InvalidModelError(f"the table has no entry for {place}") from None
        for chance, successor, reward, ends in outcomes:
            if not 0 <= successor < states:
                raise InvalidModelError(
                    f"the successor of {place} is {successor}, but the states are 0 to {states - 1}"
                )
            if chance != 0:
                rows.append(
                    (state, action, float(chance), int(successor), float(reward), bool(ends))
                )
    return tuple(np.array(column) for column in zip(*rows, strict=True))


def _terminal_states(
    state: np.ndarray, successor: np.ndarray, ends: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """The states in which episodes end, less those in which one can also go on."""
    terminal = np.isin(np.arange(len(starts)), successor[ends]) & ~starts
    while terminal[entered_alive := successor[~ends & ~terminal[state]]].any():
        terminal[entered_alive] = False
    return terminal
