"""Draw actions and transitions of one model, from uniform numbers in [0, 1).

The caller supplies the numbers, since they are far cheaper to make in bulk. Build the tables once,
outside any loop: under `vmap`, those of a shared model are then shared too.

A `place` is `(state,)` for a policy and `(state, action)` for a model. If the arrays start with an
axis for time, of every step or of length 1, it starts with the time.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrl_tab._core.pytree import STATIC, pytree
from jaxrl_tab._core.resolvent import look_up
from jaxrl_tab.models.rows import Operator, Rows, Successors


@pytree
@dataclasses.dataclass(frozen=True)
class Flat:
    """An array laid out for looking up single entries, which a CPU does fastest by one index.

    Indices are not checked, and an axis of length 1 serves every index.
    """

    entries: Array
    shape: tuple[int, ...] = dataclasses.field(metadata=STATIC)

    @classmethod
    def of(cls, array: Array) -> "Flat":
        return cls(array.ravel() if array.size < 2**31 else array, array.shape)

    def __getitem__(self, index: tuple[Array, ...]) -> Array:
        pairs = [(i if n > 1 else 0 * i, n) for i, n in zip(index, self.shape, strict=True)]
        if self.entries.ndim > 1:
            return look_up(self.entries, tuple(i for i, _ in pairs))
        position = pairs[0][0]
        for i, size in pairs[1:]:
            position = position * size + i
        return look_up(self.entries, position)


class Lottery(NamedTuple):
    """Distributions along a last axis, as binary trees that a draw descends.

    Level k splits the outcomes by bit k of their index, so it is built from whole slices, which is
    faster than a running sum. A branch of weight 0 is shut, whatever the rounding.
    """

    thresholds: Flat
    """Entry 2ᵏ + j: the least number that sets bit k, where the lower bits are j."""

    @classmethod
    def of(cls, weights: Array) -> "Lottery":
        """From weights that need not be normalised. Any that is not positive is never drawn."""
        weights = lax.stop_gradient(jnp.where(weights > 0, weights, 0))
        shares = []
        for bit in reversed(range((weights.shape[-1] - 1).bit_length())):
            first, second = weights[..., : 1 << bit], weights[..., 1 << bit :]
            missing = first.shape[-1] - second.shape[-1]
            second = jnp.pad(second, [(0, 0)] * (second.ndim - 1) + [(0, missing)])
            shares.append(jnp.where(second > 0, first, jnp.inf))
            weights = first + second
        # A node's numbers start at the last threshold that was passed on the way to it.
        thresholds = jnp.zeros_like(weights)
        for share in reversed(shares):
            thresholds = jnp.concatenate([thresholds, thresholds + share / weights], -1)
        return cls(Flat.of(thresholds))

    def draw(self, uniform: Array, *place: Array) -> Array:
        def descend(bit: Array, outcome: Array) -> Array:
            beyond = uniform >= self.thresholds[*place, outcome + (1 << bit)]
            return outcome + (beyond.astype(jnp.int32) << bit)  # A select would be a branch.

        def down(unroll: bool) -> Array:
            return lax.fori_loop(np.int32(0), levels, descend, root, unroll=unroll)

        levels = np.int32(self.thresholds.shape[-1].bit_length() - 1)
        root = jnp.zeros_like(uniform, jnp.int32)
        # Unrolled, the levels fuse into one kernel, which a CPU does not vectorise.
        return lax.platform_dependent(cpu=lambda: down(False), default=lambda: down(True))


class Actor(NamedTuple):
    """Draws from a prepared policy."""

    policy: Flat | Lottery

    @classmethod
    def of(cls, policy: Array) -> "Actor":
        mixed = jnp.issubdtype(policy.dtype, jnp.floating)
        return cls(Lottery.of(policy) if mixed else Flat.of(policy))

    @property
    def is_random(self) -> bool:
        return isinstance(self.policy, Lottery)

    def act(self, uniform: Array, *place: Array) -> Array:
        if isinstance(self.policy, Lottery):
            return self.policy.draw(uniform, *place)
        return self.policy[place]


class Sampler(NamedTuple):
    """Draws the steps of a model. A row that is not live gives some state, and any reward."""

    source: Lottery | Operator
    successors: Flat | None
    rewards: Flat
    transition_rewards: Flat | None

    @classmethod
    def of(cls, rows: Rows, rewards: Array, transition_rewards: Array | None) -> "Sampler":
        """From a prepared model's rows, and the rewards as the model stores them, not averaged."""
        source = rows.cleaned() if isinstance(rows, Operator) else Lottery.of(rows.probabilities)
        successors = rows.states if isinstance(rows, Successors) else None
        return cls(source, *jax.tree.map(Flat.of, (successors, rewards, transition_rewards)))

    def move(self, uniform: Array, *place: Array) -> tuple[Array, Array]:
        """The next state, and the outcome: its position in the row, which `reward` needs."""
        if isinstance(self.source, Lottery):
            outcome = self.source.draw(uniform, *place)
        else:
            outcome = Lottery.of(operator_row(self.source, *place)).draw(uniform)
        if self.successors is None:
            return outcome, outcome
        listed = self.successors[*place, outcome]
        return jnp.clip(listed, 0, self.rewards.shape[-2] - 1), outcome

    def reward(self, outcome: Array, *place: Array) -> Array:
        """What the step paid, which is differentiable in the stored rewards."""
        if self.transition_rewards is None:
            return self.rewards[place]
        return self.rewards[place] + self.transition_rewards[*place, outcome]


def operator_row(operator: Operator, *place: Array) -> Array:
    """P(·|s,a) is the gradient of that one expectation in the values."""
    *time, state, action = place
    fixed = lax.stop_gradient(operator)
    if time:
        fixed = jax.tree.map(lambda x: x[time[0] if len(x) > 1 else 0], fixed)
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
