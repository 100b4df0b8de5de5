"""Draw actions and transitions of one model, from uniform numbers in [0, 1).

The caller supplies the numbers, since they are far cheaper to make in bulk. Build the tables once,
outside any loop: under `vmap`, those of a shared model are then shared too.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.resolvent import look_up
from jaxrl_tab.models.rows import Operator, Rows, Successors


class Lottery(NamedTuple):
    """Distributions along a last axis, as trees that a draw descends with one look-up a level.

    Level k splits the outcomes by bit k of their index. Unlike a running sum, the tree costs one
    pass to build, and a branch of weight 0 is shut whatever the rounding.
    """

    levels: tuple[Array, ...]
    """`[..., 2ᵏ]`: the chance of each node's first branch, and inf if it has no other."""

    @classmethod
    def of(cls, weights: Array) -> "Lottery":
        """From weights that need not be normalised. Any that is not positive is never drawn."""
        weights = jax.lax.stop_gradient(jnp.where(weights > 0, weights, 0))
        levels = []
        for bit in reversed(range((weights.shape[-1] - 1).bit_length())):
            first, second = weights[..., : 1 << bit], weights[..., 1 << bit :]
            missing = first.shape[-1] - second.shape[-1]
            second = jnp.pad(second, [(0, 0)] * (second.ndim - 1) + [(0, missing)])
            levels.append(jnp.where(second > 0, first, jnp.inf))
            weights = first + second
        return cls(tuple(level / weights for level in reversed(levels)))

    def draw(self, uniform: Array, *row: Array) -> Array:
        """An outcome of the distribution whose leading indices are `row`."""
        outcome = jnp.zeros_like(uniform, jnp.int32)
        for bit, level in enumerate(self.levels):
            chance = look_up(level, (*row, outcome))
            beyond = uniform >= chance
            uniform = jnp.where(beyond, uniform - chance, uniform)
            outcome += beyond.astype(jnp.int32) << bit
        return outcome


class Actor(NamedTuple):
    """Draws from a prepared policy."""

    policy: Array | Lottery

    @classmethod
    def of(cls, policy: Array) -> "Actor":
        return cls(Lottery.of(policy) if jnp.issubdtype(policy.dtype, jnp.floating) else policy)

    @property
    def is_random(self) -> bool:
        return isinstance(self.policy, Lottery)

    def act(self, uniform: Array, state: Array) -> Array:
        if isinstance(self.policy, Lottery):
            return self.policy.draw(uniform, state)
        return look_up(self.policy, state)


class Sampler(NamedTuple):
    """Draws the steps of a model. A row that is not live gives some state, and any reward."""

    source: Lottery | Operator
    successors: Array | None
    rewards: Array
    transition_rewards: Array | None

    @classmethod
    def of(cls, rows: Rows, rewards: Array, transition_rewards: Array | None) -> "Sampler":
        """From a prepared model's rows, and the rewards as the model stores them, not averaged."""
        source = rows.cleaned() if isinstance(rows, Operator) else Lottery.of(rows.probabilities)
        successors = rows.states if isinstance(rows, Successors) else None
        return cls(source, successors, rewards, transition_rewards)

    def step(self, uniform: Array, state: Array, action: Array) -> tuple[Array, Array]:
        """The next state and the reward, which is differentiable in the stored rewards."""
        if isinstance(self.source, Lottery):
            outcome = self.source.draw(uniform, state, action)
        else:
            outcome = Lottery.of(self._operator_row(self.source, state, action)).draw(uniform)
        reward = look_up(self.rewards, (state, action))
        if self.transition_rewards is not None:
            reward += look_up(self.transition_rewards, (state, action, outcome))
        if self.successors is None:
            return outcome, reward
        listed = look_up(self.successors, (state, action, outcome))
        return jnp.clip(listed, 0, len(self.rewards) - 1), reward

    def _operator_row(self, operator: Operator, state: Array, action: Array) -> Array:
        """P(·|s,a) is the gradient of that one expectation in the values."""
        fixed = jax.lax.stop_gradient(operator)
        values = jnp.zeros(fixed.states, fixed.dtype)
        return jax.grad(lambda x: look_up(fixed.expect(x), (state, action)))(values)


def as_keys(key: Any) -> Array:
    """Typed keys. The last axis of a legacy `uint32` array is one key."""
    dtype = getattr(key, "dtype", None)
    if dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key):
        return key
    if dtype != jnp.uint32 or key.ndim == 0:
        kind = type(key).__name__ if dtype is None else f"{dtype}{list(key.shape)}"
        raise TypeError(f"key must come from jax.random.key(seed), not be {kind}")
    return jax.random.wrap_key_data(key)
