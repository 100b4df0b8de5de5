"""A model as a Gymnasium environment. This is the only module that needs Gymnasium."""

import bisect
import functools
import operator
from typing import Any

import gymnasium
import numpy as np

from jaxrl_tab.io._saving import has_continuation
from jaxrl_tab.io._steps import Steps, edges_of
from jaxrl_tab.models.pomdp import POMDP


class ModelEnv(gymnasium.Env):
    """See `to_gymnasium`."""

    def __init__(self, steps: Steps, episode_length: float) -> None:
        self._steps, self._episode_length = steps, episode_length
        self.initial_state_distrib = steps.initial
        self._start = edges_of(steps.initial)
        self._masks = steps.live.astype(np.int8)
        self._emissions: np.ndarray | None = None
        observations = len(steps.live)
        if isinstance(model := steps.stages[0], POMDP):
            totals = np.cumsum(model.observations, -1, dtype=float)
            self._emissions = (totals / totals[..., -1:])[..., :-1]
            self._masks[:], observations = 1, model.num_observations + 1
        self.observation_space = gymnasium.spaces.Discrete(observations)
        self.action_space = gymnasium.spaces.Discrete(steps.actions)
        self.spec = gymnasium.envs.registration.EnvSpec(
            "jaxrl_tab/Model-v0", functools.partial(ModelEnv, steps, episode_length)
        )
        self._place: int | None = None
        self._taken, self._ended = 0, False

    @functools.cached_property
    def P(self) -> Any:
        """For each observation and action, a list of (probability, next, reward, terminated)."""
        if self._emissions is not None or any(map(has_continuation, self._steps.stages)):
            raise AttributeError("a POMDP, or a model with a continuation, has no such table")
        return self._steps.table()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._place = place = bisect.bisect(self._start, self.np_random.random())
        self._taken, self._ended = 0, False
        seen = place if self._emissions is None else int(self.observation_space.n) - 1
        return seen, {"action_mask": self._masks[place].copy()}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if (place := self._place) is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        if not 0 <= (action := operator.index(action)) < self._steps.actions:
            raise ValueError(f"action is {action}, but must be 0 to {self._steps.actions - 1}")
        outcomes, reward = self._steps.outcomes(place, action), 0.0
        illegal = not (self._ended or self._masks[place, action])
        if not self._ended:
            i = bisect.bisect(outcomes.edges, self.np_random.random())
            place, reward, self._ended = outcomes.places[i], outcomes.rewards[i], outcomes.ends[i]
        self._place = seen = place
        self._taken += 1
        if self._emissions is not None:
            seen = int(
                self._emissions[action, place].searchsorted(self.np_random.random(), "right")
            )
        info = {
            "action_mask": self._masks[place].copy(),
            "illegal_action": illegal,
            "discount": outcomes.discount,
        }
        truncated = not self._ended and self._taken >= self._episode_length
        return seen, reward, self._ended, truncated, info
