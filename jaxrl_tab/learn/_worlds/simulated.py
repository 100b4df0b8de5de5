"""A user's functions, whose results are checked as they come."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.precision import finite
from jaxrl_tab._core.pytree import unchecked_replace
from jaxrl_tab._core.shapes import Shape, check_shapes
from jaxrl_tab._core.status import InvalidModelError
from jaxrl_tab.learn._dice import Dice, Stream
from jaxrl_tab.learn._worlds.base import NEVER, Breach, Exact, Outcome, World, table_axes
from jaxrl_tab.learn.environment import Environment
from jaxrl_tab.learn.protocol import Task


class SimulatedWorld(World):
    episode_length = NEVER

    def __init__(self, model: Environment) -> None:
        self.faults, self.model = model.range_faults(), model.within_range()
        self.dtype, count = model.discount.dtype, model.observations
        key = jax.random.key(0)
        first = jax.eval_shape(lambda: jax.tree.map(jnp.asarray, model.reset(key)))
        # `reset` may give a plain 0 for what `step` makes a float.
        later = jax.eval_shape(lambda x: self._stepped(key, x, jnp.int32(0))[0], first)
        shapes = [jax.tree.map(jnp.shape, x) for x in (first, later)]
        if shapes[0] != shapes[1]:
            raise InvalidModelError("reset gives a state of shape {}, but step {}".format(*shapes))
        self.types = jax.tree.map(_common_type, first, later)
        seen = jax.eval_shape(lambda x: self._seen(self._typed(x)), first)
        if count is not None and (seen.ndim or not jnp.issubdtype(seen.dtype, jnp.integer)):
            raise InvalidModelError(
                f"with observations={count} an observation must be one integer, not "
                f"{seen.dtype}{list(seen.shape)}; see observe="
            )
        legal = None
        if count is not None and model.legal is not None:
            legal = jax.vmap(self._legal)(jnp.arange(count, dtype=jnp.int32))
        self.task = Task(
            count,
            model.actions,
            self.model.discount,
            legal=legal,
            max_reward=self.model.max_reward,
            episodic=True,
            observation_shape=seen.shape,
        )

    @classmethod
    def batch_shape(cls, model: Environment) -> Shape:
        return check_shapes({name: (jnp.shape(x), axes) for name, x, axes in model.entries()})

    @classmethod
    def probes(cls, model: Environment) -> list[Callable[[], Any]]:
        def probe() -> Any:
            world = cls(unchecked_replace(model, discount=jnp.float32(0), max_reward=None))
            key = jax.random.key(0)
            state = world._typed(model.reset(key))
            return world._stepped(key, state, jnp.int32(0)), world.observe(state)

        return [probe]

    @classmethod
    def exact_axes(cls, model: Environment) -> Exact:
        return table_axes(model.observations, model.actions)

    def _stepped(self, key: Array, state: Any, action: Array) -> tuple[Any, ...]:
        result = self.model.step(key, state, action)
        if not isinstance(result, tuple) or len(result) not in (3, 4):
            raise InvalidModelError("step must return (state, reward, terminated[, truncated])")
        for name, value in zip(("reward", "terminated", "truncated"), result[1:], strict=False):
            if isinstance(value, dict):
                raise InvalidModelError(f"step gives a dict for {name}; leave out any info")
            if jnp.ndim(value):
                raise InvalidModelError(f"step gives a {name} of shape {list(jnp.shape(value))}")
            if name != "reward" and jnp.issubdtype(jnp.result_type(value), jnp.floating):
                raise InvalidModelError(f"{name} must be a bool, not {jnp.result_type(value)}")
        flags = (jnp.asarray(x, bool) for x in (*result[2:], False)[:2])
        return jax.tree.map(jnp.asarray, result[0]), result[1], *flags

    def _typed(self, state: Any) -> Any:
        return jax.tree.map(jnp.asarray, state, self.types)

    def _seen(self, state: Any) -> Array:
        seen = state if self.model.observe is None else self.model.observe(state)
        if len(jax.tree.leaves(seen)) != 1 or isinstance(seen, tuple | dict):
            raise InvalidModelError("an observation must be one array; see observe=")
        return jnp.asarray(seen)

    def _legal(self, observation: Array) -> Array:
        if self.model.legal is None:
            return jnp.ones(self.model.actions, bool)
        mask = jnp.asarray(self.model.legal(observation))
        if mask.shape != (self.model.actions,) or jnp.issubdtype(mask.dtype, jnp.floating):
            wanted = f"bool[{self.model.actions}]"
            raise InvalidModelError(
                f"legal must return {wanted}, not {mask.dtype}{list(mask.shape)}"
            )
        return mask.astype(bool)

    def start(self, dice: Dice) -> Any:
        return self._typed(self.model.reset(dice.key(Stream.RESET)))

    def observe(self, place: Any) -> tuple[Array, Array]:
        seen, count = self._seen(place), self.model.observations
        seen = (
            seen.astype(self.dtype) if count is None else seen.clip(0, count - 1).astype(jnp.int32)
        )
        return seen, self._legal(seen)

    def _is_observable(self, state: Any) -> Array:
        seen, count = self._seen(state), self.model.observations
        return jnp.isfinite(seen).all() if count is None else (seen >= 0) & (seen < count)

    def step(self, place: Any, action: Array, dice: Dice) -> Outcome:
        state, reward, terminated, truncated = self._stepped(dice.key(Stream.STEP), place, action)
        state, reward = self._typed(state), jnp.asarray(reward, self.dtype)
        # Nothing is learned of the state that ends an episode, so it may lie outside the rest.
        sound = self._is_observable(place) & (self._is_observable(state) | terminated)
        breach = Breach.OBSERVATION.unless(sound) | Breach.REWARD.unless(jnp.isfinite(reward))
        breach |= Breach.STUCK.unless(self.observe(state)[1].any() | terminated)
        return Outcome(state, finite(reward), self.task.discount, terminated, truncated, breach)


def _common_type(first: Any, later: Any) -> Any:
    return first.dtype if first.dtype == later.dtype else jnp.result_type(first, later)
