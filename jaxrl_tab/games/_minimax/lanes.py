"""Operations along a front axis, for one game or for many side by side along a last axis.

XLA vectorises only the innermost loop, so small games are fast only when that runs over games.
Their own axes are then spelled out, and indexing becomes selection.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.reductions import fused_max
from jaxrl_tab._core.resolvent import look_up

SPELLED = 32
"""The longest axis that is spelled out."""


def _is_spelled(array: Array, axis: int, rank: int) -> bool:
    return array.ndim > rank and array.shape[axis] <= SPELLED


def positions(like: Array) -> Array:
    return lax.broadcasted_iota(jnp.int32, like.shape, 0)


def largest(array: Array, axis: int = 0, rank: int = 1) -> Array:
    """The maximum along an axis, of an array that has `rank` axes in one game."""
    if _is_spelled(array, axis, rank):
        return functools.reduce(jnp.maximum, jnp.unstack(array, axis=axis))
    return fused_max(array, axis)


def total(array: Array, axis: int = 0, rank: int = 1) -> Array:
    """The same for the sum."""
    if _is_spelled(array, axis, rank):
        return functools.reduce(jnp.add, jnp.unstack(array, axis=axis))
    return array.sum(axis)


def pick(numbers: Any, index: Array, axis: int = 0) -> Any:
    """Each game's slice at its own index, from each array of a tree."""

    def from_array(array: Array) -> Array:
        if index.ndim == 0:
            return look_up(array, (slice(None),) * axis + (index,))
        slices, bit = jnp.unstack(array, axis=axis), 1
        while len(slices) > 1:
            pairs = zip(slices[::2], slices[1::2], strict=False)
            odd = slices[len(slices) - len(slices) % 2 :]
            slices, bit = (*(jnp.where(index & bit != 0, y, x) for x, y in pairs), *odd), 2 * bit
        return slices[0]

    return jax.tree.map(from_array, numbers)


def by_label(labels: Array, entries: Array, count: int) -> Array:
    """`[count]` with each entry at its label, and 0 elsewhere. Labels out of range are dropped."""
    if labels.ndim == 1:
        target = jnp.zeros(count, entries.dtype).at[labels]
        return target.set(entries, mode="drop", wrap_negative_indices=False)
    wanted = lax.broadcasted_iota(jnp.int32, (1, count, *labels.shape[1:]), 1)
    return total(jnp.where(labels[:, None] == wanted, entries[:, None], 0), rank=2)
