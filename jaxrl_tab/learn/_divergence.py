"""When estimates count as diverged."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.status import Status

_MARGIN = 10
REMEDIES = {
    Status.DIVERGED: "learned values that are NaN or far beyond any return; lower the step size, "
    "with features use a gradient method or an averager, or in a game see state.agent.failures"
}


def largest(estimates: Any) -> Array:
    """The size of a pytree of values, in which -inf marks what is illegal."""
    sizes = (jnp.abs(jnp.where(x == -jnp.inf, 0, x)).max() for x in jax.tree.leaves(estimates))
    return lax.stop_gradient(functools.reduce(jnp.maximum, sizes, jnp.float32(0)))


def is_beyond(size: Array, first: Any, reward: Array, discount: Array, steps: Any) -> Array:
    """Whether a size is well past the `first` one, and past any return of the largest `reward`."""
    span = jnp.minimum(1 / (1 - lax.stop_gradient(discount)), jnp.asarray(steps, reward.dtype) + 1)
    return ~(size <= _MARGIN * jnp.maximum(first, span * reward))


def is_broken(state: Any) -> Array:
    """Whether an agent's state holds NaN."""
    numbers = (x for x in jax.tree.leaves(state) if jnp.issubdtype(x.dtype, jnp.floating))
    return functools.reduce(jnp.logical_or, (jnp.isnan(x).any() for x in numbers), jnp.bool_(False))
