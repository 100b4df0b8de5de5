"""Pick the best of a batch of restarts."""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

Result = TypeVar("Result")


def best_of(results: Result, scores: Array, axis: int) -> Result:
    """The one with the highest score along a batch axis. NaN is the lowest."""
    if not scores.ndim:
        return results
    axis = range(scores.ndim)[axis]
    index = jnp.where(jnp.isnan(scores), -jnp.inf, scores).argmax(axis, keepdims=True)

    def chosen(array: Array) -> Array:
        own = jnp.expand_dims(index, range(index.ndim, array.ndim))
        return jnp.take_along_axis(array, own, axis).squeeze(axis)

    return jax.tree.map(chosen, results)
