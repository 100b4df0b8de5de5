"""Families of random MDPs. Rewards are uniform on [0, 1).

`batch` is the shape of a batch of independent draws. A batch of keys adds axes in front of it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxrl_tab._core.batching import map_leading_axes
from jaxrl_tab._core.precision import requested_dtype
from jaxrl_tab.models.mdp import MDP
from jaxrl_tab.models.sampling import as_keys
from jaxrl_tab.models.sparse import SparseMDP
from jaxrl_tab.problems._parameters import check_sizes


def garnet(
    key: Array,
    *,
    states: int,
    actions: int,
    discount: ArrayLike,
    branching: int | None = None,
    batch: int | Sequence[int] = (),
    dtype: DTypeLike | None = None,
) -> MDP:
    """Each action leads to `branching` distinct random states, with random probabilities.

    `branching` is 3 by default, or the number of states if that is less. The family is from
    Archibald, McKinnon and Thomas (1995).

    Example:
        >>> key = jax.random.key(0)
        >>> tab.problems.garnet(key, states=8, actions=2, discount=0.9, batch=5).transitions.shape
        (5, 8, 2, 8)
    """
    shape = _shape(batch, states, actions)
    width = _branching(branching, states)
    transitions, rewards = _draw(_sparse_rows, key, shape, requested_dtype(dtype), width)
    return MDP(transitions, rewards, discount)


def sparse_garnet(
    key: Array,
    *,
    states: int,
    actions: int,
    discount: ArrayLike,
    branching: int | None = None,
    batch: int | Sequence[int] = (),
    dtype: DTypeLike | None = None,
) -> SparseMDP:
    """The model that `garnet` draws from the same arguments, without its table."""
    shape = _shape(batch, states, actions)
    width = _branching(branching, states)
    rows, rewards = _draw(_listed_rows, key, shape, requested_dtype(dtype), width)
    return SparseMDP(rows[0], rows[1], rewards, discount)


def dense_random(
    key: Array,
    *,
    states: int,
    actions: int,
    discount: ArrayLike,
    batch: int | Sequence[int] = (),
    dtype: DTypeLike | None = None,
) -> MDP:
    """Every successor is possible: each row is uniform random numbers, normalised."""
    transitions, rewards = _draw(
        _full_rows, key, _shape(batch, states, actions), requested_dtype(dtype)
    )
    return MDP(transitions, rewards, discount)


def ring(
    key: Array,
    *,
    states: int,
    actions: int,
    discount: ArrayLike,
    batch: int | Sequence[int] = (),
    dtype: DTypeLike | None = None,
) -> MDP:
    """Action a moves a + 1 places round a circle. The batch shares its transitions."""
    dtype = requested_dtype(dtype)
    _, rewards = _draw(None, key, _shape(batch, states, actions), dtype)
    state, action = np.indices((states, actions))
    return MDP(
        jax.nn.one_hot((state + action + 1) % states, states, dtype=dtype), rewards, discount
    )


def _branching(branching: int | None, states: int) -> int:
    branching = min(3, states) if branching is None else branching
    check_sizes(branching=branching)
    if branching > states:
        raise ValueError(f"branching is {branching}, but there are only {states} states")
    return branching


def _shape(batch: int | Sequence[int], states: int, actions: int) -> tuple[int, ...]:
    check_sizes(states=states, actions=actions)
    sizes = tuple(batch) if isinstance(batch, Sequence) else (batch,)
    for size in sizes:
        check_sizes(0, batch=size)
    return (*sizes, states, actions)


def _draw(
    rows: Callable[..., Any] | None, key: Array, shape: tuple[int, ...], dtype: Any, *options: int
) -> tuple[Any, Array]:
    return _draw_each(as_keys(key), rows, shape, dtype, options)


@functools.partial(jax.jit, static_argnums=(1, 2, 3, 4))
def _draw_each(keys: Array, rows: Any, shape: tuple[int, ...], dtype: Any, options: Any) -> Any:
    def one(key: Array) -> tuple[Array | None, Array]:
        for_rows, for_rewards = jax.random.split(key)
        transitions = rows and rows(for_rows, shape, dtype, *options)
        return transitions, jax.random.uniform(for_rewards, shape, dtype)

    return map_leading_axes(one, (keys,), [0])


def _full_rows(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    weights = 1 - jax.random.uniform(key, (*shape, shape[-2]), dtype)
    return weights / weights.sum(-1, keepdims=True)


def _listed_rows(
    key: Array, shape: tuple[int, ...], dtype: Any, branching: int
) -> tuple[Array, Array]:
    states = shape[-2]
    for_states, for_weights = jax.random.split(key)

    # Floyd's method draws a uniform subset without shuffling all the states.
    def add_successor(slot: Array, chosen: Array) -> Array:
        newest = states - branching + slot
        drawn = jax.random.randint(
            jax.random.fold_in(for_states, slot), shape, 0, newest + 1, jnp.int32
        )
        repeated = (chosen == drawn[..., None]).any(-1)
        return chosen.at[..., slot].set(jnp.where(repeated, newest, drawn))

    unset = jnp.full((*shape, branching), -1, jnp.int32)
    successors = jax.lax.fori_loop(jnp.int32(0), jnp.int32(branching), add_successor, unset)
    weights = jax.random.exponential(for_weights, successors.shape, dtype) + jnp.finfo(dtype).eps
    return successors, weights / weights.sum(-1, keepdims=True)


def _sparse_rows(key: Array, shape: tuple[int, ...], dtype: Any, branching: int) -> Array:
    successors, weights = _listed_rows(key, shape, dtype, branching)
    return jnp.put_along_axis(
        jnp.zeros((*shape, shape[-2]), dtype), successors, weights, -1, inplace=False
    )
