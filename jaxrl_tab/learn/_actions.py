"""Operations on a vector with an entry for each action.

A short one is spelled out, so that under `vmap` the innermost loop runs over the runs.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core import lanes
from jaxrl_tab._core.reductions import first_maximum
from jaxrl_tab.models.sampling import Lottery

FEW = 30
"""A mask of so many also fits in the bits of one integer."""


def all_if_none(legal: Array | None, count: int) -> Array:
    return jnp.ones(count, bool) if legal is None else jnp.asarray(legal, bool)


def total(vector: Array) -> Array:
    if len(vector) > FEW:
        return vector.sum(dtype=vector.dtype)
    return functools.reduce(jnp.add, jnp.unstack(vector))


def best(values: Array, legal: Array | None = None) -> Array:
    """The largest legal value, or -inf if no action is legal."""
    values = values if legal is None else jnp.where(jnp.asarray(legal, bool), values, -jnp.inf)
    if len(values) > FEW:
        return values.max()
    return functools.reduce(jnp.maximum, jnp.unstack(values))


def ties(values: Array, legal: Array) -> Array:
    """The legal actions with the largest value. If any is NaN, that is all of them."""
    # Worked out twice, the values could round so that none is the largest.
    values = lanes.stored(jnp.where(legal, values, -jnp.inf))
    top = ~(values < lanes.stored(best(values)))
    if jax.__version_info__ < (0, 11):  # Its compiler sees through the barrier.
        top |= jnp.arange(len(values), dtype=jnp.int32) == first_maximum(values[None])[1][0]
    return legal & top


def mean(values: Array, weights: Array) -> Array:
    """The weighted mean. A value of weight 0 may be anything."""
    mass = total(weights)
    return total(jnp.where(weights > 0, values, 0) * weights) / jnp.where(mass > 0, mass, 1)


def pick(vector: Array, action: Array) -> Array:
    if len(vector) > FEW:
        return lanes.pick(vector, jnp.asarray(action))
    chosen, *others = jnp.unstack(vector)
    for index, entry in enumerate(others, 1):
        chosen = jnp.where(action == index, entry, chosen)
    return chosen


def draw(weights: Array, uniform: Array) -> Array:
    """An action with a chance in proportion to its weight, or -1 if those are no distribution."""
    if len(weights) > FEW:
        action, mass = Lottery.of(weights).draw(uniform), total(weights)
    else:
        *sums, mass = itertools.accumulate(jnp.unstack(weights))
        passed = ((x <= uniform * mass).astype(jnp.int32) for x in sums)
        action = sum(passed, jnp.zeros_like(uniform, jnp.int32))
    return jnp.where((mass > 0) & (mass < jnp.inf) & (best(-weights) <= 0), action, -1)


def greedy(q_values: Array) -> Array:
    """The first best action of each row."""
    return q_values.argmax(-1).astype(jnp.int32)
